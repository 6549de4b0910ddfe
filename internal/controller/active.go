package controller

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"millrace/internal/controller/quorum"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/liveness"
	"millrace/internal/state/metadata"
)

const (
	maxTickInterval = 100 * time.Millisecond
	probeTimeout    = 500 * time.Millisecond
	// slowWrite is the pace from which an empty entry would delay the next command by more than it saves.
	slowWrite = 50 * time.Millisecond
	// decisionPatience is how long the answer to a heartbeat waits for the commit that it calls for. The next heartbeat must not be late.
	decisionPatience = 500 * time.Millisecond
	// electionsPerCommand spreads a rebalance over several images.
	electionsPerCommand = 1000
)

// activeController is the leader once it has applied all earlier entries. It makes the decisions that nobody asks for,
// such as fencing a silent broker. Each time that a node comes to lead, it has a new one.
type activeController struct {
	leader    *leader
	options   *Options
	metadata  *MetadataCache
	start     time.Time
	committed chan struct{} // signalled after each command
	arrivals  *brokerArrivals

	retiring sync.Mutex // fences unfit brokers one at a time, so that the last one sees that it is the last

	mu      sync.Mutex
	tracker *liveness.Tracker
}

func newActiveController(l *leader) *activeController {
	a := &activeController{
		leader: l, options: l.options, metadata: l.metadata, start: time.Now(), committed: make(chan struct{}, 1),
		arrivals: newBrokerArrivals(l.metadata.Image()), tracker: liveness.New(l.options.SessionTimeout.Milliseconds()),
	}
	a.tracker.TakeOver(l.metadata.Image(), a.nowMs())
	return a
}

// run does the periodic work until ctx ends.
func (a *activeController) run(ctx context.Context) {
	tick := min(maxTickInterval, a.options.SessionTimeout/8)
	var running sync.WaitGroup
	running.Go(func() { a.every(ctx, tick, a.endSessions) })
	running.Go(func() { a.every(ctx, tick, a.probeSilent) })
	running.Go(func() { a.every(ctx, reviewInterval, a.reviewNodes) })
	running.Go(func() { a.every(ctx, reviewInterval, a.settleAccess) })
	if a.options.RebalanceInterval > 0 {
		running.Go(func() { a.every(ctx, a.options.RebalanceInterval, a.rebalance) })
	}
	a.spreadCommits(ctx)
	running.Wait()
}

func (a *activeController) nowMs() int64 { return time.Since(a.start).Milliseconds() }

// every acts at the multiples of an interval, so that jobs that are due together wake an idle process only once.
func (a *activeController) every(ctx context.Context, interval time.Duration, act func(context.Context)) {
	for a.leader.pause(ctx, interval-time.Since(a.start)%interval) {
		act(ctx)
	}
}

// spreadCommits follows each command with an empty entry. Raft tells followers of a commit only
// with its next message, and they should not wait for a timer to learn of a new partition leader.
func (a *activeController) spreadCommits(ctx context.Context) {
	for {
		select {
		case <-a.committed:
			if !a.leader.member.Alone() && a.leader.member.WriteTime() < slowWrite {
				_ = a.leader.member.Barrier(ctx) // The timer makes up for a failure.
			}
		case <-ctx.Done():
			return
		}
	}
}

// decide commits a command of the active controller. It is never forwarded: a successor may know better.
func (a *activeController) decide(ctx context.Context, command metadata.Command) error {
	if a.leader.active.Load() != a {
		return quorum.ErrNotLeader
	}
	_, err := a.leader.commit(ctx, metadata.EncodeCommand(command))
	return err
}

func (a *activeController) fence(ctx context.Context, command metadata.Command, reason string) {
	fence, isFence := command.(metadata.FenceBroker)
	if !isFence {
		return
	}
	if err := a.decide(ctx, command); err == nil {
		a.options.Logger.Warn("fenced a broker", "broker", fence.ID, "reason", reason)
	}
}

func (a *activeController) endSessions(ctx context.Context) {
	a.mu.Lock()
	commands := a.tracker.Tick(a.metadata.Image(), a.nowMs())
	a.mu.Unlock()
	for _, command := range commands {
		a.fence(ctx, command, "no heartbeat within broker.session.timeout.ms")
	}
}

// probeSilent tells a dead broker from a paused one, whose kernel still accepts connections.
func (a *activeController) probeSilent(ctx context.Context) {
	a.mu.Lock()
	silent := a.tracker.Silent(a.metadata.Image(), a.nowMs(), (a.options.HeartbeatInterval * 3 / 2).Milliseconds())
	a.mu.Unlock()
	var probes sync.WaitGroup
	for _, broker := range silent {
		probes.Go(func() {
			if !a.refuses(ctx, broker) {
				return
			}
			a.mu.Lock()
			command := a.tracker.Refused(a.metadata.Image(), broker.ID, broker.Epoch)
			a.mu.Unlock()
			a.fence(ctx, command, "its port refuses connections")
		})
	}
	probes.Wait()
}

func (a *activeController) refuses(ctx context.Context, broker metadata.Broker) bool {
	if len(broker.Endpoints) == 0 {
		return false
	}
	i := slices.IndexFunc(broker.Endpoints, func(e metadata.Endpoint) bool { return e.Listener == a.options.InterBrokerListener })
	endpoint := broker.Endpoints[max(i, 0)]
	dialer := net.Dialer{Timeout: probeTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(endpoint.Host, strconv.Itoa(int(endpoint.Port))))
	if err == nil {
		_ = conn.Close() // Nothing was sent.
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

func (a *activeController) rebalance(ctx context.Context) {
	for {
		command := a.metadata.Image().PlanPreferredElections(electionsPerCommand)
		if command == nil {
			return
		}
		if err := a.decide(ctx, command); err != nil {
			return
		}
		if !quorum.Sleep(ctx, maxTickInterval) {
			return
		}
	}
}

func (a *activeController) heartbeat(ctx context.Context, beat liveness.Heartbeat) (liveness.Verdict, error) {
	if beat.Unfit != "" {
		a.retiring.Lock()
		defer a.retiring.Unlock()
	}
	a.mu.Lock()
	verdict, command := a.tracker.Heartbeat(a.metadata.Image(), beat, a.nowMs())
	a.mu.Unlock()
	if command == nil {
		return verdict, nil
	}
	if a.leader.member.Fault() != nil {
		return liveness.Verdict{}, nil // Each heartbeat would add the same command to those that wait for the disk.
	}
	_, entersService := command.(metadata.UnfenceBroker)
	if entersService && a.leader.member.Alone() {
		a.reviewNodes(ctx) // A node that is the whole cluster has no timers.
	}
	ctx, cancel := context.WithTimeout(ctx, decisionPatience)
	defer cancel()
	if _, leavesService := command.(metadata.FenceBroker); leavesService && !beat.Stopping {
		a.fence(ctx, command, cmp.Or(beat.Unfit, "it has stopped applying the metadata")) // The next heartbeat makes up for a failure.
		return verdict, nil
	}
	err := a.decide(ctx, command)
	if errcode.Of(err) == errcode.RequestTimedOut {
		return liveness.Verdict{}, nil // The commit goes on.
	}
	return verdict, err
}
