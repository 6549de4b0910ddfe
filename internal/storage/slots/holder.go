package slots

import (
	"sync/atomic"

	"millrace/internal/sys/lending"
)

// Holder is one thread's access to a pool. Its methods are for that thread, unless they say otherwise.
type Holder struct {
	pool *Pool
	wake func()
	due  atomic.Bool

	// The pool's mu guards these.
	open    int
	owed    int // closings
	granted []waiter

	Loans Loans
}

// NewHolder returns one of so many holders. Any goroutine may call wake, which must have the thread call Serve soon, and must not wait.
func (p *Pool) NewHolder(holders int, wake func()) *Holder {
	h := &Holder{pool: p, wake: wake}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.loans == nil {
		p.loans = lending.NewPool(int64(p.limit/lentShare), holders)
	}
	h.Loans.holder, h.Loans.share = h, p.loans.NewShare(h.summon)
	p.holders = append(p.holders, h)
	return h
}

// Pool returns the holder's pool. Any goroutine may call it.
func (h *Holder) Pool() *Pool { return h.pool }

func (h *Holder) summon() {
	if wasDue := h.due.Swap(true); !wasDue {
		h.wake()
	}
}

// Acquire calls granted with a slot, at once or from a later Serve.
func (h *Holder) Acquire(purpose Purpose, granted func(*Slot)) {
	p := h.pool
	var slot *Slot
	p.mu.Lock()
	if p.counts[free] > 0 { // Then nobody waits.
		slot = p.take(h)
	} else {
		p.queues[purpose] = append(p.queues[purpose], waiter{holder: h, granted: granted})
	}
	p.balance()
	p.mu.Unlock()
	if slot != nil {
		granted(slot)
	}
}

// Spare returns a slot if no segment has to close for it, or else nil. Any goroutine may call it.
func (h *Holder) Spare() *Slot {
	p := h.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counts[free] <= p.headroom {
		return nil
	}
	defer p.balance()
	return p.take(h)
}

// Due reports whether Serve has anything to do.
func (h *Holder) Due() bool { return h.due.Load() }

// Serve passes on the slots that have been granted, and calls evict for each closing that the pool has asked for.
// That calls Slot.Closing for some segment, or reports false if all are in use.
func (h *Holder) Serve(evict func() bool) {
	p := h.pool
	p.mu.Lock()
	granted, owed := h.granted, h.owed
	h.granted, h.owed = nil, 0
	h.due.Store(false)
	p.mu.Unlock()

	h.Loans.repay()
	for _, w := range granted {
		w.granted(w.slot)
	}
	evicted := 0
	for evicted < owed && evict() {
		evicted++
	}
	p.evictions.Add(int64(evicted))

	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked -= owed
	if evicted < owed {
		p.retryLater()
	} else {
		p.balance() // Meanwhile the closings counted twice.
	}
}

// Slot is the right to one open segment. Any goroutine may use it.
type Slot struct {
	holder *Holder
	state  state // guarded by the pool's mu
}

type state int

const (
	free state = iota
	opening
	open
	closing
	stateCount
)

// Opened says that the segment is in use, and that its thread can be asked to close it. It also takes back Closing.
func (s *Slot) Opened() { s.change(open) }

// Closing says that Release will follow soon, whatever clients do.
func (s *Slot) Closing() { s.change(closing) }

// Release gives the slot back. It does nothing the second time.
func (s *Slot) Release() { s.change(free) }

func (s *Slot) change(next state) {
	p := s.holder.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.state != free {
		s.enter(next)
		p.balance()
	}
}

func (s *Slot) enter(next state) {
	h := s.holder
	if s.state == open {
		h.open--
	}
	if next == open {
		h.open++
	}
	h.pool.counts[s.state]--
	h.pool.counts[next]++
	s.state = next
}
