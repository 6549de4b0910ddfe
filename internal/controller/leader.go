package controller

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"millrace/internal/controller/quorum"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/liveness"
	"millrace/internal/state/metadata"
	"millrace/internal/sys/nudge"
	"millrace/internal/transport/peer"
)

// leader answers the calls that only the quorum's leader can. Every member has one, which is called only while the member leads.
type leader struct {
	options  *Options
	metadata *MetadataCache
	member   *quorum.Member
	self     func() peer.Identity
	pause    func(context.Context, time.Duration) bool // paces the active controller's timers; see Session.pause
	end      func(cause error)                         // stops the controller

	active        atomic.Pointer[activeController] // nil unless this is the active controller
	announcements announcements
	proposals     sync.RWMutex // read-locked for each proposal, and locked while the level is raised
}

// followLeadership runs an active controller whenever this member leads, until alive ends.
func (l *leader) followLeadership(alive context.Context) {
	for leads := false; alive.Err() == nil; {
		ctx, cancel := context.WithCancel(alive)
		var running sync.WaitGroup
		if leads {
			running.Go(func() { l.lead(ctx) })
		}
		select {
		case leads = <-l.member.Leadership():
		case <-alive.Done():
		}
		cancel()
		running.Wait()
	}
}

func (l *leader) lead(ctx context.Context) {
	// A handover that is tried and fails refuses entries for a while.
	for l.member.Barrier(ctx) != nil {
		if !quorum.Sleep(ctx, maxRetryDelay) {
			return
		}
	}
	active := newActiveController(l)
	l.active.Store(active)
	defer l.active.Store(nil)
	active.run(ctx)
}

// serve has the controller port answer the calls of other nodes.
func (l *leader) serve() {
	for _, call := range []interface{ serve(*leader) }{
		proposeCall, readBarrierCall, heartbeatCall, pullCall, joinCall, describeQuorumCall, addVoterCall, removeVoterCall, raiseLevelCall,
		awaitedBrokersCall,
	} {
		call.serve(l)
	}
}

func (l *leader) answerProposal(ctx context.Context, _ peer.Identity, command []byte) (committed, error) {
	// Once in the log, an entry that cannot be read would stop every node.
	if _, err := metadata.DecodeCommand(command); err != nil {
		return committed{}, errcode.Errorf(errcode.InvalidRequest, "the active controller cannot read the change: %v", err)
	}
	l.proposals.RLock()
	defer l.proposals.RUnlock()
	result, err := l.commit(ctx, command)
	if err != nil {
		return committed{}, err
	}
	return committed{result.image.Index(), metadata.EncodeOutcome(result.Outcome), &result}, nil
}

func (l *leader) commit(ctx context.Context, command []byte) (applied, error) {
	response, err := l.member.Commit(ctx, command)
	if err != nil {
		return applied{}, err
	}
	result := response.(applied)
	if errors.Is(result.err, quorum.ErrNotLeader) {
		return applied{}, result.err
	}
	if result.err != nil {
		return applied{}, errcode.Errorf(errcode.KafkaStorageError, "%v", l.options.unreadable(result.err))
	}
	if active := l.active.Load(); active != nil {
		active.arrivals.note(result.image)
		nudge.Send(active.committed)
	}
	return result, nil
}

func (l *leader) answerReadBarrier(ctx context.Context, from peer.Identity, _ struct{}) (uint64, error) {
	// Every node starts with a barrier, and a broker-only one makes no Join that could refuse it.
	if err := l.member.CheckID(from); err != nil {
		return 0, err
	}
	confirm := l.member.VerifyLeader
	if l.active.Load() == nil {
		confirm = l.member.Barrier // A new leader may not have applied all that its predecessor committed.
	}
	if err := confirm(ctx); err != nil {
		return 0, err
	}
	if l.metadata.Image().Index() == 0 {
		l.startAtHighestLevel(ctx)
	}
	image := l.metadata.Image()
	return image.Index(), checkLevel(image, from)
}

func (l *leader) answerHeartbeat(ctx context.Context, _ peer.Identity, beat liveness.Heartbeat) (liveness.Verdict, error) {
	active := l.active.Load()
	if active == nil {
		return liveness.Verdict{}, quorum.ErrNotLeader
	}
	return active.heartbeat(ctx, beat)
}
