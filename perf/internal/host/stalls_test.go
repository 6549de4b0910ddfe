package host

import (
	"os/exec"
	"testing"
	"time"

	"millrace/internal/launch/loopdisk"
)

func TestAProcessThatWaitsForItsDiskCountsAsBlocked(t *testing.T) {
	disk := loopdisk.ForTest(t, loopdisk.New, loopdisk.Ext4, 32<<20)
	if err := disk.Freeze(); err != nil {
		t.Fatal(err)
	}
	writer := exec.Command("mkdir", disk.Path+"/folder")
	err := writer.Start()
	defer func() {
		if err := disk.Thaw(); err != nil {
			t.Error(err)
		}
		_ = writer.Wait() // only its waiting matters
	}()
	if err != nil {
		t.Fatal(err)
	}
	// It may block briefly while it is loaded, too.
	var stalls Stalls
	for start := time.Now(); stalls.Blocked < 1 && time.Since(start) < 30*time.Second; {
		finish := WatchStalls([]int{writer.Process.Pid})
		time.Sleep(5 * stallInterval)
		stalls = finish()
	}

	if stalls.Blocked != 1 || stalls.BlockedIn == "0" {
		t.Errorf("got %+v", stalls)
	}
}
