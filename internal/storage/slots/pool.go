// Package slots bounds the open segments of one disk, and with them descriptors and mappings.
//
// A segment takes a Slot before it is opened, and gives it back once it is really closed. Only the thread that owns a
// segment can close it, so each thread is a Holder, which the Pool asks to close some when slots run short.
//
// Whoever waits for a slot must hold none that it could not give up meanwhile. The two exceptions are bounded so that
// together they leave a quarter of the pool: see Loans and capacity.Disk.Merged.
package slots

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"millrace/internal/sys/lending"
)

const (
	// A full pool keeps a share of its slots on their way to new users, so that closing overlaps with opening.
	headroomShare, mostHeadroom = 8, 128
	// retryDelay is how soon the holders are asked again, if all that they have is in use.
	retryDelay = 2 * time.Millisecond
)

// Purpose is what a slot is wanted for. Each has a queue, and the queues take turns. A Fetch opens one segment after
// another, and would otherwise wait for each behind all the partitions of a Produce.
type Purpose int

// The purposes.
const (
	ToAppend Purpose = iota
	ToRead
	purposeCount
)

// Pool is the slots of one disk. It is safe for concurrent use, and never waits for the disk.
type Pool struct {
	limit, headroom, witnessLimit int

	full      atomic.Bool
	witnesses atomic.Int64

	mu       sync.Mutex
	holders  []*Holder
	loans    *lending.Pool // made with the first holder
	counts   [stateCount]int
	asked    int // closings that holders have yet to begin
	queues   [purposeCount][]waiter
	turn     Purpose
	retryDue bool

	evictions, earlySyncs atomic.Int64
}

type waiter struct {
	holder  *Holder
	granted func(*Slot)
	slot    *Slot // once it is granted
}

// NewPool returns one for so many open segments, and so many closed ones that keep a witness.
func NewPool(segments, witnesses int) *Pool {
	p := &Pool{limit: segments, headroom: min(segments/headroomShare, mostHeadroom), witnessLimit: witnesses}
	p.counts[free] = segments
	return p
}

// Full reports whether opening a segment means closing another.
func (p *Pool) Full() bool { return p.full.Load() }

func (p *Pool) waiting() int { return len(p.queues[ToAppend]) + len(p.queues[ToRead]) }

// take is for a caller that holds mu, and has seen that a slot is free.
func (p *Pool) take(h *Holder) *Slot {
	s := &Slot{holder: h, state: free}
	s.enter(opening)
	return s
}

// balance hands free slots to those who wait, and asks for as many closings as are missing. The caller holds mu.
func (p *Pool) balance() {
	for p.counts[free] > 0 && p.waiting() > 0 {
		p.grantNext()
	}
	p.full.Store(p.counts[free] <= p.headroom)
	wanted := max(p.headroom, min(p.waiting(), 1))
	coming := p.counts[free] + p.counts[opening] + p.counts[closing] + p.asked
	for missing := min(wanted-coming, p.counts[open]); missing > 0; missing-- {
		h := p.chooseHolder()
		h.owed++
		p.asked++
		h.summon()
	}
}

func (p *Pool) grantNext() {
	p.turn = (p.turn + 1) % purposeCount
	if queue := p.queues[p.turn]; len(queue) > 0 {
		next := queue[0]
		queue[0], p.queues[p.turn] = waiter{}, queue[1:]
		next.slot = p.take(next.holder)
		next.holder.granted = append(next.holder.granted, next)
		next.holder.summon()
	}
}

// chooseHolder gives each open segment the same chance. So the slots drift to the threads that open most.
func (p *Pool) chooseHolder() *Holder {
	place := rand.IntN(p.counts[open])
	for _, h := range p.holders {
		if place -= h.open; place < 0 {
			return h
		}
	}
	panic("the holders have fewer slots than the pool counts")
}

// retryLater is for when a holder could not close what it was asked to. The caller holds mu.
func (p *Pool) retryLater() {
	if p.retryDue || p.waiting() == 0 {
		return
	}
	p.retryDue = true
	time.AfterFunc(retryDelay, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.retryDue = false
		p.balance()
	})
}

// HasRoomForWitness reports whether TakeWitness is likely to succeed.
func (p *Pool) HasRoomForWitness() bool { return p.witnesses.Load() < int64(p.witnessLimit) }

// TakeWitness allows a closed segment one mapping. If it reports false, the segment has to be synced first.
func (p *Pool) TakeWitness() bool {
	if p.witnesses.Add(1) <= int64(p.witnessLimit) {
		return true
	}
	p.witnesses.Add(-1)
	p.earlySyncs.Add(1)
	return false
}

// ReleaseWitness undoes TakeWitness.
func (p *Pool) ReleaseWitness() { p.witnesses.Add(-1) }

// Stats are a pool's figures. The counts are since it was made.
type Stats struct {
	Open, Limit             int
	Witnesses, WitnessLimit int
	Lent, Waiting           int
	Evictions               int64
	EarlySyncs              int64 // for want of a witness
	Copies                  int64 // for want of a loan
}

// Stats returns the pool's figures.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := Stats{
		Open: p.limit - p.counts[free], Waiting: p.waiting(), Limit: p.limit, Witnesses: int(p.witnesses.Load()), WitnessLimit: p.witnessLimit,
		Evictions: p.evictions.Load(), EarlySyncs: p.earlySyncs.Load(),
	}
	for _, h := range p.holders {
		stats.Waiting += len(h.granted)
		stats.Lent += int(h.Loans.lent.Load())
		stats.Copies += h.Loans.refused.Load()
	}
	return stats
}
