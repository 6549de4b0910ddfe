// Package sentry ends a server's connections while the server cannot, even if Go's runtime stands still.
//
// A thread that takes a page fault on a filesystem that hangs cannot be stopped. The next garbage collection stops all other
// goroutines, and waits for that one. The kernel meanwhile keeps every connection open and accepts more, so clients wait out their timeouts.
//
// The runtime does not wait for a goroutine that is in a system call. So the sentry tells it that it is in one, and stays there.
// Such code must not grow its stack, allocate, store a pointer, or call anything that might.
package sentry

import (
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// Interval is how often a sentry looks.
	Interval = 250 * time.Millisecond

	// While it turns clients away, it takes new connections this many times in an interval. A client may dial
	// once for each request that it has queued, before it asks anybody else.
	stepsPerInterval = 50

	maxDescriptors = 1 << 20
	maxListeners   = 64

	futexWait, futexWake = 128, 129 // with FUTEX_PRIVATE_FLAG
)

// Sockets are those that a sentry ends. Any goroutine may change them. The zero value is ready.
//
// Its words are written by atomic operations and read plainly, since the race detector's atomics are calls.
type Sockets struct {
	connections   [maxDescriptors / 32]uint32 // a bit for each descriptor
	listeners     [maxListeners]int32         // each a descriptor plus one
	listenerCount atomic.Int32
}

// AddListener must not be followed by closing the listener while a sentry is posted.
func (s *Sockets) AddListener(fd int) {
	if place := s.listenerCount.Add(1) - 1; place < maxListeners {
		atomic.StoreInt32(&s.listeners[place], int32(fd+1))
	}
}

// Add notes a connection.
func (s *Sockets) Add(fd int) {
	if fd < maxDescriptors {
		atomic.OrUint32(&s.connections[fd/32], 1<<(fd%32))
	}
}

// Remove comes before the descriptor is closed.
func (s *Sockets) Remove(fd int) {
	if fd < maxDescriptors {
		atomic.AndUint32(&s.connections[fd/32], ^uint32(1<<(fd%32)))
	}
}

// Sentry is a thread that waits for word that all is well. One goroutine at a time may use it.
type Sentry struct {
	sockets        *Sockets
	patience       int // in intervals
	interval, step unix.Timespec

	reports, alarm, dismissed uint32 // written and read as those of Sockets are
	left                      chan struct{}
}

// Post starts a sentry that turns clients away whenever it has had no Report for some time.
func Post(sockets *Sockets, patience time.Duration) *Sentry {
	s := &Sentry{sockets: sockets, patience: int(patience / Interval), left: make(chan struct{})}
	s.interval, s.step = unix.NsecToTimespec(int64(Interval)), unix.NsecToTimespec(int64(Interval/stepsPerInterval))
	go func() {
		defer close(s.left)
		s.standGuard()
	}()
	return s
}

// Report says that the runtime is running, and whether clients are to be turned away all the same.
func (s *Sentry) Report(turnAway bool) {
	var alarm uint32
	if turnAway {
		alarm = 1
	}
	atomic.StoreUint32(&s.alarm, alarm)
	atomic.AddUint32(&s.reports, 1)
}

// Dismiss returns once the sentry touches no socket any more.
func (s *Sentry) Dismiss() {
	atomic.StoreUint32(&s.dismissed, 1)
	_, _, _ = syscall.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&s.dismissed)), futexWake, 1)
	<-s.left
}

// The runtime promises to keep these two, for gVisor and others.

//go:linkname enterSyscall runtime.entersyscallblock
func enterSyscall()

//go:linkname exitSyscall runtime.exitsyscall
func exitSyscall()

// standGuard counts its own intervals, so a pause of the whole process by a signal is no silence.
//
//go:nosplit
//go:norace
func (s *Sentry) standGuard() {
	enterSyscall()
	for heard, silence := s.reports, 0; s.dismissed == 0; {
		if s.alarm != 0 || silence >= s.patience {
			s.sockets.endConnections()
			for step := 0; step < stepsPerInterval && (s.alarm != 0 || s.reports == heard); step++ {
				s.sockets.emptyBacklogs()
				s.sleep(&s.step)
			}
		} else {
			s.sleep(&s.interval)
		}
		silence++
		if s.reports != heard {
			heard, silence = s.reports, 0
		}
	}
	exitSyscall()
}

// sleep ends early only at Dismiss.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *Sentry) sleep(length *unix.Timespec) {
	for errno := unix.EINTR; errno == unix.EINTR; {
		_, _, errno = syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&s.dismissed)), futexWait, 0, uintptr(unsafe.Pointer(length)), 0, 0)
	}
}

// endConnections leaves closing a descriptor to its owner.
//
//go:nosplit
//go:norace
func (s *Sockets) endConnections() {
	for word := range len(s.connections) {
		for bits, fd := s.connections[word], word*32; bits != 0; bits, fd = bits>>1, fd+1 {
			if bits&1 != 0 {
				_, _, _ = syscall.RawSyscall6(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_RDWR, 0, 0, 0, 0) // The peer may have gone already.
			}
		}
	}
}

//go:nosplit
//go:norace
func (s *Sockets) emptyBacklogs() {
	for place := range len(s.listeners) {
		for listener := s.listeners[place] - 1; listener >= 0; {
			fd, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, unix.SOCK_CLOEXEC, 0, 0)
			if errno != 0 {
				break
			}
			_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, fd, 0, 0, 0, 0, 0)
		}
	}
}
