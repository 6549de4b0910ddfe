package coordinator

import (
	"cmp"
	"context"
	"sync"
	"time"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
)

// loadWait is how long a request waits for a machine to load, which spares most clients a retry.
const loadWait = 500 * time.Millisecond

// Ask gives a request to the machine that holds a key, and waits for its reply.
//
// handle runs as an event of the shard, perhaps after Ask has given up: so it must own what it reads,
// and pass on its results through reply alone. The machine calls reply at once or
// in a later event, and after the writes that the reply depends on. Only the first call counts.
//
// Unless the code is None there is no reply, and the request may or may not have taken effect. It is
// then NOT_COORDINATOR, COORDINATOR_LOAD_IN_PROGRESS or COORDINATOR_NOT_AVAILABLE.
func Ask[M Machine, R any](ctx context.Context, s *Service[M], key string, handle func(machine M, reply func(R))) (R, errcode.Code) {
	return ask(ctx, s, s.shardFor(key), handle)
}

// Call is Ask for a request that is answered at once.
func Call[M Machine, R any](ctx context.Context, s *Service[M], key string, handle func(M) R) (R, errcode.Code) {
	return Ask(ctx, s, key, func(machine M, reply func(R)) { reply(handle(machine)) })
}

// CallAll is Call for every machine in turn. It stops at the first that fails.
func CallAll[M Machine, R any](ctx context.Context, s *Service[M], handle func(M) R) (replies []R, code errcode.Code) {
	for _, shard := range s.shards() {
		reply, code := ask(ctx, s, shard, func(machine M, reply func(R)) { reply(handle(machine)) })
		switch code {
		case errcode.None:
			replies = append(replies, reply)
		case errcode.NotCoordinator: // it has just become another broker's
		default:
			return nil, code
		}
	}
	return replies, errcode.None
}

// CallAvailable is CallAll that asks all machines at once, and leaves out those that fail.
func CallAvailable[M Machine, R any](ctx context.Context, s *Service[M], handle func(M) R) (replies []R) {
	var asking sync.WaitGroup
	var mu sync.Mutex
	for _, shard := range s.shards() {
		asking.Go(func() {
			reply, code := ask(ctx, s, shard, func(machine M, reply func(R)) { reply(handle(machine)) })
			if code == errcode.None {
				mu.Lock()
				defer mu.Unlock()
				replies = append(replies, reply)
			}
		})
	}
	asking.Wait()
	return replies
}

// Mark writes a transaction's marker to a partition, shows it to the machine and waits until it is committed.
func (s *Service[M]) Mark(ctx context.Context, index int32, marker batch.Marker, epochPerTransaction bool) errcode.Code {
	shard := s.shardAt(index)
	refusal, code := ask(ctx, s, shard, func(_ M, reply func(errcode.Code)) {
		if shard.Writable() {
			reply(shard.writeMarker(marker, epochPerTransaction))
		} else {
			reply(errcode.CoordinatorNotAvailable)
		}
	})
	return cmp.Or(code, refusal)
}

// Guard returns the partition that holds a key, and where its log ends now.
func (s *Service[M]) Guard(ctx context.Context, key string) (int32, Guard, errcode.Code) {
	shard := s.shardFor(key)
	if code := shard.awaitLoad(ctx); code != errcode.None {
		return 0, Guard{}, code
	}
	end := make(chan int64, 1)
	shard.Post(func() { end <- shard.next })
	select {
	case offset := <-end:
		return shard.Index(), Guard{LeaderEpoch: shard.Epoch(), Offset: offset}, errcode.None
	case <-shard.ctx.Done():
		return 0, Guard{}, errcode.NotCoordinator
	}
}

func (s *Shard) awaitLoad(ctx context.Context) errcode.Code {
	if s == nil {
		return errcode.NotCoordinator
	}
	if s.isLoaded() {
		return errcode.None
	}
	select {
	case <-s.loaded:
		return errcode.None
	case <-s.ctx.Done():
		return errcode.NotCoordinator
	case <-ctx.Done():
	case <-time.After(loadWait):
	}
	return errcode.CoordinatorLoadInProgress
}

func ask[M Machine, R any](ctx context.Context, s *Service[M], shard *Shard, handle func(M, func(R))) (reply R, code errcode.Code) {
	ended := make(chan struct{})
	request := &Request[M, R]{Handle: handle, Then: func(r R, c errcode.Code) {
		reply, code = r, c
		close(ended)
	}}
	request.startOn(ctx, shard, s.options.CommitTimeout)
	<-ended
	return reply, code
}
