package journal

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"millrace/internal/state/metadata"
)

// fakeLog has one offset for each byte, and each byte follows from its offset.
type fakeLog struct {
	owner      Owner
	source     *Source
	end        int64
	reminded   atomic.Bool
	unreadable bool
}

func (l *fakeLog) bytes(from, next int64) (content []byte) {
	for offset := from; offset < next; offset++ {
		content = append(content, byte(offset%251)^byte(l.owner.Partition))
	}
	return content
}

func (l *fakeLog) CopyOut(to []byte, position int) error {
	if l.unreadable {
		return errors.New("the segment cannot be read")
	}
	copy(to, l.bytes(int64(position), int64(position+len(to))))
	return nil
}

func (l *fakeLog) grow(bytes int) Part {
	from := l.end
	l.end += int64(bytes)
	return Part{Source: l.source, From: from, Next: l.end, Segment: l, Position: int(from), Bytes: bytes}
}

func (l *fakeLog) sync() { l.source.Synced(l.end) }

// rig is a journal of the least size, in a folder of its own.
type rig struct {
	*testing.T
	dir     string
	logged  bytes.Buffer
	sources *Sources
	journal *Journal
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, dir: t.TempDir()}
	r.open()
	t.Cleanup(r.close)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) open() {
	var err error
	r.sources = new(Sources)
	r.journal, err = Open(Options{DataDir: r.dir, Bytes: leastBytes, Logger: slog.New(slog.NewTextHandler(&r.logged, nil))}, r.sources)
	r.must(err)
}

func (r *rig) close() {
	if r.journal != nil {
		r.must(r.journal.Close())
		r.journal = nil
	}
}

func (r *rig) newLog(partition int32) *fakeLog {
	l := &fakeLog{owner: Owner{PartitionID: metadata.PartitionID{Topic: metadata.TopicID{7}, Partition: partition}, Key: 99}}
	l.source = r.sources.Adopt(l.owner, func() { l.reminded.Store(true) })
	return l
}

// secure reports whether the journal took all of the parts.
func (r *rig) secure(parts ...Part) bool {
	done := make(chan struct{})
	r.journal.Submit(&Submission{Parts: parts, Done: func() { close(done) }})
	<-done
	for _, part := range parts {
		if !part.Secured {
			return false
		}
	}
	return true
}

func (r *rig) mustSecure(parts ...Part) {
	r.Helper()
	if !r.secure(parts...) {
		r.Fatalf("the journal refused a part\n%s", &r.logged)
	}
}

func (r *rig) read() *Contents {
	contents, err := Read(r.dir)
	r.must(err)
	r.Cleanup(func() { r.must(contents.Close()) })
	return contents
}

// verify wants true entries only, and among them all that the log has not synced.
func (r *rig) verify(l *fakeLog, entries []Entry) {
	r.Helper()
	for _, e := range entries {
		if !bytes.Equal(e.Batches, l.bytes(e.From, e.Next)) {
			r.Fatalf("the entry from %d to %d has other bytes", e.From, e.Next)
		}
	}
	if from, synced := CoveredFrom(entries, l.end), l.source.synced.Load(); from > synced {
		r.Fatalf("the journal has offsets %d to %d, and the log is synced to %d", from, l.end, synced)
	}
}

func (r *rig) edit(number int, change func(content []byte) []byte) {
	content, err := os.ReadFile(filePath(r.dir, number))
	r.must(err)
	r.must(os.WriteFile(filePath(r.dir, number), change(content), 0o644))
}

func TestAnUnusedJournalMakesNoFile(t *testing.T) {
	r := newRig(t)
	r.journal.Tidy()
	r.close()
	if files, _ := os.ReadDir(r.dir); len(files) > 0 {
		t.Errorf("it made %v", files)
	}
}

func TestManyLogsShareARound(t *testing.T) {
	r := newRig(t)
	var parts []Part
	var logs []*fakeLog
	for partition := range int32(100) {
		logs = append(logs, r.newLog(partition))
		parts = append(parts, logs[partition].grow(100))
	}
	r.mustSecure(parts...)
	if stats := r.journal.Stats(); stats.Rounds != 1 || stats.WrittenBytes != 4*blockBytes {
		t.Errorf("got %+v", stats)
	}
	r.close()
	r.open()
	for _, l := range logs {
		r.verify(l, r.sources.Recovered(l.owner))
	}
}

