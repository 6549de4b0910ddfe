package health

import "sync/atomic"

// Operations knows for how many ticks the oldest of some operations has been under way, without a clock or a list.
// They are counted in two groups, and new ones go to the other group only once that is empty. The zero value is ready.
type Operations struct {
	current atomic.Uint32
	pending [2]atomic.Int32
	age     int // the watcher's
}

// Ticket stands for an operation that is under way.
type Ticket struct{ group *atomic.Int32 }

// Begin may be called from any goroutine, and so may End. A nil Operations counts nothing.
func (o *Operations) Begin() Ticket {
	if o == nil {
		return Ticket{}
	}
	group := &o.pending[o.current.Load()]
	group.Add(1)
	return Ticket{group}
}

// End must be called once.
func (t Ticket) End() {
	if t.group != nil {
		t.group.Add(-1)
	}
}

// tick returns a number of ticks that some operation has lasted at least.
func (o *Operations) tick() int {
	older := 1 - o.current.Load()
	if o.pending[older].Load() > 0 {
		o.age++
	} else {
		o.age = 0
		o.current.Store(older)
	}
	return o.age
}
