package controller

import (
	"context"
	"errors"
	"time"

	"millrace/internal/controller/quorum"
	"millrace/internal/kafka/errcode"
	"millrace/internal/transport/peer"
)

const (
	firstRetryDelay = 5 * time.Millisecond
	maxRetryDelay   = 100 * time.Millisecond
	// outageNotice is how long a call goes without a leader before that is logged.
	outageNotice    = 3 * time.Second
	defaultMaxCalls = 64
)

// leaderCall is something that only the quorum's leader can do.
type leaderCall[Request, Result any] struct {
	method peer.Method
	// patience bounds one try, after which the leader is looked for again.
	patience time.Duration
	answer   func(l *leader, ctx context.Context, from peer.Identity, request Request) (Result, error)
}

func (call leaderCall[Request, Result]) serve(l *leader) {
	peer.Handle(l.member.Server, call.method, func(ctx context.Context, from peer.Identity, request Request) (result Result, err error) {
		if !l.member.Leads() {
			return result, quorum.ErrNotLeader
		}
		l.announcements.note(from)
		return call.answer(l, ctx, from, request)
	})
}

// run makes the call on whichever node leads, until that answers or ctx ends. An error is an *errcode.Error.
func (call leaderCall[Request, Result]) run(ctx context.Context, q *QuorumClient, request Request) (result Result, err error) {
	start := time.Now()
	for delay := firstRetryDelay; ctx.Err() == nil; delay = min(2*delay, maxRetryDelay) {
		if q.life.alive.Err() != nil {
			return result, errcode.Errorf(errcode.NotController, "%v", context.Cause(q.life.alive))
		}
		if q.leadsHere() {
			result, err = call.answer(q.local, ctx, q.finder.Client.Self(), request)
		} else {
			result, err = call.forward(ctx, q, request)
		}
		if !needsAnotherTry(err) {
			return result, err
		}
		if time.Since(start) > outageNotice && q.reportsOutages.Load() {
			q.outageLog.Warn("the metadata quorum is not available; partitions keep their present leaders", "reason", q.finder.Obstacle())
		}
		quorum.Sleep(ctx, delay)
	}
	return result, quorum.TimedOut(ctx)
}

func needsAnotherTry(err error) bool {
	refusal, answered := errors.AsType[*errcode.Error](err)
	return err != nil && (!answered || refusal.Code == errcode.NotController)
}

func (call leaderCall[Request, Result]) forward(ctx context.Context, q *QuorumClient, request Request) (result Result, err error) {
	if call.method == peer.Propose || call.method == peer.ReadBarrier {
		select {
		case q.turns <- struct{}{}:
			defer func() { <-q.turns }()
		case <-ctx.Done():
			return result, ctx.Err()
		}
	}
	try, cancel := context.WithTimeout(ctx, call.patience)
	defer cancel()
	defer context.AfterFunc(q.life.alive, cancel)()
	route, err := q.finder.Leader(try)
	if err != nil {
		q.life.endIfForeign(err)
		return result, quorum.ErrNotLeader
	}
	defer context.AfterFunc(route.Valid, cancel)()
	result, err = peer.Call[Result](try, q.finder.Client, route.Address, call.method, request)
	if needsAnotherTry(err) && ctx.Err() == nil {
		route.Abandon()
	}
	return result, err
}
