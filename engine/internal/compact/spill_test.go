package compact

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"millrace/engine/internal/commitlog"
	"millrace/internal/kafka/batch"
	"millrace/internal/launch/loopdisk"
	"millrace/internal/storage/logformat"
	"millrace/internal/storage/reserve"
)

func (r *rig) setSegmentBytes(bytes int) {
	r.options.Config.SegmentBytes = bytes
	r.log.Configure(r.options.Config)
}

// dueRound returns a round that adds the bytes which it reads and writes to a count.
func (r *rig) dueRound(mapBytes int64, bytes *int) *Round {
	round := &Round{Settings: r.options.Config, Producers: r.log.Producers(), NowMs: r.clock.WallMs, MapBytes: mapBytes}
	round.Access = Access{Log: r.log, OnHandler: r.onHandler, Pace: func(count int) error {
		*bytes += count
		return nil
	}}
	r.log.Cleaner.Backlog(true, func(backlog *commitlog.Backlog) { round.Backlog = backlog })
	if r.drain(); round.Backlog == nil {
		r.Fatal("no round is due")
	}
	return round
}

// scratchFiles returns paths by which the log's open scratch files can be reached.
func (r *rig) scratchFiles() (paths []string) {
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	r.must(err)
	for _, path := range descriptors {
		target, _ := os.Readlink(path) // Glob's own is closed by now
		if filepath.Dir(target) == r.options.Dir && strings.HasPrefix(filepath.Base(target), logformat.DraftPrefix) {
			paths = append(paths, path)
		}
	}
	return paths
}

func (r *rig) wantNoLeftovers() {
	r.Helper()
	names, err := filepath.Glob(filepath.Join(r.options.Dir, logformat.DraftPrefix+"*"))
	r.must(err)
	if left := slices.Concat(names, r.scratchFiles()); len(left) > 0 {
		r.Fatalf("the round has left %v", left)
	}
}

// writeAtRandom leaves no transaction open.
func (r *rig) writeAtRandom(random *rand.Rand, keys int) {
	for range 60 {
		var pairs []string
		for range 1 + random.IntN(30) {
			value := fmt.Sprint(random.Int32())
			if random.IntN(8) == 0 {
				value = tombstone
			}
			pairs = append(pairs, fmt.Sprint("k", random.IntN(keys)), value)
		}
		r.write(random.Int64N(4), []batch.Codec{batch.None, batch.Snappy}[random.IntN(2)], pairs...)
		if random.IntN(4) == 0 {
			r.end(2+random.Int64N(2), random.IntN(2) == 0)
		}
	}
	r.end(2, true)
	r.end(3, false)
}

// latestFrom returns each key's latest record or tombstone, if that is not below an offset, in the log's order.
func (r *rig) latestFrom(start int64) []record {
	byKey := map[string]record{}
	for _, each := range r.committed {
		if each.offset >= start {
			byKey[each.key] = each
		}
	}
	return slices.SortedFunc(maps.Values(byKey), func(a, b record) int { return int(a.offset - b.offset) })
}

func TestOneRoundLeavesExactlyEachKeysLatestRecordThoughTheKeysDoNotFit(t *testing.T) {
	const keys, mapBytes = 500, 220 * slotBytes
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, t.TempDir())
		r.setSegmentBytes(8 << 10)
		for generation := range 3 { // The later ones override records in the compacted part.
			r.writeAtRandom(random, keys)
			r.seal()
			r.must(r.dueRound(mapBytes, new(int)).Run())
			r.want(fmt.Sprintf("with seed %d, after round %d", seed, generation), r.latestFrom(0)...)
			r.wantNoLeftovers()
		}
		r.close()
	}
}

func TestTenTimesTheKeysTakeTenTimesTheBytes(t *testing.T) {
	const mapBytes = 64 << 10 // for 2,389 keys
	work := func(keys int) (bytes int) {
		r := newRig(t, t.TempDir())
		defer r.close()
		r.setSegmentBytes(1 << 20)
		r.fill(keys, 16)
		for r.log.Cleaner.Cleaned() < r.log.End() {
			r.must(r.dueRound(mapBytes, &bytes).Run())
		}
		if left := r.countRecords(); left != keys {
			t.Fatalf("%d records are left of %d keys", left, keys)
		}
		return bytes
	}
	if few, many := work(3000), work(30_000); many > 10*few {
		t.Fatalf("the cleaner read and wrote %d bytes, and %d for ten times the keys", few, many)
	}
}

// newSpillingRound is due on a log whose keys do not fit in memory, and half of whose records are overridden.
func newSpillingRound(t *testing.T) (*rig, *Round) {
	const keys, mapBytes = 1000, 400 * slotBytes
	r := newRig(t, t.TempDir())
	t.Cleanup(r.close)
	r.setSegmentBytes(1 << 20)
	r.fill(keys, 1)
	return r, r.dueRound(mapBytes, new(int))
}

// wantNoEffect runs a round that must end with an error before it has removed anything.
func (r *rig) wantNoEffect(round *Round, want error) {
	r.Helper()
	before := r.countRecords()
	if err := round.Run(); !errors.Is(err, want) || r.countRecords() != before {
		r.Fatalf("the round ended with %v, and left %d of %d records", err, r.countRecords(), before)
	}
	r.wantNoLeftovers()
}

