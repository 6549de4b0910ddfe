package compact

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"millrace/engine/internal/commitlog"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
)

// clean does what the engine would until nothing is due, and returns the bytes that it has read and written.
func (r *rig) clean(mayPurge bool) (bytes int) {
	access := Access{Log: r.log, OnHandler: r.onHandler}
	access.Pace = func(count int) error {
		bytes += count
		return nil
	}
	for idle := 0; idle < 2; idle++ { // the first look may only seal
		r.log.Syncer.Checkpoint()
		r.drain()
		round := Round{Access: access, Settings: r.options.Config, Producers: r.log.Producers(), NowMs: r.clock.WallMs, MapBytes: 1 << 20}
		r.log.Cleaner.Backlog(mayPurge, func(backlog *commitlog.Backlog) { round.Backlog = backlog })
		r.drain()
		if from, to, due := r.log.Cleaner.Unsearched(); round.Backlog != nil {
			r.must(round.Run())
			idle = -1
		} else if due {
			r.must(access.Search(from, to))
			idle = -1
		}
	}
	return bytes
}

func (r *rig) restart() {
	r.close()
	r.open(r.options.Dir)
}

func (r *rig) want(when string, records ...record) {
	r.Helper()
	if got := r.read(); !slices.Equal(got, records) {
		r.Fatalf("%s the log holds %v, want %v", when, got, records)
	}
}

// newQuietRig has a log with a tombstone that compaction has just reached, whatever its dirty ratio.
func newQuietRig(t *testing.T) *rig {
	r := newRig(t, t.TempDir())
	r.options.Config.MinCleanableDirtyRatio = 1
	r.log.Configure(r.options.Config)
	r.write(0, batch.None, "a", "1", "b", "2")
	r.write(0, batch.None, "a", tombstone)
	r.clock.WallMs += deleteRetention / 10
	r.clean(true)
	r.want("once quiet", record{1, "b", "2"}, record{2, "a", tombstone})
	return r
}

func TestAQuietLogLosesItsTombstoneOnTimeAndThenCostsNothing(t *testing.T) {
	r := newQuietRig(t)
	defer r.close()
	r.restart()
	if r.clock.WallMs += deleteRetention - 1; r.clean(true) > 0 {
		t.Fatal("the log was read before its tombstone was due")
	}
	if r.clock.WallMs++; r.clean(false) > 0 {
		t.Fatal("the log was read while a follower held the tombstone back")
	}
	r.clean(true)
	r.want("in the end", record{1, "b", "2"})
	if r.restart(); r.log.Cleaner.Purged().Below != 3 {
		t.Fatalf("after a restart the purge is %+v", r.log.Cleaner.Purged())
	}

	r.write(0, batch.None, "b", "3")
	r.clock.WallMs += 10 * deleteRetention
	if bytes := r.clean(true); bytes == 0 || bytes > 2*batch.HeaderBytes {
		t.Fatalf("one new record took %d bytes of work", bytes)
	}
	r.restart()
	before := kafkatest.Fingerprint(t, r.options.Dir)
	if r.clock.WallMs += 10 * deleteRetention; r.clean(true) > 0 || kafkatest.Fingerprint(t, r.options.Dir) != before {
		t.Fatal("a log with nothing to do was read or written")
	}
}

func TestATrickleDoesNotKeepATombstone(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	r.options.Config.SegmentBytes = 1 << 20
	r.log.Configure(r.options.Config)
	r.write(0, batch.None, "a", tombstone)
	for range 42 {
		r.clock.WallMs += deleteRetention / 20
		r.write(0, batch.None, "b", "1")
		r.clean(true)
	}
	if first := r.read()[0]; first.key == "a" {
		t.Fatalf("the log still begins with %v", first)
	}
}

func TestACopiedTombstoneStaysForDeleteRetentionAgain(t *testing.T) {
	r := newQuietRig(t)
	defer r.close()
	r.becomeFollower()
	r.clock.WallMs += 2 * deleteRetention
	r.clean(true)
	r.want("past the leader's horizon", record{1, "b", "2"}, record{2, "a", tombstone})
	r.clock.WallMs += deleteRetention
	r.clean(true)
	r.want("past its own", record{1, "b", "2"})
}

func TestALogCompactedWithoutNotesCountsAsPurgedAndDue(t *testing.T) {
	r := newQuietRig(t)
	defer r.close()
	r.must(os.Remove(filepath.Join(r.options.Dir, "cleaner-notes")))
	if r.restart(); r.log.Cleaner.Purged().Below != 3 {
		t.Fatalf("the purge is %+v", r.log.Cleaner.Purged())
	}
	r.clock.WallMs += deleteRetention
	r.clean(true)
	r.want("in the end", record{1, "b", "2"})
}

func TestAFileWithNothingToLoseIsNotRewritten(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	r.write(0, batch.None, "large", string(make([]byte, 500)))
	r.settle()
	path := filepath.Join(r.options.Dir, "00000000000000000000.log")
	file, err := os.Open(path) // held open, so that no copy gets its inode
	r.must(err)
	defer file.Close() //nolint:errcheck // it is only held
	r.settle()
	before, _ := file.Stat()
	if after, _ := os.Stat(path); !os.SameFile(before, after) {
		t.Fatal("the first segment was replaced")
	}
}

func TestACutDoesNotReopenATransactionWhoseMarkerIsPurged(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	r.write(2, batch.None, "a", "aborted")
	r.log.Syncer.Checkpoint()
	r.drain()
	snapshot := filepath.Join(r.options.Dir, "00000000000000000001.snapshot")
	withOpenTransaction, err := os.ReadFile(snapshot)
	r.must(err)
	r.end(2, false)
	r.sequences[2] = 0
	r.clock.WallMs += 2 * r.options.ProducerExpiration.Milliseconds()
	r.settle()
	r.clock.WallMs += deleteRetention
	r.settle()

	// A watermark that stands still keeps such a snapshot as the nearest below the cut.
	r.must(os.WriteFile(snapshot, withOpenTransaction, 0o644))
	r.write(0, batch.None, "b", "uncommitted")
	r.write(0, batch.None, "b", "uncommitted")
	snapshots, err := filepath.Glob(filepath.Join(r.options.Dir, "*.snapshot"))
	r.must(err)
	r.drain()
	for _, later := range snapshots[1:] {
		r.must(os.Remove(later))
	}
	detached := r.log.Detach()
	truncated, err := detached.Truncate(detached.End() - 1)
	r.must(err)
	r.log = truncated.Attach(r, &r.clock)
	if stable := r.log.StableEnd(r.log.End()); stable != r.log.End() {
		t.Fatalf("a transaction is open at %d", stable)
	}
}

func TestMergingDoesNotAgeARecordWithoutATimestamp(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	c := &r.options.Config
	c.Deletes, c.RetentionMs, c.RetentionBytes, c.MaxCompactionLagMs = true, 1000, 1<<40, 1
	r.log.Configure(*c)
	for i, timestamp := range []int64{5, -1, 6, -1} {
		key := []byte{"abbc"[i]}
		r.append(kafkatest.Batch{Records: []kafkatest.Record{{Key: key, Value: []byte("v"), Timestamp: timestamp}}}.Bytes())
	}
	r.clock.WallMs += 2
	r.clean(true)
	r.log.Retention.Sweep(func() {})
	r.drain()
	r.want("after retention", record{2, "b", "v"}, record{3, "c", "v"})
}