func TestLogsThatHeedTheirRemindersAreNeverRefused(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 1))
	logs := []*fakeLog{r.newLog(0), r.newLog(1), r.newLog(2), r.newLog(3)}
	for round := 0; r.journal.Stats().WrittenBytes < 5*leastBytes; round++ {
		r.mustSecure(logs[0].grow(1+random.IntN(20_000)), logs[1+random.IntN(3)].grow(1+random.IntN(3_000)))
		for _, l := range logs {
			if l.reminded.Swap(false) {
				l.sync()
			}
		}
		if round%25 == 0 {
			contents := r.read()
			for _, l := range logs {
				r.verify(l, contents.Entries[l.owner])
			}
			if len(contents.Damage) > 0 {
				t.Fatalf("rounds of earlier laps pass for damage: %v", contents.Damage)
			}
		}
	}
	var total int64
	for number := range fileCount {
		if info, err := os.Stat(filePath(r.dir, number)); err == nil {
			total += info.Size()
		}
	}
	if total > leastBytes {
		t.Errorf("the files take %d bytes", total)
	}
}

func TestAFullJournalRefusesAndOverwritesNothing(t *testing.T) {
	r := newRig(t)
	l := r.newLog(0)
	for {
		part := l.grow(12_000)
		if !r.secure(part) {
			l.end = part.From
			break
		}
	}
	r.verify(l, r.read().Entries[l.owner])
	if l.end < leastBytes*3/4 || !l.reminded.Load() || r.logged.Len() > 0 {
		t.Errorf("it was full after %d bytes; reminded: %v; logged: %s", l.end, l.reminded.Load(), &r.logged)
	}
	l.sync()
	r.mustSecure(l.grow(12_000))
}

func TestNoEntryFollowsOneThatWasRefused(t *testing.T) {
	for name, refused := range map[string]func(*rig, *fakeLog) Part{
		"too large": func(r *rig, l *fakeLog) Part { return l.grow(r.journal.MaxPartBytes() + 1) },
		"unreadable": func(_ *rig, l *fakeLog) Part {
			part := l.grow(10)
			part.Segment = &fakeLog{unreadable: true}
			return part
		},
	} {
		r := newRig(t)
		l := r.newLog(0)
		if r.secure(refused(r, l)) || r.secure(l.grow(10)) {
			t.Errorf("%s: that part or the next was secured", name)
		}
		l.sync()
		r.mustSecure(l.grow(10))
	}
}

func TestCloseKeepsOnlyWhatALogStillNeeds(t *testing.T) {
	for name, giveUp := range map[string]func(*rig, *fakeLog){
		"synced":      func(_ *rig, l *fakeLog) { l.sync() },
		"released":    func(r *rig, l *fakeLog) { r.sources.Release(l.owner.PartitionID) },
		"another key": func(r *rig, l *fakeLog) { r.sources.Adopt(Owner{PartitionID: l.owner.PartitionID, Key: 5}, nil) },
	} {
		r := newRig(t)
		l := r.newLog(0)
		r.mustSecure(l.grow(10))
		for range 2 { // also through a life in which the log is not opened
			r.close()
			r.open()
			r.verify(l, r.sources.Recovered(l.owner))
		}
		l.source = r.sources.Adopt(l.owner, nil)
		giveUp(r, l)
		r.close()
		if left := r.read().Entries; len(left) > 0 {
			t.Errorf("%s: it still has %v", name, left)
		}
	}
}

func TestALowerLimitShrinksFilesThatTakeNoMoreRounds(t *testing.T) {
	r := newRig(t)
	r.close()
	var err error
	r.journal, err = Open(Options{DataDir: r.dir, Bytes: 8 * leastBytes, Logger: slog.New(slog.DiscardHandler)}, r.sources)
	r.must(err)
	l := r.newLog(0)
	r.mustSecure(l.grow(leastBytes / 2))
	l.sync()
	r.close()

	r.open()
	r.journal.Tidy()
	r.close()
	info, err := os.Stat(filePath(r.dir, 0))
	if r.must(err); info.Size() > leastBytes/fileCount {
		t.Errorf("the file still has %d bytes", info.Size())
	}
}

