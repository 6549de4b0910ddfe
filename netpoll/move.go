package netpoll

import "millrace/internal/sys/tally"

// Traveller is a session that can change loops along with its connection. Both calls come from Loop.Dispatch or Loop.Close.
type Traveller interface {
	// Left is the last call on the old loop's thread. From then on that thread must not touch the connection.
	Left()
	// Arrived is the first call on the thread of the loop with that number. It is the old loop if the other has closed.
	Arrived(loop int)
}

// move is where a connection is about to go.
type move struct {
	to        *Loop
	traveller Traveller
}

// MoveTo hands an accepted connection to another loop of its group, with all its unread input and unsent output.
// It reports false if a frame has begun to arrive, which never holds within Session.Frame or after a Pause from there.
//
// No frame is delivered until the connection has arrived, which takes a few turns and never waits for the peer.
// If the connection is shut down or closed before it has left, it stays.
func (c *Conn) MoveTo(loop int, traveller Traveller) bool {
	c.checkOwner()
	if c.state != stateOpen || c.in.grant != grantNone || c.dialled() {
		return false
	}
	c.move = move{c.loop.group.loops[loop], traveller}
	c.markChanged()
	return true
}

func (c *Conn) isMoving() bool { return c.move.to != nil && c.state == stateOpen }

// prepareToLeave takes the place of driver.watch. Whatever still completes marks the connection as changed, and so comes back here.
func (c *Conn) prepareToLeave() {
	c.loop.driver.forget(c)
	c.markReady()
}

// canLeave reports whether nothing refers to the connection any more: no list of its loop, no other thread, and not the kernel.
func (c *Conn) canLeave() bool {
	listed := c.isChanged || c.isReady
	sending := c.out.offeredBytes > 0 || c.out.prefetching
	watched := c.uring.receive != receiveNone || c.uring.awaitingWritable || c.epollEvents != 0
	return !listed && !sending && !watched
}

func (c *Conn) leave() {
	from, to, traveller := c.loop, c.move.to, c.move.traveller
	from.conns.remove(c)
	from.budget.backlog.Add(-int64(c.in.backlog.Len()))
	from.output.Add(-int64(c.countedOutput))
	c.move = move{}
	traveller.Left()
	tally.Count(tally.Move)
	posted := to.post(func() { c.arrive(to, traveller) })
	if !posted {
		c.arrive(from, traveller)
	}
}

func (c *Conn) arrive(l *Loop, traveller Traveller) {
	c.loop, c.budget = l, &l.budget
	l.conns.add(c)
	l.budget.backlog.Add(int64(c.in.backlog.Len()))
	l.output.Add(int64(c.countedOutput))
	traveller.Arrived(l.number)
	c.markChanged()
	c.markReady()
}
