// Package blocking makes the system calls of a goroutine that spends nearly all its time in them, such as a journal's writer.
//
// In an ordinary call a goroutine keeps its P, until the scheduler's monitor takes that back. After each such find, the monitor
// looks for more every 20 µs, which costs a tenth of a core. These calls give the P up beforehand, as the runtime's own long waits do.
package blocking

import (
	"io"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// WriteAt writes all of data, which must lie outside Go's heap and stacks, to a file.
func WriteAt(fd int, data []byte, position int64) error {
	for len(data) > 0 {
		count, errno := call(unix.SYS_PWRITE64, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), uintptr(position))
		switch {
		case errno == unix.EINTR:
		case errno != 0:
			return errno
		case count == 0:
			return io.ErrShortWrite
		default:
			data, position = data[count:], position+int64(count)
		}
	}
	return nil
}

const futexWait, futexWake = 128, 129 // with FUTEX_PRIVATE_FLAG

// The states of a Signal.
const (
	lowered = iota
	raised
	awaited
)

// Signal wakes the thread of its one waiter straight from the kernel, without Go's poller or scheduler.
// The zero value is ready. It must lie on the heap.
type Signal struct{ state atomic.Uint32 }

// Raise never waits, and any goroutine may call it. It is remembered until the next Wait.
func (s *Signal) Raise() {
	if s.state.Swap(raised) == awaited {
		_, _, _ = syscall.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&s.state)), futexWake, 1)
	}
}

// Wait returns once the signal has been raised.
func (s *Signal) Wait() {
	for s.state.CompareAndSwap(lowered, awaited) || s.state.Load() == awaited {
		_, _ = call(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&s.state)), futexWait, awaited, 0) // Any error calls for another look.
	}
	s.state.Store(lowered)
}

// The runtime promises to keep these two, for gVisor and others.

//go:linkname enterSyscall runtime.entersyscallblock
func enterSyscall()

//go:linkname exitSyscall runtime.exitsyscall
func exitSyscall()

// call must not grow its stack between the runtime's two functions.
//
//go:nosplit
//go:norace
func call(trap, a1, a2, a3, a4 uintptr) (uintptr, unix.Errno) {
	enterSyscall()
	result, _, errno := syscall.RawSyscall6(trap, a1, a2, a3, a4, 0, 0)
	exitSyscall()
	return result, errno
}
