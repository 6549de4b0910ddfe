package netpoll

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/socket"
)

const (
	epollBatch = 256
	// notAConn stands for the place of a listener or of the wake-up.
	notAConn = -1
)

// epollDriver watches sockets level-triggered, so whatever a turn leaves unread comes up again.
type epollDriver struct {
	loop   *Loop
	fd     int
	events [epollBatch]unix.EpollEvent
	found  int
}

func newEpollDriver(loop *Loop) (driver, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	d := &epollDriver{loop: loop, fd: fd}
	if err := d.control(unix.EPOLL_CTL_ADD, loop.wakeFD, notAConn, unix.EPOLLIN|unix.EPOLLET); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return d, nil
}

// control has the kernel report a descriptor together with its connection's place, in the two halves of the event's data.
func (d *epollDriver) control(operation, fd, place int, events uint32) error {
	event := unix.EpollEvent{Events: events, Fd: int32(fd), Pad: int32(place)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(d.fd, operation, fd, &event))
}

func (d *epollDriver) startAccepting(a *acceptor) {
	a.resting = d.control(unix.EPOLL_CTL_ADD, a.fd, notAConn, unix.EPOLLIN) != nil
}

func (d *epollDriver) send(c *Conn, data []byte) {
	c.asWriter().sent(socket.Send(c.fd, data, false))
}

func (d *epollDriver) watch(c *Conn) {
	var events uint32
	if c.asReader().wantsInput() {
		events |= unix.EPOLLIN
	}
	if c.out.blocked {
		events |= unix.EPOLLOUT
	}
	d.setEvents(c, events)
}

func (d *epollDriver) forget(c *Conn) { d.setEvents(c, 0) }

func (d *epollDriver) setEvents(c *Conn, events uint32) {
	operation := unix.EPOLL_CTL_MOD
	switch {
	case events == c.epollEvents:
		return
	case events == 0: // an empty mask would still report a hang-up, on every turn
		operation = unix.EPOLL_CTL_DEL
	case c.epollEvents == 0:
		operation = unix.EPOLL_CTL_ADD
	}
	if err := d.control(operation, c.fd, c.place, events); err != nil {
		c.close(err)
		return
	}
	c.epollEvents = events
}

func (d *epollDriver) wait(timeout time.Duration, keepProc bool) {
	milliseconds := int((max(timeout, 0) + time.Millisecond - 1) / time.Millisecond)
	var errno unix.Errno
	d.found, errno = socket.Poll(d.fd, d.events[:], milliseconds, keepProc)
	if errno != 0 && errno != unix.EINTR {
		panic(os.NewSyscallError("epoll_pwait", errno))
	}
}

func (d *epollDriver) dispatch() (found bool) {
	const trouble = unix.EPOLLERR | unix.EPOLLHUP
	for _, event := range d.events[:d.found] {
		if event.Pad == notAConn {
			d.accept(int(event.Fd))
			continue
		}
		c := d.loop.conns.byPlace[event.Pad]
		if c == nil {
			continue
		}
		if event.Events&(unix.EPOLLIN|trouble) != 0 {
			c.asReader().receive()
		}
		if event.Events&(unix.EPOLLOUT|trouble) != 0 {
			c.asWriter().writable()
		}
	}
	found, d.found = d.found > 0, 0
	return found
}

// accept serves the listener with the given descriptor. It ignores the wake-up's.
func (d *epollDriver) accept(fd int) {
	for _, a := range d.loop.acceptors {
		if a.fd != fd {
			continue
		}
		a.acceptSome()
		if a.resting {
			_ = d.control(unix.EPOLL_CTL_DEL, fd, notAConn, 0)
		}
	}
}

func (d *epollDriver) close() { _ = unix.Close(d.fd) }
