// Package lending divides a budget among threads, so that one busy thread can use nearly all of it.
//
// Each thread has a Share, and counts in that what it uses. A sixteenth of the budget belongs to the shares outright. They
// borrow the rest from their Pool, and keep it for as long as the pool has plenty. So a steady load writes to no memory
// that threads share. When the pool runs low, it wakes the borrowers, and they repay what they do not use.
//
// A budget is used in one of two ways. Take and TakeInTurn ask before they use. Add uses first, and Excess then says how
// much has to go.
package lending

import (
	"slices"
	"sync"
	"sync/atomic"

	"millrace/internal/sys/tally"
)

// stepsPerEvenPart is how many steps of borrowing make up a thread's even part of the budget.
const stepsPerEvenPart = 16

// supply says how much a pool has left, and so how much a borrower may keep that it does not use.
type supply = int32

const (
	plenty    supply = iota // all
	low                     // about a step
	exhausted               // nothing: some share waits, or the pool is overdrawn
)

// Pool is a budget. It is safe for concurrent use.
type Pool struct {
	total, evenPart, step, own int64

	supply atomic.Int32
	wanted atomic.Bool // the queue is not empty
	_      [64]byte    // every thread reads the fields above, which seldom change

	mu       sync.Mutex
	free     int64 // below zero while it is overdrawn
	borrowed int64 // by all shares, beyond their own
	shares   []*Share
	queue    []*Share // those that wait, in order
}

// NewPool returns a budget for so many threads. A lone thread owns all of it.
func NewPool(total int64, threads int) *Pool {
	p := &Pool{total: total, evenPart: total / int64(threads)}
	p.step = p.evenPart / stepsPerEvenPart
	p.own = p.step
	if threads == 1 {
		p.own = total
	}
	p.free = total - p.own*int64(threads)
	p.supply.Store(p.currentSupply())
	return p
}

// NewShare returns that of one of the pool's threads. Any goroutine may call wake, which must not wait. It must have the
// thread call Repay or Excess soon, and TakeInTurn again if that has failed.
func (p *Pool) NewShare(wake func()) *Share {
	s := &Share{pool: p, wake: wake, held: p.own, own: p.own}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shares = append(p.shares, s)
	return s
}

// IsLow reports whether borrowers have to repay what they do not use.
func (p *Pool) IsLow() bool { return p.supply.Load() != plenty }

func (p *Pool) lock() {
	p.mu.Lock()
	tally.Wrote(&p.mu)
}

// unlock ends a change that a share has made, and wakes the others that have to act on it.
func (p *Pool) unlock(changer *Share) {
	defer p.mu.Unlock()
	before, now := p.supply.Load(), p.currentSupply()
	if now != before {
		p.supply.Store(now)
	}
	if wanted := len(p.queue) > 0; wanted != p.wanted.Load() {
		p.wanted.Store(wanted)
	}
	if now > before {
		p.recall(changer)
	}
	if len(p.queue) == 0 {
		return
	}
	next, room := p.queue[0], p.roomToPass()
	for _, s := range p.queue {
		mayGoOn := s.canPass(s.missing, room)
		if s == next {
			mayGoOn = s.missing <= p.free || p.lendsOnlyTo(s)
		}
		if mayGoOn && !s.woken && s != changer {
			s.woken = true
			s.wake()
		}
	}
}

// roomToPass returns how much more may be lent ahead of the first in the queue. That one still fits once the shares that came
// before it have repaid, so those that pass cannot starve it. Without them, one slow borrower would hold up every thread.
func (p *Pool) roomToPass() int64 {
	next := p.queue[0]
	room := p.free + p.borrowed - (next.debt() + next.missing)
	for _, s := range p.shares {
		if s.hasPassed && s != next {
			room -= s.debt()
		}
	}
	return room
}

// currentSupply leaves a gap between low and plenty, so that recalls are rare.
func (p *Pool) currentSupply() supply {
	switch {
	case len(p.queue) > 0 || p.free < 0:
		return exhausted
	case p.free <= p.total/2:
		return low
	case p.free > p.total/4*3:
		return plenty
	}
	return min(p.supply.Load(), low)
}

func (p *Pool) recall(except *Share) {
	for _, s := range p.shares {
		if s != except && s.Borrows() {
			s.wake()
		}
	}
}

func (p *Pool) lendsOnlyTo(s *Share) bool { return p.borrowed == s.debt() }

// setHeld lends to a share, or takes back.
func (p *Pool) setHeld(s *Share, held int64) {
	p.free -= held - s.held
	p.borrowed += held - s.held
	s.held = held
}

func (p *Pool) dequeue(s *Share) {
	if s.queued {
		s.queued = false
		p.queue = slices.DeleteFunc(p.queue, func(other *Share) bool { return other == s })
	}
}
