package netpoll

import (
	"context"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/socket"
)

const dialTimeout = 5 * time.Second

// DialOptions configure a dialled connection.
type DialOptions struct {
	ReceiveBufferBytes int // zero or less leaves the kernel's own
	// Prepare, if not nil, may talk to the peer before the loop takes over, and must leave nothing
	// unanswered. It runs on the dialling goroutine, and returns the connection that it was given.
	Prepare func(ctx context.Context, conn net.Conn, address string) (net.Conn, error)
}

// Dial resolves and connects to a host:port address on another goroutine. Dispatch then calls either
// open or failed; after Close, neither is called.
//
// The connection carries replies that were asked for, so the budget, MaxFrameBytes and IdleTimeout do
// not apply to it: its frames never wait for memory that accepted connections hold.
func (l *Loop) Dial(address string, options DialOptions, open func(*Conn) Session, failed func(error)) {
	go func() {
		fd, err := dial(l.lifetime, address, options)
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

func dial(ctx context.Context, address string, options DialOptions) (fd int, err error) {
	conn, err := socket.Dial(ctx, address, dialTimeout, options.ReceiveBufferBytes)
	if err != nil {
		return -1, err
	}
	defer conn.Close() //nolint:errcheck // the duplicate keeps the socket open
	if options.Prepare != nil {
		if _, err := options.Prepare(ctx, conn, address); err != nil {
			return -1, err
		}
	}
	return socket.Duplicate(conn)
}

func (c *Conn) dialled() bool { return c.budget == &c.loop.unmetered }
