package memory

import (
	"errors"
	"os"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheKernelWillNotPageOutALockedProgram(t *testing.T) {
	page := uintptr(os.Getpagesize())
	code := reflect.ValueOf(LockProgram).Pointer() &^ (page - 1)
	pageOut := func() unix.Errno {
		_, _, errno := unix.Syscall(unix.SYS_MADVISE, code, page, unix.MADV_PAGEOUT)
		return errno
	}
	t.Cleanup(func() { _ = unix.Munlockall() })
	if errno := pageOut(); errno != 0 {
		t.Skip("this kernel pages nothing out on request:", errno)
	}
	err := LockProgram()
	if errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EPERM) {
		t.Skip("RLIMIT_MEMLOCK is too low:", err)
	}
	if errno := pageOut(); err != nil || errno != unix.EINVAL {
		t.Fatalf("locking gave %v, and paging out %v", err, errno)
	}
}
