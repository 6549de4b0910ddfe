package host

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Evict asks the kernel to drop a file from the page cache, and returns how many of its first bytes are still there.
// The kernel keeps pages that are dirty or that a process has mapped.
func Evict(path string, first int64) (cached int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close() //nolint:errcheck // only read
	if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil || first == 0 {
		return 0, os.NewSyscallError("fadvise", err)
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(first), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, os.NewSyscallError("mmap", err)
	}
	pages := make([]byte, (len(mapping)-1)/os.Getpagesize()+1)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapping[0])), uintptr(len(mapping)), uintptr(unsafe.Pointer(&pages[0])))
	if errno != 0 {
		err = os.NewSyscallError("mincore", errno)
	}
	for _, page := range pages {
		cached += int64(page&1) * int64(os.Getpagesize())
	}
	return cached, errors.Join(err, unix.Munmap(mapping))
}

// PageOut takes from a process the pages of every file that it has mapped and that has name in its path, as a shortage
// of memory would. It needs CAP_SYS_NICE.
func PageOut(pid int, name string) error {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return err
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(process) //nolint:errcheck // holds no data
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err != nil || !strings.Contains(line, name) {
			continue
		}
		span := unix.RemoteIovec{Base: start, Len: int(end - start)}
		if _, _, errno := unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(process), uintptr(unsafe.Pointer(&span)), 1, unix.MADV_PAGEOUT, 0, 0); errno != 0 {
			return os.NewSyscallError("process_madvise", errno)
		}
	}
	return nil
}
