package netpoll

import (
	"time"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/socket"
)

const dialTimeout = 5 * time.Second

// Dial resolves and connects to a host:port address on another goroutine. Dispatch then calls either
// open or failed; after Close, neither is called. A buffer size of zero or less leaves the kernel's own.
//
// The connection carries replies that were asked for, so the budget, MaxFrameBytes and IdleTimeout do
// not apply to it: its frames never wait for memory that accepted connections hold.
func (l *Loop) Dial(address string, receiveBufferBytes int, open func(*Conn) Session, failed func(error)) {
	go func() {
		fd, err := socket.Dial(l.lifetime, address, dialTimeout, receiveBufferBytes)
		abandon := func() {
			if err == nil {
				_ = unix.Close(fd)
			}
		}
		if !l.post(func() {
			switch {
			case l.mailbox.closed:
				abandon()
			case err != nil:
				failed(err)
			default:
				l.adopt(fd, &l.unmetered, open)
			}
		}) {
			abandon()
		}
	}()
}

func (c *Conn) dialled() bool { return c.budget == &c.loop.unmetered }
