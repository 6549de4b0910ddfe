package commitlog

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
)

// block puts a folder that cannot be removed where the log needs a file, and returns the cure.
func (r *rig) block(name string) (unblock func()) {
	r.must(os.RemoveAll(r.path(name)))
	r.must(os.MkdirAll(r.path(name+"/obstacle"), 0o755))
	return func() { r.must(os.RemoveAll(r.path(name))) }
}

func (r *rig) wantNoRoom(size int) {
	r.Helper()
	if _, err := r.try(kafkatest.Sized(size).Bytes()); err == nil || r.log.Failure() != nil {
		r.Fatalf("append: %v, failure: %v; want a refusal from a log that stays online", err, r.log.Failure())
	}
}

func TestFailedRollRefusesAppendsUntilItWorks(t *testing.T) {
	r := newRig(t)
	r.fill(10)
	unblock := r.block(logName(10))
	r.wantNoRoom(batchBytes)
	r.verify()
	unblock()
	r.wantNoRoom(batchBytes)
	r.clock.SteadyMs += roomRetryMs
	r.fill(1)
	r.verify()
}

func TestFailedGrowthRefusesAppendsUntilItWorks(t *testing.T) {
	withIndexesThatMustGrow := func(r *rig) { r.options.Config.IndexIntervalBytes = 100 }
	r := newRig(t, withLargeSegments, withIndexesThatMustGrow)
	r.fill(1)
	name := fileName(0, ".index")
	r.must(os.Rename(r.path(name), r.path("aside")))
	unblock := r.block(name)
	r.wantNoRoom(100_000)
	r.fill(1) // there is still room for this
	unblock()
	r.must(os.Rename(r.path("aside"), r.path(name)))
	r.clock.SteadyMs += roomRetryMs
	r.append(kafkatest.Sized(100_000))
	r.verify()
}

func TestStalledCheckpointsHoldUpRollsUntilRetried(t *testing.T) {
	r := newRig(t)
	unblock := r.block(logformat.EpochsFile)
	for range maxUnsyncedSegments + 1 {
		r.append(kafkatest.Sized(segmentBytes))
	}
	r.wantNoRoom(batchBytes)
	unblock()
	r.log.Syncer.Retry()
	r.fill(1)
	r.stop()
	r.must(r.open())
	r.verify()
}

func TestDamagedActiveSegmentRefusesAppendsWithoutStalling(t *testing.T) {
	r := newRig(t, func(r *rig) { r.host = newHost(1, 1) })
	r.fill(15)
	r.checkpoint()
	r.must(r.warm(r.from(0)))
	r.injure(logName(10), cut(batchBytes))
	for range 2 {
		_, err := r.try(kafkatest.Sized(batchBytes).Bytes())
		r.wantDamage(err)
		r.clock.SteadyMs += roomRetryMs
	}
	_, _, err := r.log.Slice(r.from(10))
	r.wantDamage(err)
}

// wantOpenSegments waits until at most limit log files under root are mapped.
func wantOpenSegments(t *testing.T, root string, limit int) {
	t.Helper()
	kafkatest.Eventually(t, "segments are closed", func() bool {
		maps, err := os.ReadFile("/proc/self/maps")
		count := 0
		for line := range strings.Lines(string(maps)) {
			if strings.Contains(line, root) && strings.Contains(line, logformat.LogSuffix) {
				count++
			}
		}
		return err == nil && count <= limit
	})
}

func TestCacheBoundsOpenSegments(t *testing.T) {
	const limit = 3
	root, jobs := t.TempDir(), newHost(limit, 0)
	rigs := make([]*rig, 8)
	for i := range rigs {
		rigs[i] = startRig(t, root, func(r *rig) { r.host = jobs })
		rigs[i].fill(1)
	}
	jobs.drain()
	wantOpenSegments(t, root, limit)
	for _, r := range rigs {
		r.fill(25)
		r.checkpoint()
	}
	rigs[7].must(rigs[7].warm(rigs[7].from(25)))
	held, _, err := rigs[7].log.Slice(rigs[7].from(25))
	rigs[7].must(err)
	for _, r := range rigs {
		r.verify()
		r.verifySearch(0)
	}
	wantOpenSegments(t, root, limit)
	for _, r := range rigs {
		r.stop()
	}
	if !bytes.Equal(held.Bytes(), rigs[7].model[25].Batch) {
		t.Fatal("a slice did not outlive its log")
	}
	held.Release()
	wantOpenSegments(t, root, 0)
}

func TestIdlePartitionCostsKilobytes(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const partitions, allowance = 20, 64 << 10
	before, disk := heap(), int64(0)
	for range partitions {
		r := newRig(t, withLargeSegments)
		r.fill(1)
		r.checkpoint()
		for _, name := range r.glob("*") {
			var stat unix.Stat_t
			r.must(unix.Stat(r.path(name), &stat))
			disk += stat.Blocks * 512
		}
	}
	if memory := heap() - before; memory > partitions*allowance || disk > partitions*allowance {
		t.Fatalf("a partition takes %d bytes of heap and %d of disk", memory/partitions, disk/partitions)
	}
}

func TestAppendAndSliceDoNotAllocate(t *testing.T) {
	r := newRig(t, withLargeSegments)
	r.append(kafkatest.Sized(1 << 20)) // reserves as much again
	b := batch.Batch(kafkatest.Sized(batchBytes).Bytes())
	if allocations := testing.AllocsPerRun(200, func() {
		appended, appendErr := r.log.Append(b, producers.BatchInfo{})
		slice, _, sliceErr := r.log.Slice(r.from(appended.BaseOffset))
		if err := errors.Join(appendErr, sliceErr); err != nil {
			t.Fatal(err)
		}
		slice.Release()
	}); allocations > 0 {
		t.Fatalf("%v allocations", allocations)
	}
}
