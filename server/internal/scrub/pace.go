package scrub

import (
	"context"
	"sync"
	"time"
)

const (
	// leastReadBytes is what a read counts for at the least, so that many small files are no cheaper for a disk than they seem.
	leastReadBytes = 16 << 10
	// slack is how far reads may be ahead of the rate or behind it. It makes up for sleeps that end late.
	slack = 2 * time.Millisecond
)

// pacer holds the reads of several goroutines to one rate. Time that goes unused is not saved up.
type pacer struct {
	bytesPerSecond int64

	mu        sync.Mutex
	paidUntil time.Time
}

// wait returns when a read may begin.
func (p *pacer) wait(ctx context.Context, bytes int) error {
	cost := time.Duration(float64(max(bytes, leastReadBytes)) / float64(p.bytesPerSecond) * float64(time.Second))
	p.mu.Lock()
	now := time.Now()
	if earliest := now.Add(-slack); p.paidUntil.Before(earliest) {
		p.paidUntil = earliest
	}
	ahead := p.paidUntil.Sub(now)
	p.paidUntil = p.paidUntil.Add(cost)
	p.mu.Unlock()
	if ahead > slack {
		return pause(ctx, ahead)
	}
	return ctx.Err()
}
