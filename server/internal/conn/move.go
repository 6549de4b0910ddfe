package conn

import (
	"millrace/engine"
	"millrace/internal/sys/invariants"
	"millrace/server/internal/placement"
)

// This file moves a connection to the thread that package placement chooses. It goes when it has no request in flight
// and no pause to sit out, so that nothing on the old thread refers to it. Its login and its meters are its own, and go along.

// Owners gathers the handlers of a request's partitions. The zero value has none.
type Owners struct {
	first   *engine.Handler
	several bool
}

// Add takes one partition's.
func (o *Owners) Add(owner *engine.Handler) {
	if o.first == nil {
		o.first = owner
	}
	o.several = o.several || owner != o.first
}

// MayMove reports whether NoteOwners is of any use.
func (c *Conn) MayMove() bool { return c.thread.placement.HasPeers() && c.destination == nil }

// NoteOwners says whose partitions a request in flight writes to or has read from. It is only for when MayMove holds.
func (c *Conn) NoteOwners(owners Owners) {
	if owners.first == nil || c.ending {
		return
	}
	t, owner := c.thread, owners.first.Number()
	if owners.several {
		owner = placement.Several
	}
	if chosen := t.server.threads[t.placement.Note(&c.trail, owner, t.pinned.SteadyMs())]; chosen != t {
		c.destination = chosen
	}
}

func (c *Conn) isQuiet() bool {
	return c.inFlight == 0 && !c.hasPostponed && !c.congested && !c.isOverQuota()
}

// moveWhenQuiet is for a connection with a destination.
func (c *Conn) moveWhenQuiet() {
	if c.ending || c.isLeaving || !c.isQuiet() {
		return
	}
	c.isLeaving = c.Socket.MoveTo(c.destination.pinned.Handler().Number(), (*traveller)(c))
	if !c.isLeaving {
		c.destination = nil
		c.thread.placement.Settle(&c.trail)
	}
}

// drainsForMove reports whether the connection must take no more requests, or its Produce requests might overlap for ever.
// Behind any other request it goes on as usual, as the next may be needed to end that one's wait.
func (c *Conn) drainsForMove() bool { return c.destination != nil && c.blocker == nil }

// traveller is a Conn as a netpoll.Traveller.
type traveller Conn

func (moving *traveller) Left() {
	c := (*Conn)(moving)
	invariants.Check(c.isQuiet(), "a connection leaves a thread that still refers to it")
	delete(c.thread.conns, c)
}

func (moving *traveller) Arrived(number int) {
	c := (*Conn)(moving)
	t := c.thread.server.threads[number]
	c.thread, c.destination, c.isLeaving = t, nil, false
	t.conns[c] = struct{}{}
	t.placement.Settle(&c.trail)
	t.Counters.CountMove()
	c.session.Moved(t.pinned)
	if !c.loginHolds() { // EndRevokedLogins may have run on both threads meanwhile
		c.evict(errLoginRevoked)
	}
	c.Regulate()
}

// measureLoad tells the other threads how busy this one is.
func (t *Thread) measureLoad() {
	if nowMs := t.pinned.SteadyMs(); t.placement.MeasureIsDue(nowMs) {
		t.placement.Measure(t.pinned.Load().CPU, nowMs)
	}
}
