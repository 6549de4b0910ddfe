package load

import (
	"context"
	"errors"
	"time"

	"millrace/perf/internal/wire"
)

// Lone is one producer that waits for each acknowledgement before it sends again, so that no write shares a sync.
// A write's latency is the time from one acknowledgement to the next.
type Lone struct{ Batch wire.Batch }

// Run writes to the topic's first partition.
func (l Lone) Run(ctx context.Context, topic *Topic, window Window) (Sample, error) {
	loop, err := Producers{Batch: l.Batch, Connections: 1, Depth: 1}.dial(ctx, topic, only)
	if err != nil {
		return Sample{}, err
	}
	defer loop.close()
	latency := NewHistogram()
	var previous time.Time
	var recordErr error
	loop.producers[0].onOffset = func(request, _ int64) {
		now := time.Now()
		if request > 0 {
			recordErr = errors.Join(recordErr, latency.RecordValue(int64(now.Sub(previous))))
		}
		previous = now
	}
	sample, err := loop.measure(ctx, window)
	if err := errors.Join(err, recordErr); err != nil {
		return Sample{}, err
	}
	sample.Latency = latency
	return sample, topic.verify(ctx)
}
