// Package bufpool recycles the byte buffers of one thread. Nothing in it is safe for concurrent use.
package bufpool

import (
	"math/bits"

	"millrace/internal/sys/lending"
)

const (
	smallestShift = 8
	largestShift  = 24 // holds a reply of 10 MiB, which a follower that is catching up gets each time
	// Four sizes per doubling waste at most a fifth of a buffer.
	stepShift  = 2
	classCount = (largestShift-smallestShift)<<stepShift + 1

	// MaxIdleBytes is the most that a pool keeps.
	MaxIdleBytes = 64 << 20
)

// Pool keeps idle buffers by size. The zero value is ready.
type Pool struct {
	classes   [classCount]class
	idleBytes int
	share     *lending.Share // or nil
}

// Limit has a new pool keep no more than it can get of a budget.
func (p *Pool) Limit(share *lending.Share) { p.share = share }

// Repay is that of the pool's share. It must follow Limit.
func (p *Pool) Repay() { p.share.Repay() }

func (p *Pool) forget(bytes int) {
	p.idleBytes -= bytes
	if p.share != nil {
		p.share.Add(-int64(bytes))
	}
}

type class struct {
	idle   [][]byte
	unused int // how many of them nobody has needed since the last Trim
}

// classOf returns the class that holds size bytes and the capacity of its buffers.
func classOf(size int) (index, capacity int) {
	if size <= 1<<smallestShift {
		return 0, 1 << smallestShift
	}
	doubling := bits.Len(uint(size-1)) - 1
	steps := (size-1)>>(doubling-stepShift) + 1
	return (doubling-smallestShift-1)<<stepShift + steps, steps << (doubling - stepShift)
}

// Idle returns an empty buffer with room for size bytes, or nil if that would take an allocation.
func (p *Pool) Idle(size int) []byte {
	index, capacity := classOf(size)
	if index >= classCount || len(p.classes[index].idle) == 0 {
		return nil
	}
	c := &p.classes[index]
	last := len(c.idle) - 1
	buffer := c.idle[last]
	c.idle[last] = nil
	c.idle = c.idle[:last]
	c.unused = min(c.unused, last)
	p.forget(capacity)
	return buffer
}

// Get returns an empty buffer with room for size bytes.
func (p *Pool) Get(size int) []byte {
	if buffer := p.Idle(size); buffer != nil {
		return buffer
	}
	_, capacity := classOf(size)
	return make([]byte, 0, capacity)
}

// Put takes back a buffer that Get or Idle returned. A nil buffer is ignored.
func (p *Pool) Put(buffer []byte) {
	index, capacity := classOf(cap(buffer))
	if buffer == nil || index >= classCount || p.idleBytes+capacity > MaxIdleBytes {
		return
	}
	if p.share != nil && !p.share.Take(int64(capacity)) {
		return
	}
	p.classes[index].idle = append(p.classes[index].idle, buffer[:0])
	p.idleBytes += capacity
}

// Trim leaves to the collector the buffers that were not needed since the previous call.
func (p *Pool) Trim() {
	for i := range p.classes {
		c := &p.classes[i]
		keep := len(c.idle) - c.unused
		for _, buffer := range c.idle[keep:] {
			p.forget(cap(buffer))
		}
		clear(c.idle[keep:])
		c.idle, c.unused = c.idle[:keep], keep
	}
}
