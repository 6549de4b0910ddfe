package netpoll

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/socket"
)

type connState uint8

const (
	stateOpen      connState = iota
	stateDraining            // closes once its output is sent
	stateLingering           // closes once its output has arrived
	stateClosing             // the next Wait closes the descriptor
	stateClosed
)

// Conn is one TCP connection. Its methods do nothing once it is closed.
type Conn struct {
	loop       *Loop
	budget     *budget
	session    Session
	fd         int
	place      int // in its loop's connTable
	generation uint32
	peer       netip.AddrPort
	lastActive time.Time

	restriction   restriction
	countedOutput int
	lastDrained   time.Time // when its output last began to wait, or some of it left

	state       connState
	closeReason error
	isChanged   bool // on the loop's changed list
	isReady     bool // on the loop's ready list
	move        move

	in  input
	out output
	tls *encryption // nil for plaintext

	uring       uringState
	epollEvents uint32
}

// reader is a connection's way in: it takes the socket's bytes, and gives the session frames.
type reader struct{ *Conn }

// writer is a connection's way out: it gives the socket what Write and WriteFile have queued.
type writer struct{ *Conn }

func (c *Conn) asReader() reader { return reader{c} }
func (c *Conn) asWriter() writer { return writer{c} }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.peer }

// restriction is for a peer that has yet to say who it is. The zero value is none.
type restriction struct {
	maxFrameBytes int
	deadline      time.Time
}

// Restrict lowers the limit on frames, and closes the connection unless Unrestrict follows in time.
func (c *Conn) Restrict(maxFrameBytes int, timeout time.Duration) {
	c.checkOwner()
	c.restriction = restriction{maxFrameBytes, c.loop.now.Add(timeout)}
}

// Unrestrict undoes Restrict.
func (c *Conn) Unrestrict() {
	c.checkOwner()
	c.restriction = restriction{}
}

// Pause holds back the frames that have not begun: all of them, when called from Session.Frame.
// After a few kilobytes more, the socket is no longer read.
func (c *Conn) Pause() {
	c.checkOwner()
	c.in.paused = true
}

// Resume undoes Pause. Frames flow again from the next Dispatch.
func (c *Conn) Resume() {
	c.checkOwner()
	c.in.paused = false
	c.asReader().revisitInput()
}

// Shutdown delivers no more frames, and closes the connection once its output is sent.
func (c *Conn) Shutdown() {
	c.checkOwner()
	if c.state == stateOpen {
		c.state = stateDraining
		c.markChanged()
	}
}

// Abort closes the connection and drops its unsent output.
func (c *Conn) Abort() {
	c.checkOwner()
	c.close(nil)
}

func (c *Conn) close(reason error) {
	if c.state < stateClosing {
		c.state, c.closeReason = stateClosing, reason
		c.markChanged()
	}
}

func (c *Conn) markChanged() {
	if !c.isChanged {
		c.isChanged = true
		c.loop.changed.conns = append(c.loop.changed.conns, c)
	}
}

func (c *Conn) markReady() {
	if !c.isReady {
		c.isReady = true
		c.loop.ready.conns = append(c.loop.ready.conns, c)
	}
}

// sync is the only place that names the descriptor to the kernel's queue, and the only one that
// closes it. So no queued operation can meet a descriptor that was closed and reused.
func (c *Conn) sync() {
	if c.state < stateClosing {
		c.asWriter().flush()
	}
	if c.state == stateDraining || c.state == stateLingering {
		c.windDown()
	}
	switch c.state {
	case stateOpen, stateDraining, stateLingering:
		if c.isMoving() {
			c.prepareToLeave()
		} else {
			c.loop.driver.watch(c)
		}
	case stateClosing:
		c.state = stateClosed
		c.loop.driver.forget(c)
		c.loop.conns.remove(c)
		if c.dialled() {
			_ = unix.Close(c.fd)
		} else {
			c.loop.sockets.close(c.fd)
		}
		c.asReader().dropInput()
		c.asWriter().dropOutput()
		c.markReady()
	case stateClosed:
	}
	c.asWriter().recountOutput()
}

// windDown moves a connection that was shut down toward its close. Input that meets a closed socket
// resets it, which would destroy the replies that the kernel still holds. So those are waited for.
func (c *Conn) windDown() {
	c.asReader().dropInput()
	switch {
	case c.out.pendingBytes() > 0:
	case c.in.peerDone || socket.Delivered(c.fd):
		c.state = stateClosing
	case c.state == stateDraining:
		c.state = stateLingering
		_ = unix.Shutdown(c.fd, unix.SHUT_WR)
	}
}

// serve gives the session what is waiting for it.
func (c *Conn) serve() {
	switch session := c.session; {
	case c.isMoving() && c.canLeave():
		c.leave()
	case c.state != stateClosed:
		c.asReader().drainBacklog()
	case session != nil:
		c.session = nil
		session.Closed(c.closeReason)
	}
}
