package memory

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// LockProgram reads the executable into memory, and keeps it there.
//
// A steady stream of records pushes all that is seldom read out of the page cache. That includes the tables by which Go's runtime
// preempts a goroutine and scans its stack, and a thread that then needs one waits behind all the disk's writes. Locking only the
// pages that have been used is not enough, as a preemption can be the first to need one at any time.
//
// It fails for the parts that are beyond RLIMIT_MEMLOCK.
func LockProgram() error {
	executable, err := os.Readlink("/proc/self/exe")
	if err != nil {
		return err
	}
	mappings, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return err
	}
	var failure error
	for line := range strings.Lines(string(mappings)) {
		if !strings.HasSuffix(line, " "+executable+"\n") {
			continue
		}
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err != nil {
			return fmt.Errorf("read /proc/self/maps: %w", err)
		}
		if _, _, errno := unix.Syscall(unix.SYS_MLOCK, start, end-start, 0); errno != 0 {
			failure = cmp.Or(failure, os.NewSyscallError("mlock", errno))
		}
	}
	return failure
}
