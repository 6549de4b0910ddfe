package coordinator

import (
	"container/list"
	"sync"
)

// commit is the outcome of a batch, and so of all before it. If the batch is not committed, the shard ends.
// It is safe for concurrent use.
type commit struct {
	mu      sync.Mutex
	isDone  bool
	waiters list.List // of func(); once isDone is set, only finish uses it
}

// notify has finish call a function, unless stop comes first. If the commit is done already, it does nothing and returns nil.
func (c *commit) notify(committed func()) (stop func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isDone {
		return nil
	}
	place := c.waiters.PushBack(committed)
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.isDone {
			c.waiters.Remove(place)
		}
		return !c.isDone
	}
}

func (c *commit) finish() {
	c.mu.Lock()
	c.isDone = true
	c.mu.Unlock()
	for c.waiters.Len() > 0 {
		c.waiters.Remove(c.waiters.Front()).(func())()
	}
}

// WhenCommitted runs a brief function as an event, at once or later, when all that has been written so far is committed.
func (s *Shard) WhenCommitted(run func()) {
	stop := s.latest.notify(func() { s.PostBrief(alwaysBrief, run) })
	if stop == nil {
		run()
	}
}