func TestOnlyABadRoundBeforeASoundOneIsDamage(t *testing.T) {
	flip := func(position int) func([]byte) []byte {
		return func(content []byte) []byte {
			content[position] ^= 1
			return content
		}
	}
	for name, c := range map[string]struct {
		injure  func([]byte) []byte
		entries int
		damaged bool
	}{
		"the last round is torn":  {flip(3*blockBytes + 70), 2, false},
		"the file is cut short":   {func(content []byte) []byte { return content[:3*blockBytes+70] }, 2, false},
		"a middle round is bad":   {flip(2*blockBytes + 70), 2, true},
		"its length is bad":       {flip(2*blockBytes + 12), 2, true},
		"the file's header is it": {flip(14), 3, true},
	} {
		r := newRig(t)
		l := r.newLog(0)
		for range 3 {
			r.mustSecure(l.grow(100))
		}
		r.close()
		r.edit(0, c.injure)
		r.open()
		logged := strings.Contains(r.logged.String(), "0.journal")
		if entries := r.sources.Recovered(l.owner); len(entries) != c.entries || r.journal.Damaged() != c.damaged || logged != c.damaged {
			t.Errorf("%s: %d entries; damaged: %v; logged: %s", name, len(entries), r.journal.Damaged(), &r.logged)
		}
	}
}

func TestANewerVersionIsRefused(t *testing.T) {
	r := newRig(t)
	r.mustSecure(r.newLog(0).grow(1))
	r.close()
	r.edit(0, func(content []byte) []byte {
		order.PutUint32(content[8:], version+1)
		order.PutUint32(content[20:], checksum(content[:20]))
		return content
	})
	if _, err := Open(Options{DataDir: r.dir, Logger: slog.Default()}, new(Sources)); err == nil || !strings.Contains(err.Error(), "has version 2") {
		t.Errorf("got %v", err)
	}
}

func TestAJournalThatCannotBeWrittenRefusesAndSaysSoOnce(t *testing.T) {
	r := newRig(t)
	r.must(os.WriteFile(filepath.Join(r.dir, FolderName), nil, 0o644))
	l := r.newLog(0)
	for range 3 {
		if r.secure(l.grow(10)) {
			t.Fatal("a part was secured")
		}
		l.sync()
	}
	if count := strings.Count(r.logged.String(), "cannot write the journal"); count != 1 {
		t.Errorf("logged: %s", &r.logged)
	}
}

func TestAFileThatWasRemovedIsNoticed(t *testing.T) {
	f := &file{path: filePath(t.TempDir(), 0)}
	if err := errors.Join(f.open(), os.Remove(f.path)); err != nil {
		t.Fatal(err)
	}
	if err := f.checkPath(); err == nil || f.handle != nil {
		t.Errorf("got %v", err)
	}
}

func sampleFile() []byte {
	content := make([]byte, 3*blockBytes)
	encodeFileHeader(content[:blockBytes], 5)
	for position := blockBytes; position < len(content); position += blockBytes {
		round := content[position:][:roundHeaderBytes+entryHeaderBytes+3]
		encodeEntryHeader(round[roundHeaderBytes:], &Part{Source: new(Source), From: 1, Next: 2, Bytes: 3})
		sealRound(round, 5)
	}
	return content
}

// FuzzFile also seals the input as a round, or else the checksum would keep the fuzzer from the entries.
func FuzzFile(f *testing.F) {
	f.Add(sampleFile())
	f.Add(sampleFile()[blockBytes+roundHeaderBytes:][:entryHeaderBytes+3])
	f.Fuzz(func(t *testing.T, input []byte) {
		sealed := slices.Concat(sampleFile()[:blockBytes+roundHeaderBytes], input)
		sealRound(sealed[blockBytes:], 5)
		for _, content := range [][]byte{input, sealed} {
			visited := 0
			found, _ := decodeFile(content, func(_ Owner, e Entry) { visited += entryHeaderBytes + len(e.Batches) })
			if visited > len(content) || found.end > wholeBlocks(len(content)) {
				t.Errorf("%d bytes gave %d of entries, and end at %d", len(content), visited, found.end)
			}
		}
	})
}
