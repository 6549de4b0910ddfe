package scrub

import (
	"context"
	"sync"
	"time"

	"millrace/engine"
	"millrace/internal/sys/nudge"
)

// suspect is a segment that may be damaged.
type suspect struct {
	partition *engine.Partition
	base      int64
	// metByReader says that the damage is in what the page cache shows. Otherwise it is on the disk.
	metByReader bool
	// withAborts says that its .txnindex is in doubt, on the evidence of earlier segments.
	withAborts bool
}

// queue holds the suspects of one folder, for one goroutine to take.
type queue struct {
	added chan struct{}

	mu      sync.Mutex
	entries map[suspect]*entry
}

// entry stays for a while after its repair, so that readers who go on reporting cannot have a segment read without a pause.
type entry struct {
	wanted    bool
	notBefore time.Time
	failures  int
}

func newQueue() queue { return queue{added: make(chan struct{}, 1), entries: make(map[suspect]*entry)} }

func (q *queue) add(s suspect) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.entries[s] == nil {
		q.entries[s] = &entry{}
	}
	q.entries[s].wanted = true
	nudge.Send(q.added)
}

// take waits for a suspect whose time has come. finish must follow.
func (q *queue) take(ctx context.Context) (suspect, error) {
	for ctx.Err() == nil {
		s, delay, exists := q.next()
		var due <-chan time.Time
		switch {
		case exists && delay <= 0:
			return s, nil
		case exists:
			due = time.After(delay)
		}
		select {
		case <-q.added:
		case <-due:
		case <-ctx.Done():
		}
	}
	return suspect{}, ctx.Err()
}

// next returns the suspect that is due first, and takes it if it is due now.
func (q *queue) next() (first suspect, delay time.Duration, exists bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for s, e := range q.entries {
		remaining := max(time.Until(e.notBefore), 0)
		awaitedAndAsSoon := remaining == delay && s.metByReader
		switch {
		case !e.wanted && remaining == 0:
			delete(q.entries, s)
		case e.wanted && (!exists || remaining < delay || awaitedAndAsSoon):
			first, delay, exists = s, remaining, true
		}
	}
	if exists && delay == 0 {
		q.entries[first].wanted = false
	}
	return first, delay, exists
}

const (
	shortestRest, longestRest = 250 * time.Millisecond, 8 * time.Second
	// restPerWork bounds the share of the time that goes to reading one segment again and again.
	restPerWork = 4
)

// finish has a repair that failed tried again, ever more seldom. reading is how long its disk was busy with it.
func (q *queue) finish(s suspect, reading time.Duration, failed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.entries[s]
	e.notBefore = time.Now().Add(max(min(shortestRest<<min(e.failures, 10), longestRest), restPerWork*reading))
	e.failures++
	e.wanted = e.wanted || failed
	if !failed {
		e.failures = 0
	}
}
