package netpoll

import "slices"

// frameOverheadBytes is charged on top of a frame's size, so that empty frames are not free.
const frameOverheadBytes = 256

// budget bounds the memory that one loop's peers can tie up.
//
// Small frames have an account of their own and are charged only once they have arrived whole.
// So senders that stall within large frames cannot hold up the small requests of others.
type budget struct {
	small, large account

	// backlogBytes were read, but are not yet part of a frame. Above backlogLimit the loop turns
	// thrifty: it reads only what each connection can use, instead of all that has arrived.
	backlogBytes, backlogLimit int64
	thrifty                    bool
}

func newBudget(bytes int64) budget {
	return budget{small: account{limit: bytes / 8}, large: account{limit: bytes / 4 * 3}, backlogLimit: bytes / 8}
}

func (b *budget) accountFor(frameBytes int) *account {
	if frameBytes <= smallFrameBytes {
		return &b.small
	}
	return &b.large
}

// short reports whether reads must be sparing. Unlike thrifty, it turns true within a turn.
func (b *budget) short() bool {
	return b.backlogBytes > b.backlogLimit || b.thrifty && b.backlogBytes > b.backlogLimit/2
}

// updateThrift reports whether thrifty changed.
func (b *budget) updateThrift() bool {
	was := b.thrifty
	b.thrifty = b.short()
	return b.thrifty != was
}

// account grants whole frames, first come first served.
type account struct {
	limit, used int64
	waiting     []*Conn
}

func (a *account) contended() bool { return len(a.waiting) > 0 }

func (a *account) take(frameBytes int) bool {
	charge := int64(frameBytes + frameOverheadBytes)
	if a.used > 0 && a.used+charge > a.limit {
		return false
	}
	a.used += charge
	return true
}

// request grants the connection's next frame now, or queues the connection for it.
func (a *account) request(c *Conn) {
	if !a.contended() && a.take(c.in.frameBytes) {
		c.in.grant = grantHeld
		return
	}
	c.in.grant = grantAwaited
	a.waiting = append(a.waiting, c)
}

func (a *account) withdraw(c *Conn) {
	a.waiting = slices.DeleteFunc(a.waiting, func(other *Conn) bool { return other == c })
	a.admit()
}

func (a *account) refund(frameBytes int) {
	a.used -= int64(frameBytes + frameOverheadBytes)
	a.admit()
}

func (a *account) admit() {
	for a.contended() && a.take(a.waiting[0].in.frameBytes) {
		c := a.waiting[0]
		a.waiting = slices.Delete(a.waiting, 0, 1) // keeps the capacity, so queueing does not allocate
		c.in.grant = grantHeld
		c.markReady()
	}
}
