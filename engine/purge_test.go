package engine

import (
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
)

func TestAFolderThatWasDeletedWithoutADescriptorGoesOnceThereAreSome(t *testing.T) {
	dir := t.TempDir()
	e := startEngine(t, dir, time.Hour)
	partitions := e.lead(specs("t", 1, nil))

	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	e.Delete(partitions, errcode.UnknownTopicOrPartition)
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	kafkatest.Eventually(t, "no folder is left", func() bool {
		entries, err := filepath.Glob(filepath.Join(dir, "t-*"))
		return err == nil && len(entries) == 0
	})
}
