package netpoll

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"

	"millrace/internal/sys/lending"
	"millrace/netpoll/internal/bufpool"
)

const (
	// frameOverheadBytes is charged on top of a frame's size, so that empty frames are not free.
	frameOverheadBytes = 256
	// lingeringShare, as a divisor, is the part of an account that frames may keep for long.
	lingeringShare = 16
)

func charge(frameBytes int) int64 { return int64(frameBytes + frameOverheadBytes) }

// pools are the memory of a whole group. Each loop has a share of each, and borrows what the others do not use.
type pools struct {
	small, large, reserve, backlog *lending.Pool // see budget
	output, idleBuffers            *lending.Pool

	accountBytesPerLoop int64 // of small, reserve or backlog

	stalls atomic.Uint32 // how often a loop has found senders that stall
}

func newPools(budgetBytes, outputBytes int64, loops int) *pools {
	eighth := budgetBytes / 8
	outputBytes = cmp.Or(outputBytes, math.MaxInt64)
	return &pools{
		small: lending.NewPool(eighth, loops), large: lending.NewPool(5*eighth, loops),
		reserve: lending.NewPool(eighth, loops), backlog: lending.NewPool(eighth, loops),
		output:              lending.NewPool(outputBytes, loops),
		idleBuffers:         lending.NewPool(min(outputBytes, int64(loops)*bufpool.MaxIdleBytes), loops),
		accountBytesPerLoop: eighth / int64(loops),
	}
}

// budget bounds the memory that one loop's peers can tie up.
//
// Small frames have an account of their own and are charged only once they have arrived whole.
// So senders that stall within large frames cannot hold up the small requests of others. Nor can they
// hold up a peer that has sent a large frame whole before: it may use the reserve without queueing.
type budget struct {
	small, large, reserve account

	// backlog is the bytes that were read, but are not yet part of a frame. When they are too many the loop
	// becomes thrifty: it reads only what each connection can use, instead of all that has arrived.
	backlog *lending.Share
	thrifty bool
}

// newBudget returns that of a loop, which other loops wake when they need memory or have freed some.
func (p *pools) newBudget(wake func()) budget {
	lingering := p.accountBytesPerLoop / lingeringShare
	return budget{
		small:   account{Share: p.small.NewShare(wake), maxLingering: lingering},
		large:   account{Share: p.large.NewShare(wake), maxLingering: 5 * lingering, stalls: &p.stalls},
		reserve: account{Share: p.reserve.NewShare(wake)},
		backlog: p.backlog.NewShare(wake),
	}
}

// request grants the connection's next frame now, or queues the connection for it.
func (b *budget) request(c *Conn) {
	in := &c.in
	usual := &b.large
	if in.frameBytes <= smallFrameBytes {
		usual = &b.small
	}
	if !usual.contended() && usual.Take(charge(in.frameBytes)) {
		in.account, in.grant = usual, grantHeld
		return
	}
	mayUseReserve := usual == &b.large && in.proven
	if mayUseReserve && b.reserve.Take(charge(in.frameBytes)) {
		in.account, in.grant = &b.reserve, grantHeld
		return
	}
	in.account, in.grant, in.queuedAt = usual, grantAwaited, c.loop.now
	usual.waiting = append(usual.waiting, c)
	usual.admit()
}

// balance takes what other loops have freed for this one, and repays what they need. It comes before each sleep.
func (b *budget) balance() {
	b.large.heedStalls()
	for _, a := range [...]*account{&b.small, &b.large, &b.reserve} {
		a.admit()
		a.Repay()
	}
}

// short reports whether reads must be sparing. Unlike thrifty, it becomes true within a turn.
func (b *budget) short() bool {
	if b.thrifty {
		return b.backlog.IsTight()
	}
	return b.backlog.Excess() > 0
}

// updateThrift reports whether thrifty changed.
func (b *budget) updateThrift() bool {
	was := b.thrifty
	b.thrifty = b.short()
	return b.thrifty != was
}

// account grants whole frames. Within a loop the first to come is served first, and the loops take turns.
type account struct {
	*lending.Share
	waiting []*Conn
	// lingering is the part of Used that frames keep by Frame.Linger. It fits the share's own, so no other loop waits for it.
	lingering, maxLingering int64
	lent                    int64 // the part of Used that delivered frames hold; counted only under the tag "invariants"

	stalls     *atomic.Uint32 // the pools', for the account of large frames
	stallsSeen uint32
}

func (a *account) contended() bool { return len(a.waiting) > 0 }

// favourNewest is for when a sender has been found to stall. More of its kind may be waiting, and
// each would take a grace period to find out. It holds for every loop, as they all wait for the same memory.
func (a *account) favourNewest() {
	a.stalls.Add(1)
	a.heedStalls()
}

func (a *account) heedStalls() {
	stalls := a.stalls.Load()
	if stalls == a.stallsSeen {
		return
	}
	a.stallsSeen = stalls
	slices.SortStableFunc(a.waiting, func(x, y *Conn) int { return y.in.queuedAt.Compare(x.in.queuedAt) })
}

func (a *account) withdraw(c *Conn) {
	a.waiting = slices.DeleteFunc(a.waiting, func(other *Conn) bool { return other == c })
	if !a.contended() {
		a.StopWaiting()
	}
	a.admit()
}

func (a *account) refund(frameBytes int) {
	a.Add(-charge(frameBytes))
	a.admit()
}

// admit lets an idle account take a frame of any size, or one above the limit could never arrive.
func (a *account) admit() {
	for a.contended() {
		c, idle := a.waiting[0], a.Used() <= a.lingering
		if !a.TakeInTurn(charge(c.in.frameBytes), idle) {
			return
		}
		a.waiting = slices.Delete(a.waiting, 0, 1) // keeps the capacity, so queueing does not allocate
		c.in.grant = grantHeld
		c.markReady()
	}
}
