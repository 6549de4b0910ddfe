// Package mapped maps files, and keeps the page faults of a mapping out of Go's way.
//
// A fault that waits for the disk is invisible to the scheduler and holds up a garbage collection
// for every thread. So pages are tested or brought in by system calls before they are touched.
package mapped

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/unix"
)

var pageBytes = os.Getpagesize()

// ErrFault marks a mapped page that could not be read or written: a disk error, or a file that
// somebody else has cut short.
var ErrFault = errors.New("fault in a mapped file")

// OpenFile opens a file for reading and writing, with further flags. Reads and mappings of it leave its access time alone,
// if this user owns it. Setting that time waits for the filesystem's journal, in mmap even with all the process's mappings locked.
func OpenFile(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOATIME|flags, 0o644)
	if errors.Is(err, unix.EPERM) {
		return os.OpenFile(path, os.O_RDWR|flags, 0o644)
	}
	return file, err
}

// ReadsWaitForWrites reports whether read and sendfile take a lock of the file that a write holds while it waits for the disk.
// A read of the mapping does not.
func ReadsWaitForWrites(file *os.File) bool { return isOnXFS(file) }

// FaultsWaitForAllocate reports whether making a mapped page writable takes a lock of the file that Allocate holds.
func FaultsWaitForAllocate(file *os.File) bool { return isOnXFS(file) }

func isOnXFS(file *os.File) bool {
	var filesystem unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &filesystem) == nil && filesystem.Type == unix.XFS_SUPER_MAGIC
}

// Map shares length bytes of a file for reading and writing. The file may be shorter, and grow.
func Map(file *os.File, length int) ([]byte, error) {
	memory, err := unix.Mmap(int(file.Fd()), 0, max(length, 1), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, &os.PathError{Op: "mmap", Path: file.Name(), Err: err}
	}
	return memory, nil
}

// MapToRead shares all of a file for reading. It returns nil for an empty one.
func MapToRead(file *os.File) ([]byte, error) {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return nil, err
	}
	memory, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	return memory, wrap("mmap", file, err)
}

// Anonymous returns zeroed memory that begins at a page, as direct I/O needs it. It is outside Go's heap.
func Anonymous(length int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	return memory, os.NewSyscallError("mmap", err)
}

// Unmap undoes Map, MapToRead or Anonymous. It ignores nil.
func Unmap(memory []byte) error {
	if memory == nil {
		return nil
	}
	return os.NewSyscallError("munmap", unix.Munmap(memory))
}

// Allocate extends a file from one size to another with real blocks, so that a store into its
// mapping cannot meet a full disk. If it fails, it gives back those that it got, which may be the disk's last.
func Allocate(file *os.File, from, to int64) error {
	err := allocate(file, from, to)
	if err == nil {
		return nil
	}
	if info, statErr := file.Stat(); statErr == nil && info.Size() >= from {
		return errors.Join(err, file.Truncate(from))
	}
	return err
}

func allocate(file *os.File, from, to int64) error {
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(int(file.Fd()), 0, from, to-from)
	}
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return wrap("fallocate", file, err)
	}
	zeros := make([]byte, min(to-from, 1<<20))
	for ; from < to; from += int64(len(zeros)) {
		if _, err := file.WriteAt(zeros[:min(to-from, int64(len(zeros)))], from); err != nil {
			return err
		}
	}
	return nil
}

// SyncData puts a file's content on disk, whether it was written or stored through a mapping.
func SyncData(file *os.File) error { return wrap("fdatasync", file, unix.Fdatasync(int(file.Fd()))) }

func wrap(operation string, file *os.File, err error) error {
	if err == nil {
		return nil
	}
	return &os.PathError{Op: operation, Path: file.Name(), Err: err}
}

// Guard and Catch turn a fault into an error: defer mapped.Catch(mapped.Guard(), &err).
func Guard() (previous bool) { return debug.SetPanicOnFault(true) }

// Catch ends what Guard began. It lets any other panic through.
func Catch(previous bool, err *error) {
	debug.SetPanicOnFault(previous)
	switch cause := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = fmt.Errorf("%w at address %#x", ErrFault, cause.Addr())
	default:
		panic(cause)
	}
}

// pages returns the page-aligned start of a part of a mapping, and its length from there.
func pages(part []byte) (start, length uintptr) {
	address := uintptr(unsafe.Pointer(unsafe.SliceData(part)))
	start = address &^ uintptr(pageBytes-1)
	return start, address - start + uintptr(len(part))
}

// Resident reports whether every page of a part of a mapping is in the page cache.
func Resident(part []byte) bool {
	if len(part) == 0 {
		return true
	}
	var states [512]byte
	start, length := pages(part)
	for length > 0 {
		chunk := min(length, uintptr(len(states)*pageBytes))
		if _, _, errno := unix.RawSyscall(unix.SYS_MINCORE, start, chunk, uintptr(unsafe.Pointer(&states))); errno != 0 {
			return false
		}
		for _, state := range states[:(int(chunk)+pageBytes-1)/pageBytes] {
			if state&1 == 0 {
				return false
			}
		}
		start, length = start+chunk, length-chunk
	}
	return true
}

// Prefetch returns when a part of a mapping can be read without waiting for the disk.
// Before Linux 5.14 it can only start the read.
func Prefetch(part []byte) error { return populate(part, unix.MADV_POPULATE_READ) }

func populate(part []byte, advice uintptr) error {
	if len(part) == 0 {
		return nil
	}
	start, length := pages(part)
	for {
		_, _, errno := unix.Syscall(unix.SYS_MADVISE, start, length, advice)
		switch {
		case errno == 0:
			return nil
		case errno == unix.EINVAL && advice != unix.MADV_WILLNEED:
			advice = unix.MADV_WILLNEED
		case errno != unix.EINTR:
			return fmt.Errorf("%w: %w", ErrFault, errno)
		}
	}
}
