package engine

import (
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
	"millrace/internal/sys/capacity"
)

// appendToAll stores a batch in each partition, with one request.
func appendToAll(e *Engine, partitions []*Partition, batch kafkatest.Batch) []AppendPart {
	request := &Append{AcksAll: true, TimeoutMs: kafkatest.Patience.Milliseconds()}
	for _, p := range partitions {
		request.Parts = append(request.Parts, AppendPart{Partition: p, Batch: batch.Bytes()})
	}
	e.Submit(request)
	return request.Parts
}

func TestAppendsRollsAndReadsGoOnWithFewDescriptorsAndMappings(t *testing.T) {
	const partitionCount, writers, rounds, batchBytes = 30, 2, 6, 1000
	share := capacity.Disk{Segments: 8, Witnesses: 3, Merged: 2, JobDescriptors: 16}
	for _, dirs := range [][]string{{t.TempDir()}, {t.TempDir(), t.TempDir()}} {
		e := startEngine(t, "", time.Hour, onDisks(dirs...), func(o *Options) { o.Share = share })
		partitions := e.lead(specs("t", partitionCount, func(c *config.Topic) { c.SegmentBytes = 8 * batchBytes }))
		var writing sync.WaitGroup
		for range writers {
			writing.Go(func() {
				for range rounds {
					for _, part := range appendToAll(e, partitions, kafkatest.Sized(batchBytes)) {
						if part.Code != errcode.None {
							t.Errorf("an append got code %d", part.Code)
						}
					}
				}
			})
		}
		served := map[int]bool{}
		kafkatest.Eventually(t, "each first segment has been read whole", func() bool {
			for i, part := range receive(t, startFetch(partitions, 1, 1<<20, 100)) {
				if part.Code != errcode.None {
					t.Errorf("a read got code %d", part.Code)
				}
				if part.Records.Length == 8*batchBytes {
					served[i] = true
				}
			}
			return len(served) == partitionCount
		})
		writing.Wait()

		for _, dir := range dirs {
			kafkatest.Eventually(t, "the mappings are within the share", func() bool { // A listing is not of one moment.
				maps, err := os.ReadFile("/proc/self/maps")
				return err == nil && strings.Count(string(maps), dir+"/t-") <= 3*share.Segments+share.Witnesses
			})
			if stats, _ := e.SegmentStats(dir); stats.Evictions == 0 || stats.Copies == 0 {
				t.Errorf("the load was too light to prove much: %+v", stats)
			}
		}
	}
}

func TestACacheThatIsTooSmallCostsNoSyncs(t *testing.T) {
	dir := t.TempDir()
	e := startEngine(t, dir, time.Hour, func(o *Options) { o.Share = capacity.Disk{Segments: 8, Witnesses: 100, Merged: 2, JobDescriptors: 16} })
	partitions := e.lead(specs("t", 20, nil))
	for range 10 {
		appendToAll(e, partitions, kafkatest.Sized(100))
	}
	for _, p := range partitions {
		if offsets := inspect(p, func() [2]int64 { return [2]int64{p.owned.log.Secured(), p.owned.log.End()} }); offsets != [2]int64{0, 10} {
			t.Errorf("%s is secured up to offset %d, and ends at %d", p.folder, offsets[0], offsets[1])
		}
	}
	if stats, _ := e.SegmentStats(dir); stats.Evictions < 100 || stats.EarlySyncs > 0 {
		t.Errorf("got %+v", stats)
	}
}
