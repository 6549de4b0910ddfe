package loopdisk

import (
	"errors"
	"os"
	"testing"
)

// ForTest makes a disk with New or NewFallible, until the test ends. Where there can be none, it skips the test, or fails
// it under CI=true.
func ForTest(t testing.TB, create func(string, Filesystem, int64) (*Disk, error), filesystem Filesystem, bytes int64) *Disk {
	t.Helper()
	disk, err := create(t.TempDir(), filesystem, bytes)
	if errors.Is(err, ErrUnavailable) && os.Getenv("CI") != "true" {
		t.Skipf("this test takes root, loop devices and mkfs.%s: %v", filesystem, err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := disk.Close(); err != nil {
			t.Error(err)
		}
	})
	return disk
}
