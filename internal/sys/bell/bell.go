// Package bell lets a pinned thread wake a goroutine without Go's scheduler.
//
// A goroutine that a channel wakes is queued behind its waker. If that is a pinned thread, which never yields, it waits
// some 50 µs until another thread takes it over. One that waits in a system call is woken by the kernel at once.
package bell

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Bell has one waiter. A ring is remembered until the next Wait.
type Bell struct{ fd int }

// New returns a bell that has not been rung.
func New() (*Bell, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	return &Bell{fd}, nil
}

// Ring never waits, and any goroutine may call it.
func (b *Bell) Ring() {
	count := [8]byte{1}
	_, _ = unix.Write(b.fd, count[:]) // It fails only if the count overflows, which takes many rings without a Wait.
}

// Wait holds its thread until the bell has been rung.
func (b *Bell) Wait() {
	var count [8]byte
	for {
		if _, err := unix.Read(b.fd, count[:]); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// Close must not run beside another call.
func (b *Bell) Close() error { return os.NewSyscallError("close", unix.Close(b.fd)) }
