package coordinator

import (
	"context"
	"sync"
	"time"

	"millrace/internal/kafka/errcode"
)

// Request is Ask for a thread that must not wait.
type Request[M Machine, R any] struct {
	// Handle is that of Ask.
	Handle func(machine M, reply func(R))
	// IsBrief, unless it is nil, lets Handle run on any thread. See Shard.PostBrief.
	IsBrief func(M) bool
	// Then gets what Ask would return. It is called once, on any thread and perhaps before Start returns, and must not wait.
	Then func(R, errcode.Code)

	replied bool // belongs to the shard's holder

	mu    sync.Mutex
	ended bool
	stops []func() bool // of all that could still end it
}

// Start gives the request to the machine that holds a key. It may be called once.
func (r *Request[M, R]) Start(ctx context.Context, s *Service[M], key string) {
	r.startOn(ctx, s.shardFor(key), s.options.CommitTimeout)
}

func (r *Request[M, R]) startOn(ctx context.Context, shard *Shard, commitTimeout time.Duration) {
	switch {
	case shard == nil:
		r.fail(errcode.NotCoordinator)
	case shard.isLoaded():
		r.post(ctx, shard, commitTimeout)
	default:
		go func() {
			if code := shard.awaitLoad(ctx); code != errcode.None {
				r.fail(code)
				return
			}
			r.post(ctx, shard, commitTimeout)
		}()
	}
}

func (r *Request[M, R]) post(ctx context.Context, shard *Shard, commitTimeout time.Duration) {
	machine := shard.machine.(M)
	var isBrief func() bool
	if r.IsBrief != nil {
		isBrief = func() bool { return r.IsBrief(machine) }
	}
	shard.PostBrief(isBrief, func() {
		r.Handle(machine, func(reply R) { r.replyAfter(shard.latest, reply, commitTimeout) })
	})
	if r.hasEnded() {
		return
	}
	r.stopAtEnd(context.AfterFunc(shard.ctx, func() { r.fail(errcode.NotCoordinator) }))
	r.stopAtEnd(context.AfterFunc(ctx, func() { r.fail(errcode.CoordinatorNotAvailable) }))
}

// replyAfter holds a reply back until the writes that it may depend on are committed.
func (r *Request[M, R]) replyAfter(writes *commit, reply R, timeout time.Duration) {
	if r.replied {
		return
	}
	r.replied = true
	stop := writes.notify(func() { r.end(reply, errcode.None) })
	if stop == nil {
		r.end(reply, errcode.None)
		return
	}
	r.stopAtEnd(stop)
	r.stopAtEnd(time.AfterFunc(timeout, func() { r.fail(errcode.CoordinatorNotAvailable) }).Stop)
}

func (r *Request[M, R]) hasEnded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended
}

func (r *Request[M, R]) stopAtEnd(stop func() bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		stop()
	} else {
		r.stops = append(r.stops, stop)
	}
}

func (r *Request[M, R]) fail(code errcode.Code) {
	var none R
	r.end(none, code)
}

// end counts only the first time.
func (r *Request[M, R]) end(reply R, code errcode.Code) {
	r.mu.Lock()
	isFirst := !r.ended
	r.ended = true
	r.mu.Unlock()
	if !isFirst {
		return
	}
	for _, stop := range r.stops {
		stop()
	}
	r.Then(reply, code)
}