func TestWrongBytesFromAScratchFileRemoveNothing(t *testing.T) {
	injuries := map[string]func(content []byte, blockBytes int){
		"a flipped bit":         func(content []byte, _ int) { content[blockHeaderBytes] ^= 1 },
		"a lost write":          func(content []byte, blockBytes int) { clear(content[:min(blockBytes, len(content))]) },
		"another place's block": func(content []byte, blockBytes int) { copy(content, content[blockBytes:2*blockBytes]) },
	}
	for name, injure := range injuries {
		t.Run(name, func(t *testing.T) {
			r, round := newSpillingRound(t)
			_, blockBytes := round.planBuckets()
			r.afterKeysAreRead(round, func() {
				for _, path := range r.scratchFiles() {
					content, err := os.ReadFile(path)
					if r.must(err); len(content) > 0 {
						injure(content, blockBytes)
						r.must(os.WriteFile(path, content, 0))
					}
				}
			})
			r.wantNoEffect(round, errScratchDamaged)
		})
	}
}

func TestARepairEndsARoundThatHasReadTheKeys(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	r.write(0, batch.None, "a", "1", "b", "2", "a", "3")
	r.seal()
	round := r.dueRound(1, new(int))
	keys, reached, err := round.spillKeys()
	r.must(err)

	stored := r.log.Repairer().FileFrom(0)
	content, err := os.ReadFile(stored.Path(logformat.LogSuffix))
	r.must(err)
	r.must(r.onHandler(func(done func(error)) { r.log.Repairer().Patch(stored, 0, content, done) }))
	if err := round.compact(keys, reached); !errors.Is(err, commitlog.ErrOvertaken) || r.countRecords() != 3 {
		t.Fatalf("the round ended with %v, and left %d records", err, r.countRecords())
	}
}

func TestADiskWithoutRoomForScratchFilesIsCompactedInSeveralRounds(t *testing.T) {
	const keys, mapBytes, spareBytes = 10_000, 128 << 10, 512 << 10
	disk := loopdisk.ForTest(t, loopdisk.New, loopdisk.Ext4, 32<<20)
	r := newRig(t, disk.Path)
	defer r.close()
	r.options.Reserve = reserve.Open(disk.Path)
	r.setSegmentBytes(128 << 10)
	r.fill(keys, 1)
	r.restart()

	filler, err := os.Create(filepath.Join(disk.Path, "filler"))
	r.must(err)
	defer filler.Close() //nolint:errcheck // it holds nothing
	const step = 64 << 10
	hasRoom := func() bool { return r.options.Reserve.Spare(spareBytes+step, func() error { return nil }) == nil }
	for length := int64(step); hasRoom(); length += step {
		r.must(unix.Fallocate(int(filler.Fd()), 0, 0, length))
	}

	rounds := 0
	for ; r.log.Cleaner.Cleaned() < r.log.End(); rounds++ {
		r.must(r.dueRound(mapBytes, new(int)).Run())
	}
	if left := r.countRecords(); left != keys || rounds < 2 {
		t.Fatalf("%d rounds have left %d records", rounds, left)
	}
}

// afterKeysAreRead has a round call a function once, when it has filled its buckets and is about to read them.
func (r *rig) afterKeysAreRead(round *Round, act func()) {
	acted := false
	round.Pace = func(int) error {
		if !acted && len(r.scratchFiles()) == 2 {
			acted = true
			act()
		}
		return nil
	}
}

// Reading a large log can take longer than retention takes to delete its next file, so no round would ever end.
func TestARoundGoesOnThoughRetentionHasDeletedFilesWhileItReadTheKeys(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	r.setSegmentBytes(8 << 10)
	r.writeAtRandom(rand.New(rand.NewPCG(1, 0)), 500)
	r.seal()
	round := r.dueRound(220*slotBytes, new(int))
	start := round.Backlog.Files[0].End
	r.afterKeysAreRead(round, func() {
		r.log.Retention.RaiseStart(start)
		r.drain()
	})
	r.must(round.Run())
	r.want("after the round", r.latestFrom(start)...)
}

func TestARoundRemovesNothingOnceItsTopicIsNoLongerCompacted(t *testing.T) {
	r, round := newSpillingRound(t)
	r.afterKeysAreRead(round, func() {
		r.options.Config.Compacts = false
		r.log.Configure(r.options.Config)
	})
	r.wantNoEffect(round, commitlog.ErrOvertaken)
}

// A new scratch file tends to get the room of the last, so a write that the disk has lost leaves a sound block of that one.
func TestABlockOfAnEarlierScratchFileIsRefused(t *testing.T) {
	const blockBytes = blockHeaderBytes + entryBytes
	r := newRig(t, t.TempDir())
	defer r.close()
	round := &Round{Access: Access{Log: r.log, Pace: func(int) error { return nil }}}
	earlier, err := round.newScratch(blockBytes)
	r.must(err)
	block := make([]byte, blockBytes)
	r.must(errors.Join(earlier.writeBlock(block, 0, 0), earlier.close()))

	later, err := round.newScratch(blockBytes)
	r.must(err)
	r.must(later.file.Write(block, 0))
	if _, err := later.readBlock(block, 0); !errors.Is(err, errScratchDamaged) {
		t.Errorf("reading the block gave %v", err)
	}
	r.must(later.close())
}

func TestAScratchFileThatIsCutShortRemovesNothing(t *testing.T) {
	r, round := newSpillingRound(t)
	r.afterKeysAreRead(round, func() {
		for _, path := range r.scratchFiles() {
			r.must(os.Truncate(path, 0))
		}
	})
	r.wantNoEffect(round, io.ErrUnexpectedEOF)
}
