// Package bell lets a pinned thread wake a goroutine at once.
//
// A goroutine that a channel wakes is queued behind its waker. If that is a pinned thread, which never yields, it waits
// some 50 µs until another thread takes it over. One that waits for a descriptor is woken by the kernel instead. It waits in
// Go's poller, because a wait in a system call makes the scheduler poll for processors to take back, at a tenth of a core.
package bell

import (
	"os"

	"golang.org/x/sys/unix"
)

// Bell has one waiter. A ring is remembered until the next Wait.
type Bell struct {
	fd    int
	file  *os.File // of fd
	rings [8]byte  // the waiter's
}

// New returns a bell that has not been rung.
func New() (*Bell, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	return &Bell{fd: fd, file: os.NewFile(uintptr(fd), "eventfd")}, nil
}

// Ring never waits, and any goroutine may call it.
func (b *Bell) Ring() {
	count := [8]byte{1}
	_, _ = unix.Write(b.fd, count[:]) // It fails only if the count overflows, which takes many rings without a Wait.
}

// Wait returns once the bell has been rung.
func (b *Bell) Wait() {
	_, _ = b.file.Read(b.rings[:]) // It fails only after Close.
}

// Close must not run beside another call.
func (b *Bell) Close() error { return b.file.Close() }
