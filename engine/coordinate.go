package engine

import (
	"context"
	"math"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/segment"
)

// LeaderLog is a partition while this broker leads it under one epoch, as a coordinator uses it.
// Its methods are for any goroutine but a handler's.
type LeaderLog struct {
	Partition   *Partition
	LeaderEpoch int32
}

// Scan lends visit every batch, committed or not, and returns the offset that follows them.
func (l LeaderLog) Scan(ctx context.Context, visit func(batch.Batch) error) (end int64, err error) {
	p := l.Partition
	for {
		var view *segment.View
		code := p.consult(l.LeaderEpoch, func(owned *ownedPartition, done func(error)) {
			end = max(end, owned.log.Start())
			owned.files().ViewFrom(end, math.MinInt64, func(found *segment.View, err error) {
				view = found
				done(err)
			})
		})
		if code != errcode.None {
			return 0, errcode.Errorf(code, "the log cannot be read: %v", code)
		}
		if view == nil {
			return end, nil
		}
		err := view.Replay(end, math.MaxInt64, func(b []byte) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return visit(b)
		})
		end = view.NextOffset()
		view.Release()
		if err != nil {
			return 0, err
		}
	}
}

// Store appends a batch, however small the ISR, and returns when it has. Unless it refuses, committed is
// called once on the handler's thread, when the batch is committed or never will be. An empty batch
// stores nothing, and waits for those before it.
func (l LeaderLog) Store(b batch.Batch, info producers.BatchInfo, committed func(errcode.Code)) errcode.Code {
	info.Unsequenced = true
	request := &Append{AcksAll: true, TimeoutMs: math.MaxInt64, leaderLog: &l, Parts: []AppendPart{{Partition: l.Partition, Batch: b, Info: info}}}
	stored, part := make(chan struct{}), &request.Parts[0]
	var refusal errcode.Code
	request.Stored = func() {
		refusal = part.Code
		close(stored)
	}
	request.Done = func() {
		if refusal == errcode.None {
			committed(part.Code)
		}
	}
	h := l.Partition.handler
	h.Post(func() { h.onThread().Append(request) })
	h.wait(stored)
	return refusal
}

// Submit runs a request for a goroutine that is no handler, and returns when it is done.
func (e *Engine) Submit(request *Append) {
	h, done := e.handlers[0], make(chan struct{})
	for i := range request.Parts {
		if p := request.Parts[i].Partition; p != nil {
			h = p.handler
		}
	}
	request.Stored, request.Done = func() {}, func() { close(done) }
	h.Post(func() { h.onThread().Append(request) })
	<-done
}

// Producers returns the state of those who write to the partition.
func (p *Partition) Producers() (states []producers.State, code errcode.Code) {
	p.await(func(owned *ownedPartition, done func()) {
		code = owned.unavailable()
		if code == errcode.None {
			states = owned.files().Producers()
		}
		done()
	})
	return states, code
}
