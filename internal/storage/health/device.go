package health

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// DeviceWrites returns a function for Watch.DeviceWrites, for the block device that holds a folder. It asks only the kernel.
func DeviceWrites(folder os.FileInfo) func() uint64 {
	device := folder.Sys().(*syscall.Stat_t).Dev
	path := fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(device), unix.Minor(device))
	return func() (writes uint64) {
		content, _ := os.ReadFile(path) // A filesystem need not have a device.
		var ofReads uint64
		_, _ = fmt.Sscan(string(content), &ofReads, &ofReads, &ofReads, &ofReads, &writes)
		return writes
	}
}
