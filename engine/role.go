package engine

import (
	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

// isrChecksPerLag is how often a leader looks for lagging followers within the time that they may lag.
const isrChecksPerLag = 4

// Role is a partition's place in the cluster, as the metadata has it.
type Role struct {
	Partition *Partition
	State     metadata.Partition
	Quorum    int          // the size of ISR that committing a record takes
	Config    config.Topic // the settings in force
	// Throttled holds followers outside the ISR to the rate that Assign is given.
	Throttled bool

	brokers replica.Brokers
}

// Assign gives partitions their roles, and returns when their handlers have taken them.
// Until its first role, a partition serves nobody. A rate of 0 is unlimited.
func (e *Engine) Assign(roles []Role, brokers replica.Brokers, throttledBytesPerSecond int64) {
	e.throttle.Set(throttledBytesPerSecond)
	byHandler := make([][]Role, len(e.handlers))
	for _, role := range roles {
		role.brokers = brokers
		number := role.Partition.handler.number
		byHandler[number] = append(byHandler[number], role)
	}
	taken := make([]chan struct{}, len(byHandler))
	for number, share := range byHandler {
		if len(share) == 0 {
			continue
		}
		taken[number] = make(chan struct{})
		e.handlers[number].Post(func() {
			defer close(taken[number])
			for _, role := range share {
				owned := role.Partition.onThread()
				owned.role = role
				owned.takeRole()
			}
		})
	}
	for number, h := range e.handlers {
		if taken[number] != nil {
			h.wait(taken[number])
		}
	}
}

func (p *ownedPartition) replicated() bool { return len(p.replica.State().Replicas) > 1 }

// takeRole waits out a cut: the role may be a leader's, whose epoch has to begin at the final end.
func (p *ownedPartition) takeRole() {
	if p.truncation.state != notTruncating || p.retired != errcode.None {
		return
	}
	usable, end := p.hasLog(), int64(0)
	if usable {
		end = p.log.End()
	}
	before := *p.replica.State()
	transition := p.replica.Update(p.role.State, p.role.Quorum, p.role.brokers, end, p.thread.clock.SteadyMs)
	if transition == replica.BecameLeader {
		p.asLeader().expectStrayBatches(&before)
	}
	p.wakeWatchers()
	p.markChanged()
	if p.loss.state != lossNone {
		p.asRecovery().recoverFromLoss()
	}
	if !usable {
		return
	}
	p.configure()
	switch transition {
	case replica.BecameLeader:
		p.log.BeginEpoch(p.role.State.LeaderEpoch)
	case replica.BecameFollower:
		p.log.DropEmptyEpoch()
	case replica.Unchanged:
	}
	if p.replicated() {
		p.published.watermarkToSave.Store(p.replica.HighWatermark())
	} else {
		p.published.watermarkToSave.Store(unsaved)
	}
	// Writes that wait are judged now, before another role can follow in the same turn.
	p.advance()
	p.asLeader().acknowledgeWaiting()
	p.asLeader().propose()
}

// configure applies a change of the topic's settings.
func (p *ownedPartition) configure() {
	if p.role.Config == p.spec.Config {
		return
	}
	p.spec.Config = p.role.Config
	p.published.compacts.Store(p.spec.Config.Compacts)
	p.log.Configure(p.spec.Config)
	p.followWriteCaching()
	p.thread.timers.Stop(&p.flushTimer)
	p.thread.timers.Stop(&p.purgeTimer)
	p.logGrew()
}

func (p leader) checkISR() {
	if p.unavailable() == errcode.None {
		for part := range p.followers.all {
			p.creditFollower(part)
		}
		p.replica.Tick(p.log.End(), p.thread.clock.SteadyMs)
		p.advance()
	}
	p.propose()
}

// propose sends the replica's change of the ISR if one is due, and keeps the timer for the next.
func (p leader) propose() {
	t := p.thread
	change, due := p.replica.Proposal(t.clock.SteadyMs)
	if due {
		change.Topic, change.Partition = p.spec.TopicID, p.spec.Index
		t.engine.options.Propose(change)
		t.timers.Stop(&p.isrTimer)
	}
	switch {
	case p.replica.Proposing():
		p.startTimer(&p.isrTimer, replica.ResendMs)
	case p.replica.Leads() && p.replicated():
		// The timers of all partitions end together, so that idle ones wake the thread only once.
		intervalMs := max(t.engine.options.MaxLag.Milliseconds()/isrChecksPerLag, 1)
		p.startTimer(&p.isrTimer, intervalMs-t.clock.SteadyMs%intervalMs)
	}
}
