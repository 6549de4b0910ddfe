// Package slowsync makes every fsync and fdatasync of a real program slow, or fail, as on a sick disk.
//
// The program runs under a seccomp filter that hands those two calls to this process, which holds each back for a while
// and then lets it go on. That takes Linux 5.19, and no privileges.
package slowsync

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Syncs is how the syncs of some programs fare. The zero value lets them pass. It is safe for concurrent use.
type Syncs struct {
	mu          sync.Mutex
	least, most time.Duration
	failure     unix.Errno
	count       int
}

// Delay makes each later sync longer by a random time within the bounds.
func (s *Syncs) Delay(least, most time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.least, s.most = least, most
}

// Fail makes each later sync return an error without reaching the disk, or with 0 ends that.
func (s *Syncs) Fail(failure unix.Errno) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = failure
}

// Count returns how many syncs there have been.
func (s *Syncs) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count
}

func (s *Syncs) next() (delay time.Duration, failure unix.Errno) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count++
	return s.least + rand.N(s.most-s.least+1), s.failure
}

// Go runs a function on a thread of its own, and returns once that has begun. The syncs of that thread, and of every
// program that it starts, are then governed. The thread ends with the function.
func (s *Syncs) Go(run func()) error {
	begun := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, since a filter cannot be taken off
		listener, err := filterThread()
		begun <- err
		if err == nil {
			go s.serve(listener)
			run()
		}
	}()
	return <-begun
}

// filterThread returns the descriptor on which the syncs of this thread and its descendants are announced.
func filterThread() (listener int, err error) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 0}, // the system call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FSYNC, Jt: 1},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FDATASYNC, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, fmt.Errorf("give up new privileges: %w", err)
	}
	// As with a real sync, only a fatal signal ends the wait.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, fmt.Errorf("install a seccomp filter: %w", errno)
	}
	return int(fd), nil
}

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id uint64
	_  [72]byte
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// serve answers until all who are under the filter have ended.
func (s *Syncs) serve(listener int) {
	var answering sync.WaitGroup
	for awaitCall(listener) {
		var call notification
		// This and the answer fail only if the caller has been interrupted or killed meanwhile.
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno != 0 {
			continue
		}
		delay, failure := s.next()
		answer := response{id: call.id, errno: -int32(failure)}
		if failure == 0 {
			answer.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		}
		answering.Go(func() {
			time.Sleep(delay)
			for errno := unix.EINTR; errno == unix.EINTR; {
				_, _, errno = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer)))
			}
		})
	}
	answering.Wait()
	_ = unix.Close(listener) // Nobody is left to call.
}

func awaitCall(listener int) bool {
	for {
		watched := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, err := unix.Poll(watched, -1)
		// The kernel reports a signal that meets it at its lock as POLLERR.
		if interrupted := errors.Is(err, unix.EINTR) || watched[0].Revents == unix.POLLERR; !interrupted {
			return watched[0].Revents&unix.POLLIN != 0
		}
	}
}
