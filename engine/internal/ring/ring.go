// Package ring is a bounded, lock-free queue from many threads to one.
package ring

import (
	"sync/atomic"

	"millrace/internal/sys/tally"
)

const cacheLineBytes = 64

// Ring keeps each sender's values in order.
//
// A slot's sequence says whose move it is. For the position p that maps to the slot, p means that a
// sender may claim it, and p+1 that the receiver may empty it.
type Ring[T any] struct {
	slots []slot[T]
	mask  uint64
	_     [cacheLineBytes]byte
	tail  atomic.Uint64
	_     [cacheLineBytes]byte
	head  uint64 // the receiver's alone
	_     [cacheLineBytes]byte
}

type slot[T any] struct {
	sequence atomic.Uint64
	value    T
}

// New returns a ring whose capacity is a power of two, at least 2.
func New[T any](capacity int) *Ring[T] {
	if capacity < 2 || capacity&(capacity-1) != 0 {
		panic("ring: the capacity must be a power of two")
	}
	r := &Ring[T]{slots: make([]slot[T], capacity), mask: uint64(capacity - 1)}
	for i := range r.slots {
		r.slots[i].sequence.Store(uint64(i))
	}
	return r
}

// Push adds a value, or reports false if the ring is full. Any thread may call it.
func (r *Ring[T]) Push(value T) bool {
	for {
		position := r.tail.Load()
		s := &r.slots[position&r.mask]
		sequence := s.sequence.Load()
		if sequence < position {
			return false
		}
		if sequence > position { // another sender has been quicker
			continue
		}
		claimed := r.tail.CompareAndSwap(position, position+1)
		if claimed {
			tally.Wrote(&r.tail)
			tally.Wrote(s)
			s.value = value
			s.sequence.Store(position + 1)
			return true
		}
	}
}

// Len returns about how many values wait. Any thread may call it. It counts them, so that Pop need publish nothing.
func (r *Ring[T]) Len() (count int) {
	for end := r.tail.Load(); end > 0 && count < len(r.slots) && r.slots[(end-1)&r.mask].sequence.Load() <= end; end-- {
		count++
	}
	return count
}

// Ready reports whether Pop would return a value. Only the receiver may call it.
func (r *Ring[T]) Ready() bool { return r.slots[r.head&r.mask].sequence.Load() == r.head+1 }

// Pop takes the oldest value, if there is one. Only the receiver may call it.
func (r *Ring[T]) Pop() (value T, ok bool) {
	if !r.Ready() {
		return value, false
	}
	s := &r.slots[r.head&r.mask]
	tally.Wrote(s)
	value, s.value = s.value, value
	s.sequence.Store(r.head + r.mask + 1)
	r.head++
	return value, true
}
