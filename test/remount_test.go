package test

import (
	"testing"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
)

// The boot id stays the same, so only the mount tells the broker that its inventory is out of date.
func TestADiskThatDropsOutWithoutARebootUndoesNoDeletion(t *testing.T) {
	t.Parallel()
	for _, filesystem := range loopdisk.Filesystems {
		t.Run(string(filesystem), func(t *testing.T) {
			b := startOnLoopDisk(t, loopdisk.ForTest(t, loopdisk.New, filesystem, loopdisk.LeastBytes))
			log := b.newTrackedLog("t")
			log.write(10, smallRecord)
			b.Stop() // which syncs an entry that has the log's first start
			b.start()
			log.deleteBefore(7)
			b.dropDisk()
			b.start()
			if start := b.conn.Offset(log.topic, 0, kafkatest.Earliest); start != 7 {
				t.Errorf("the log starts at %d, and had started at 7", start)
			}
		})
	}
}
