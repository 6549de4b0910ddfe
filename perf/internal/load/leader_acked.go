package load

import (
	"context"
	"errors"
)

// LeaderAcked is Producers with acks=1.
type LeaderAcked struct{ Producers }

// Run waits afterwards for the high watermarks, which acks=1 lets fall behind the acknowledgements.
func (l LeaderAcked) Run(ctx context.Context, topic *Topic, window Window) (Sample, error) {
	loop, err := l.dial(ctx, topic, only)
	if err != nil {
		return Sample{}, err
	}
	defer loop.close()
	for _, p := range loop.producers {
		p.requests[0].SetAcks(1)
	}
	sample, err := loop.measure(ctx, window)
	if err != nil {
		return Sample{}, err
	}
	return sample, retry(ctx, patience, isBehind, topic.verify)
}

func isBehind(err error) bool {
	count, isWrongCount := errors.AsType[wrongCountError](err)
	return isWrongCount && count.held < count.acknowledged
}
