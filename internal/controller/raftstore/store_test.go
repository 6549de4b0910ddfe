package raftstore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"millrace/internal/transport/peer"
)

var owner = peer.Identity{Cluster: "cluster", Node: 1, Directory: peer.DirectoryID{1}}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inEachFormat(t *testing.T, test func(*testing.T, Format)) {
	for _, format := range []Format{Level1, Level2} {
		t.Run(string(format), func(t *testing.T) { test(t, format) })
	}
}

func create(t testing.TB, folder string, format Format) *Store {
	t.Helper()
	s, err := Create(Options{Folder: folder}, Contents{Format: format, State: State{Owner: owner, Term: 1}})
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func read(t testing.TB, folder string) *Contents {
	t.Helper()
	c, err := Read(folder, nil)
	must(t, err)
	return c
}

func reopen(t testing.TB, s *Store) *Store {
	t.Helper()
	must(t, s.Close())
	s, err := Open(s.options, read(t, s.options.Folder))
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func entries(first, last uint64, dataBytes int) (all []*raft.Log) {
	for index := first; index <= last; index++ {
		all = append(all, &raft.Log{Index: index, Term: 1, Data: fmt.Appendf(nil, "%0*d", dataBytes, index)})
	}
	return all
}

func vote(t testing.TB, s raft.StableStore, term uint64, candidate string) {
	t.Helper()
	must(t, errors.Join(s.SetUint64([]byte(termKey), term), s.SetUint64([]byte(voteTermKey), term), s.Set([]byte(votedForKey), []byte(candidate))))
}

var members = raft.Configuration{Servers: []raft.Server{{ID: "1/a", Address: "1/a@host:9093"}}}

func snapshot(t testing.TB, s raft.SnapshotStore, index uint64) {
	t.Helper()
	_, transport := raft.NewInmemTransport("")
	sink, err := s.Create(1, index, 1, members, 1, transport)
	must(t, err)
	_, err = fmt.Fprint(sink, "the state at ", index)
	must(t, errors.Join(err, sink.Close()))
}

func isDamage(err error) bool {
	_, damaged := errors.AsType[*DamageError](err)
	return damaged
}

func isSame(a, b *Contents) bool {
	return reflect.DeepEqual(a.State, b.State) && slices.EqualFunc(a.Entries, b.Entries, func(a, b *raft.Log) bool { return reflect.DeepEqual(a, b) })
}

func TestTheFilesFollowAnyHistory(t *testing.T) {
	inEachFormat(t, func(t *testing.T, format Format) {
		random := rand.New(rand.NewPCG(1, 2))
		s := create(t, t.TempDir(), format)
		want, next := &Contents{State: State{Owner: owner, Term: 1}}, uint64(1)
		for step := range 150 {
			switch choice := random.IntN(10); {
			case step == 100:
				must(t, s.Upgrade())
			case choice < 5 || len(want.Entries) == 0:
				added := entries(next, next+random.Uint64N(4), 1+random.IntN(20_000))
				must(t, s.StoreLogs(added))
				want.Entries, next = append(want.Entries, added...), next+uint64(len(added))
			case choice == 5:
				kept := random.IntN(len(want.Entries)) + 1
				must(t, s.DeleteRange(want.Entries[kept-1].Index+1, next))
				want.Entries, next = want.Entries[:kept], want.Entries[kept-1].Index+1
			case choice == 6:
				dropped := random.IntN(len(want.Entries))
				snapshot(t, s, want.Entries[dropped].Index)
				must(t, s.DeleteRange(0, want.Entries[dropped].Index-1))
				want.Entries = want.Entries[dropped:]
			case choice == 7:
				want.Term++
				want.VoteTerm, want.VotedFor = want.Term, []byte(fmt.Sprint(step))
				vote(t, s, want.Term, fmt.Sprint(step))
			case choice == 8:
				must(t, s.Probe())
			default:
				s = reopen(t, s)
			}
			if !isSame(read(t, s.options.Folder), want) || !isSame(s.stored.Load(), want) {
				t.Fatalf("after step %d the store differs from its history", step)
			}
		}
		if _, err := os.Stat(s.path(Level1)); err == nil {
			t.Error("the file of level 1 has outlasted the upgrade")
		}
	})
}

// filled returns a store with a vote, two snapshots, and enough entries for a tree of pages.
func filled(t testing.TB, format Format) *Store {
	s := create(t, t.TempDir(), format)
	must(t, s.StoreLogs(entries(1, 30, 120)))
	snapshot(t, s, 10)
	snapshot(t, s, 20)
	must(t, s.DeleteRange(1, 5))
	vote(t, s, 2, "candidate")
	must(t, s.StoreLogs(entries(31, 31, 120)))
	return s
}

func parse(format Format, data []byte) (*Contents, error) {
	if format == Level1 {
		return parseBoltFile(data, nil)
	}
	return parseLogFile(data)
}

// The file of level 1 has bytes that nothing reads. Its flips are in one bit of each byte, and those of level 2 in every bit.
func TestNoFlipInTheLogGoesUnnoticed(t *testing.T) {
	inEachFormat(t, func(t *testing.T, format Format) {
		s := filled(t, format)
		want := read(t, s.options.Folder)
		data, err := os.ReadFile(s.path(format))
		must(t, err)
		random, found := rand.New(rand.NewPCG(3, 4)), 0
		for bit := range 8 * len(data) {
			if format == Level1 && (bit%8 != 0 || isPadding(data, bit/8)) {
				continue
			}
			if format == Level1 {
				bit += random.IntN(8)
			}
			data[bit/8] ^= 1 << (bit % 8)
			got, err := parse(format, data)
			switch {
			case err != nil:
				found++
			case format == Level2 || !isSame(got, want):
				t.Fatalf("a flip of bit %d in byte %d went unnoticed", bit%8, bit/8)
			}
			data[bit/8] ^= 1 << (bit % 8)
		}
		t.Logf("%d flips were found in %d bytes", found, len(data))
	})
}

func isPadding(data []byte, at int) bool {
	around := data[max(at-32, 0):min(at+32, len(data))]
	return bytes.Count(around, []byte{0}) == len(around)
}

func TestAFlipInASnapshotIsMadeUpForOrRefused(t *testing.T) {
	for _, logReachesBack := range []bool{true, false} {
		s := filled(t, Level2)
		if !logReachesBack {
			must(t, s.DeleteRange(1, 15))
		}
		folder, newest := s.options.Folder, s.snapshot.Load()
		for _, name := range []string{snapshotMetaFile, snapshotDataFile} {
			path := filepath.Join(folder, snapshotsFolder, newest.ID, name)
			data, err := os.ReadFile(path)
			must(t, err)
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			must(t, err)
			for bit := range 8 * len(data) {
				_, err = file.WriteAt([]byte{data[bit/8] ^ 1<<(bit%8)}, int64(bit/8))
				must(t, err)
				got, err := Read(folder, nil)
				isHarmless := err == nil && reflect.DeepEqual(got.Snapshot, newest) // as in the case of a field's name
				isMadeUpFor := err == nil && got.Snapshot.Index == 10 && len(got.Bypassed) == 1
				if asExpected := isHarmless || logReachesBack && isMadeUpFor || !logReachesBack && isDamage(err); !asExpected {
					t.Fatalf("with bit %d of %s flipped, got %+v, %v", bit, name, got, err)
				}
				_, err = file.WriteAt(data, 0)
				must(t, err)
			}
			must(t, file.Close())
		}
	}
}

func TestAnOlderSnapshotDoesNotStandInForOneFromTheLeader(t *testing.T) {
	s := filled(t, Level2)
	snapshot(t, s, 1000)
	must(t, os.Truncate(filepath.Join(s.options.Folder, snapshotsFolder, s.snapshot.Load().ID, snapshotDataFile), 1))
	if _, err := Read(s.options.Folder, nil); !isDamage(err) {
		t.Errorf("got %v", err)
	}
}

func TestAnInterruptedWriteIsNoDamageButALostOneIs(t *testing.T) {
	s := filled(t, Level2)
	before, err := os.ReadFile(s.path(Level2))
	must(t, err)
	must(t, s.StoreLogs(entries(32, 33, 10)))
	after, err := os.ReadFile(s.path(Level2))
	must(t, err)
	for length := len(before); length < len(after); length++ {
		for _, tail := range [][]byte{nil, make([]byte, len(after)-length)} {
			got, err := parseLogFile(slices.Concat(before, after[len(before):length], tail))
			if err != nil || got.lastIndex() < 31 || got.lastIndex() > 32 {
				t.Fatalf("with a write torn at %d, got %v", length, err)
			}
			if _, err := parseLogFile(slices.Concat(after[:length], tail)); err == nil {
				t.Fatalf("a synced file was cut at %d unnoticed", length)
			}
		}
	}

	// The records were synced, and so may have been acknowledged, but the header never reached the disk.
	must(t, os.WriteFile(s.path(Level2), slices.Concat(before, after[len(before):], []byte("torn")), 0o600))
	s = reopen(t, s)
	must(t, s.StoreLogs(entries(34, 34, 10)))
	if got := read(t, s.options.Folder); !got.continuesFrom(20) || got.lastIndex() != 34 {
		t.Errorf("the log ends at %d", got.lastIndex())
	}
}

func TestACrashInTheUpgradeLosesNothing(t *testing.T) {
	s := filled(t, Level1)
	old, err := os.ReadFile(s.path(Level1))
	must(t, errors.Join(err, s.Upgrade(), s.StoreLogs(entries(32, 32, 10)), os.WriteFile(s.path(Level1), old, 0o600)))
	s = reopen(t, s)
	if last, _ := s.LastIndex(); last != 32 {
		t.Errorf("the log ends at %d", last)
	}
	if _, err := os.Stat(s.path(Level1)); err == nil {
		t.Error("the old file is still there")
	}
}

// The first release keeps its files with these two libraries.
func TestLevel1GoesBackAndForthWithTheFirstRelease(t *testing.T) {
	s := filled(t, Level1)
	must(t, s.Close())
	folder, want := s.options.Folder, read(t, s.options.Folder)

	log, err := raftboltdb.NewBoltStore(s.path(Level1))
	must(t, err)
	for _, entry := range want.Entries {
		var got raft.Log
		if must(t, log.GetLog(entry.Index, &got)); !reflect.DeepEqual(essence(&got), entry) {
			t.Fatalf("entry %d is %+v", entry.Index, got)
		}
	}
	if term, err := log.GetUint64([]byte(termKey)); term != 2 || err != nil {
		t.Errorf("the term is %d, %v", term, err)
	}
	snapshots, err := raft.NewFileSnapshotStore(folder, retainedSnapshots, io.Discard)
	must(t, err)
	meta, source, err := snapshots.Open(want.Snapshot.ID)
	must(t, err)
	data, err := io.ReadAll(source)
	if must(t, errors.Join(err, source.Close())); !reflect.DeepEqual(&Snapshot{*meta, data}, want.Snapshot) {
		t.Errorf("the snapshot is %+v, %q", meta, data)
	}

	vote(t, log, 3, "another")
	snapshot(t, snapshots, 30)
	must(t, errors.Join(log.StoreLogs(entries(32, 32, 10)), log.Close()))
	got := read(t, folder)
	if got.lastIndex() != 32 || string(got.VotedFor) != "another" || string(got.Snapshot.Data) != "the state at 30" {
		t.Errorf("got %+v", got)
	}
	if _, err := Read(folder, func([]byte) error { return io.ErrUnexpectedEOF }); !isDamage(err) {
		t.Errorf("the commands of a file without a seal were not checked: %v", err)
	}
}

func fuzz(f *testing.F, format Format) {
	s := create(f, f.TempDir(), format)
	vote(f, s, 2, "candidate")
	must(f, errors.Join(s.StoreLogs(entries(1, 9, 200)), s.DeleteRange(1, 2)))
	seed, err := os.ReadFile(s.path(format))
	must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) > 0 {
			_, _ = decodeRecord(data) // Few changes get past a checksum.
		}
		got, err := parse(format, data)
		if err != nil {
			return
		}
		records, end, err := logEnd{length: logHeaderBytes}.encode(change{state: &got.State, entries: got.Entries})
		must(t, err)
		again, err := parseLogFile(append(end.header(), records...))
		if must(t, err); again.Term != got.Term || len(again.Entries) != len(got.Entries) {
			t.Errorf("%+v came back as %+v", got, again)
		}
	})
}

