package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
	"millrace/internal/state/replica"
	"millrace/internal/storage/logformat"
)

func onDisks(dirs ...string) func(*Options) { return func(o *Options) { o.Dirs = dirs } }

func TestASuspectedDiskFailsOnlyIfItCannotBeWritten(t *testing.T) {
	sound, broken := t.TempDir(), t.TempDir()
	e := startEngine(t, "", time.Hour, onDisks(sound, broken), func(o *Options) { o.DiskTimeout = 3 * time.Second })
	partitions := e.lead(specs("t", 4, nil))
	if err := os.Mkdir(filepath.Join(broken, "probe.tmp"), 0o755); err != nil { // permissions would not stop root
		t.Fatal(err)
	}
	for _, p := range partitions {
		p.owned.suspectDisk()
	}
	kafkatest.Eventually(t, "the disk has failed", e.disks[1].hasFailed)
	e.monitor.failIfFaulty(e.disks[0], &os.PathError{Err: unix.ENOSPC})
	for _, p := range partitions {
		if online := e.Sizes([]*Partition{p})[0] >= 0; online != (p.Dir() == sound) {
			t.Errorf("a partition in %s: online is %v", p.Dir(), online)
		}
	}
}

func TestEachDiskKeepsTheWatermarksOfItsOwnPartitions(t *testing.T) {
	e := startEngine(t, "", time.Hour, onDisks(t.TempDir(), t.TempDir()))
	partitions := e.Open(specs("t", 2, nil))
	for _, p := range partitions {
		assign(p, self, 0, self, peer)
		write := startWrite(t, p, forEver)
		fetchAsPeer(t, p, replica.Position{Offset: 1})
		receive(t, write)
	}
	e.watermarks.saveAll()
	for i, p := range partitions {
		if content, err := os.ReadFile(filepath.Join(p.Dir(), logformat.WatermarksFile)); string(content) != fmt.Sprintf("0\n1\nt %d 1\n", i) {
			t.Errorf("the file beside partition %d holds %q, %v", i, content, err)
		}
	}
}

func TestADeletionClearsAWatermarkThatAFailedSaveHasLeft(t *testing.T) {
	dir := t.TempDir()
	e := startEngine(t, dir, time.Hour)
	partitions := e.Open(specs("t", 1, nil))
	// This is how a save ends that has replaced the file, and then cannot sync the folder.
	path := filepath.Join(dir, logformat.WatermarksFile)
	if err := os.WriteFile(path, logformat.FormatWatermarks([]logformat.Watermark{{Topic: "t", Offset: 5}}), 0o600); err != nil {
		t.Fatal(err)
	}
	e.disks[0].watermarks.failing = true
	e.Delete(partitions, errcode.UnknownTopicOrPartition)
	if content, err := os.ReadFile(path); string(content) != "0\n0\n" {
		t.Errorf("after the deletion the file holds %q, %v", content, err)
	}
}
