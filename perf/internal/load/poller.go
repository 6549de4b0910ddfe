package load

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// What a poller can watch a socket for.
const (
	everyChange = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET
	whileUnread = unix.EPOLLIN
)

// poller is an epoll set that calls a function for each ready socket.
type poller struct {
	epoll    int
	events   []unix.EpollEvent
	handlers []func(events uint32) error
	adopted  []socket
}

func newPoller() (*poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &poller{epoll: epoll}, os.NewSyscallError("epoll_create1", err)
}

// adopt watches a socket, and closes it with the poller, even after a failure.
func (p *poller) adopt(s socket, interest uint32, handle func(events uint32) error) error {
	p.adopted = append(p.adopted, s)
	return p.watch(int(s), interest, handle)
}

func (p *poller) watch(fd int, interest uint32, handle func(events uint32) error) error {
	event := unix.EpollEvent{Events: interest, Fd: int32(len(p.handlers))}
	p.handlers, p.events = append(p.handlers, handle), append(p.events, event)
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, fd, &event))
}

// turn waits at most for the timeout, serves the sockets that are ready, and returns how many.
func (p *poller) turn(timeout time.Duration) (int, error) {
	if timeout%time.Millisecond != 0 { // too fine for epoll_wait
		watched, limit := [...]unix.PollFd{{Fd: int32(p.epoll), Events: unix.POLLIN}}, unix.NsecToTimespec(int64(timeout))
		if _, err := unix.Ppoll(watched[:], &limit, nil); err != nil && !errors.Is(err, unix.EINTR) {
			return 0, os.NewSyscallError("ppoll", err)
		}
		timeout = 0
	}
	ready, err := unix.EpollWait(p.epoll, p.events, int(timeout.Milliseconds()))
	if errors.Is(err, unix.EINTR) {
		return p.turn(0)
	}
	if err != nil {
		return 0, os.NewSyscallError("epoll_wait", err)
	}
	for _, event := range p.events[:ready] {
		if err := p.handlers[event.Fd](event.Events); err != nil {
			return 0, err
		}
	}
	return ready, nil
}

func (p *poller) close() {
	for _, s := range p.adopted {
		s.close()
	}
	_ = unix.Close(p.epoll)
}
