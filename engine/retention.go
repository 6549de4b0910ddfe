package engine

import (
	"context"
	"time"

	"millrace/internal/kafka/errcode"
	"millrace/segment"
)

// lowWatermarkPoll is how often a deletion of records looks whether the replicas have followed.
const lowWatermarkPoll = 5 * time.Millisecond

func (e *Engine) retainAtTimes(ctx context.Context, d *disk) {
	for pause(ctx, e.options.RetentionInterval) {
		for _, p := range e.partitionsOn(d) {
			if ctx.Err() != nil {
				return
			}
			p.await(func(owned *ownedPartition, done func()) { owned.asStorage().sweep(done) })
		}
	}
}

// pause reports false if the context has ended.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

func (p storage) sweep(done func()) {
	if p.unavailable() != errcode.None {
		done()
		return
	}
	p.files().Retention.Sweep(func() {
		p.noteStart()
		done()
	})
}

// noteStart passes on a rise of the log's start.
func (p *ownedPartition) noteStart() {
	if start := p.log.Start(); start != p.published.startOffset.Load() {
		p.published.startOffset.Store(start)
		p.updateInventory()
		p.wakeWatchers()
		p.asFollower().announceChange()
	}
	p.checkOffsets()
}

func (p storage) purgeDeleted() {
	if p.unavailable() != errcode.None {
		return
	}
	delayMs, more := p.log.RemoveDeleted()
	if more {
		p.startTimer(&p.purgeTimer, delayMs)
	}
}

// DeleteBefore deletes the records below an offset, where -1 stands for the high watermark. It returns
// that offset.
func (p *Partition) DeleteBefore(offset int64) (int64, errcode.Code) {
	found, code := p.ask(-1, func(owned *ownedPartition) (segment.Found, errcode.Code) {
		if offset == -1 {
			offset = owned.replica.HighWatermark()
		}
		switch {
		case !owned.spec.Config.Deletes && owned.spec.Config.Compacts:
			return noRecord(), errcode.PolicyViolation
		case offset < 0 || offset > owned.replica.HighWatermark():
			return noRecord(), errcode.OffsetOutOfRange
		}
		owned.log.RaiseStart(offset)
		owned.noteStart()
		return segment.Found{Offset: offset}, errcode.None
	})
	return found.Offset, code
}

// AwaitStart waits until no running replica would begin below an offset, even after a restart.
// It returns the lowest start among them.
func (p *Partition) AwaitStart(ctx context.Context, offset int64) (int64, errcode.Code) {
	for {
		found, code := p.ask(-1, func(owned *ownedPartition) (segment.Found, errcode.Code) {
			return segment.Found{Offset: owned.replica.LowWatermark(owned.log.SavedStart())}, errcode.None
		})
		if code != errcode.None || found.Offset >= offset {
			return found.Offset, code
		}
		if !pause(ctx, lowWatermarkPoll) {
			return found.Offset, errcode.RequestTimedOut
		}
	}
}
