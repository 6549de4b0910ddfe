package test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
)

// A syncFailure is one way for a partition to meet a disk that refuses writes.
type syncFailure struct {
	topicSettings []string
	journalFails  bool // as well as the segment
	checkpoints   bool // only a checkpoint promises that records are on disk
	stops         bool // the broker is then stopped, and not killed
}

var syncFailures = map[string]syncFailure{
	"the segment":                 {},
	"the segment before a stop":   {stops: true},
	"the journal too":             {journalFails: true},
	"caching with flushes":        {topicSettings: []string{"write.caching=true", "flush.messages=1"}},
	"caching and the journal too": {topicSettings: []string{"write.caching=true", "flush.messages=1"}, journalFails: true, stops: true},
	"caching with checkpoints":    {topicSettings: []string{"write.caching=true"}, checkpoints: true},
}

// After a failed sync, the page cache shows records that the disk lacks. A broker that starts again and builds on them
// leaves a hole in the file, and after a power cut the hole takes all later records with it.
func TestAFailedSyncAndARestartLoseNoLaterRecord(t *testing.T) {
	t.Parallel()
	for _, filesystem := range loopdisk.Filesystems {
		t.Run(string(filesystem), func(t *testing.T) {
			t.Parallel()
			for name, failure := range syncFailures {
				t.Run(name, func(t *testing.T) {
					failure.endure(t, loopdisk.ForTest(t, loopdisk.NewFallible, filesystem, loopdisk.LeastBytes))
				})
			}
		})
	}
}

func (f syncFailure) endure(t *testing.T, disk *loopdisk.Disk) {
	var settings []string
	if f.checkpoints {
		settings = []string{"log.flush.offset.checkpoint.interval.ms=100"}
	}
	b := startOnLoopDisk(t, disk, settings...)
	log := b.newTrackedLog("t", f.topicSettings...)
	awaitPromise := func() {
		kafkatest.Eventually(t, "a checkpoint covers the log", func() bool {
			_, err := os.Stat(filepath.Join(log.folder(), fmt.Sprintf("%020d.snapshot", log.end)))
			return !f.checkpoints || err == nil
		})
	}
	// Only preallocated blocks can be made to fail, and a segment preallocates in proportion to its size.
	log.write(6, largeRecord)
	log.write(3, smallRecord)
	awaitPromise()
	kafkatest.Eventually(t, "the segment has room to spare", func() bool {
		info, err := os.Stat(log.segmentPath())
		return err == nil && info.Size() > 8*largeRecord
	})

	failing := []string{log.segmentPath()}
	if f.journalFails {
		journal, err := filepath.Glob(filepath.Join(b.data, "journal", "*"))
		if err != nil || len(journal) == 0 {
			t.Fatalf("the journal has no files (%v)", err)
		}
		failing = append(failing, journal...)
	}
	must(t, disk.FailWrites(failing...))
	// The journal takes the small records if it can. The large one has the segment synced.
	before := log.end
	for _, size := range []int{smallRecord, smallRecord, smallRecord, smallRecord, largeRecord} {
		if log.tryWrite(size) != nil {
			break
		}
	}
	if acknowledged := log.end - before; f.journalFails && acknowledged > 0 {
		t.Fatalf("%d records were acknowledged that the disk has refused", acknowledged)
	} else if !f.journalFails && acknowledged < 4 {
		t.Fatalf("only %d records were acknowledged, though the journal works", acknowledged)
	}
	kafkatest.Eventually(t, "the partition is offline", func() bool {
		reply := b.conn.Do(kafkatest.FetchRequest(12, log.topic, 0, 0)).(*kmsg.FetchResponse)
		return reply.Topics[0].Partitions[0].ErrorCode != 0
	})
	if f.stops {
		b.Stop()
	} else {
		b.Kill()
	}

	must(t, disk.Mend())
	b.start()
	log.verify()
	log.write(2, largeRecord)
	log.write(3, smallRecord)
	awaitPromise()
	b.cutPower()
	b.start()
	log.verify()
}