func FuzzLogFile(f *testing.F)  { fuzz(f, Level2) }
func FuzzBoltFile(f *testing.F) { fuzz(f, Level1) }

func TestMendWritesDamagedFilesAnew(t *testing.T) {
	inEachFormat(t, func(t *testing.T, format Format) {
		s := create(t, t.TempDir(), format)
		older, err := os.ReadFile(s.path(format))
		must(t, err)
		must(t, s.StoreLogs(entries(1, 9, 100)))
		snapshot(t, s, 5)
		must(t, s.DeleteRange(1, 5))
		vote(t, s, 2, "a candidate")
		flip := func(path, text string) error {
			content, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path, bytes.ReplaceAll(content, []byte(text), bytes.ToUpper([]byte(text))), 0o600))
		}
		inSnapshot := func(name string) string {
			return filepath.Join(s.options.Folder, snapshotsFolder, s.snapshot.Load().ID, name)
		}
		for injury, inflict := range map[string]func() error{
			"rot in the log":     func() error { return flip(s.path(format), "cluster") },
			"an older log":       func() error { return os.WriteFile(s.path(format), older, 0o600) },
			"no log":             func() error { return os.Remove(s.path(format)) },
			"rot in a snapshot":  func() error { return flip(inSnapshot(snapshotDataFile), "state") },
			"rot in its members": func() error { return flip(inSnapshot(snapshotMetaFile), "host") },
			"no snapshot":        func() error { return os.RemoveAll(inSnapshot("")) },
		} {
			must(t, inflict())
			for _, want := range []int{1, 0} {
				if found, err := s.Mend(); len(found) != want || err != nil {
					t.Fatalf("%s: found %v, %v", injury, found, err)
				}
			}
			next := s.stored.Load().lastIndex() + 1
			must(t, s.StoreLogs(entries(next, next, 100)))
			if c := read(t, s.options.Folder); !isSame(c, s.stored.Load()) || c.Snapshot.Index != 5 || len(c.Bypassed) > 0 {
				t.Fatalf("%s: the files hold %+v", injury, c)
			}
		}
	})
}

func TestMendTakesNoWriteForDamage(t *testing.T) {
	inEachFormat(t, func(t *testing.T, format Format) {
		s := create(t, t.TempDir(), format)
		written := make(chan error, 1)
		go func() {
			var err error
			for index := uint64(1); index <= 50; index++ {
				err = errors.Join(err, s.StoreLogs(entries(index, index, 5000)))
			}
			written <- err
		}()
		for len(written) == 0 {
			if found, err := s.Mend(); len(found) > 0 || err != nil {
				t.Errorf("found %v, %v", found, err)
			}
		}
		must(t, <-written)
	})
}
