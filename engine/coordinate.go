package engine

import (
	"context"
	"math"

	"millrace/engine/internal/ring"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/internal/sys/tally"
	"millrace/segment"
)

// LeaderLog is a partition while this broker leads it under one epoch, as a coordinator uses it.
// Its methods are for any goroutine but a handler's, except Submit.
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
func (l LeaderLog) Store(b batch.Batch, info producers.BatchInfo, committed func(errcode.Code)) (refusal errcode.Code) {
	stored := make(chan struct{})
	request := l.newAppend(b, info, committed, func(code errcode.Code) {
		refusal = code
		close(stored)
	})
	h := l.Partition.handler
	h.Post(func() { h.onThread().Append(request) })
	h.wait(stored)
	return refusal
}

// Submit is Store for any thread, as it does not wait. It calls stored on the handler's thread, with what Store
// would return. Only then is the batch sure to come before another.
func (l LeaderLog) Submit(b batch.Batch, stored, committed func(errcode.Code)) {
	l.Partition.handler.startAppend(l.newAppend(b, producers.BatchInfo{}, committed, stored))
}

func (l LeaderLog) newAppend(b batch.Batch, info producers.BatchInfo, committed, stored func(errcode.Code)) *Append {
	info.Unsequenced = true
	request := &Append{AcksAll: true, TimeoutMs: math.MaxInt64, leaderLog: &l, Parts: []AppendPart{{Partition: l.Partition, Batch: b, Info: info}}}
	part := &request.Parts[0]
	var refusal errcode.Code
	request.Stored = func() {
		refusal = part.Code
		stored(refusal)
	}
	request.Done = func() {
		if refusal == errcode.None {
			committed(part.Code)
		}
	}
	return request
}

// StartAppend runs a request for any thread, and calls done on a handler's thread when it is done. It does not wait.
func (e *Engine) StartAppend(request *Append, done func()) {
	h := e.handlers[0]
	for i := range request.Parts {
		if p := request.Parts[i].Partition; p != nil {
			h = p.handler
		}
	}
	request.Stored, request.Done = func() {}, done
	h.startAppend(request)
}

// Submit runs a request for a goroutine that is no handler, and returns when it is done.
func (e *Engine) Submit(request *Append) {
	done := make(chan struct{})
	e.StartAppend(request, func() { close(done) })
	<-done
}

func (h *Handler) startAppend(request *Append) {
	h.send(h.requests, func() { h.onThread().Append(request) })
}

// Respond runs a function on the handler's thread, among the responses of a turn. Unlike Post it never waits, so
// any thread may call it. Two calls may take effect in either order.
func (h *Handler) Respond(run func()) { h.send(h.responses, run) }

// send leaves it to a goroutine to wait for room, if the ring is full.
func (h *Handler) send(r *ring.Ring[message], run func()) {
	tally.Count(tally.Post)
	fits := r.Push(posted(run))
	if fits {
		h.Wake()
	} else {
		go h.Post(run)
	}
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
