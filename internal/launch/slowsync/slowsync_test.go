package slowsync

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestAProgramsSyncsAreDelayedOrFail(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	var syncs Syncs
	syncFile := func(options ...string) error {
		done := make(chan error)
		if err := syncs.Go(func() { done <- exec.Command("sync", append(options, file)...).Run() }); err != nil {
			t.Skipf("this kernel cannot hand over system calls: %v", err)
		}
		return <-done
	}
	const delay = 100 * time.Millisecond
	syncs.Delay(delay, delay)
	start := time.Now()
	if err := syncFile(); err != nil || time.Since(start) < delay {
		t.Errorf("an fsync took %v, and ended with %v", time.Since(start), err)
	}
	syncs.Fail(unix.EIO)
	if err := syncFile("--data"); err == nil {
		t.Error("an fdatasync did not fail")
	}
	if syncs.Count() != 2 {
		t.Errorf("%d syncs were counted", syncs.Count())
	}
}
