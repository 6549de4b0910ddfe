package follower

import (
	"log/slog"
	"slices"

	"millrace/engine"
	"millrace/internal/state/metadata"
	"millrace/server/internal/catalog"
)

// source is a leader, and where it is reached.
type source struct {
	leader  int32
	address string
}

// assignment is a partition and where to copy it from.
type assignment struct {
	source
	Target
}

// Changes are what a new snapshot means for one thread's Set.
type Changes struct {
	ended []assignment
	begun []assignment // with those that go on, but whose state has changed
}

// ChangesBetween returns the changes for each handler that has any. Unless the brokers have changed, it looks only
// at the topics that have. Any thread may call it.
func ChangesBetween(previous, next *catalog.Snapshot, logger *slog.Logger) map[*engine.Handler]*Changes {
	c := comparison{previous: newRoutes(previous), next: newRoutes(next), byHandler: make(map[*engine.Handler]*Changes)}
	if next.BrokersDiffer(previous) {
		for before := range previous.Topics {
			c.end(before, next.ByID(before.ID), before.LocalReplicas)
		}
		for after := range next.Topics {
			c.begin(after, after.LocalReplicas)
		}
	} else {
		for before, after := range next.ChangesSince(previous) {
			if before != nil {
				c.end(before, after, before.ReplicasChangedSince(after))
			}
			if after != nil {
				c.begin(after, after.ReplicasChangedSince(before))
			}
		}
	}
	for leader, address := range c.next.addresses {
		if address == "" {
			logger.Error("cannot follow a broker that lacks our inter.broker.listener.name", "broker", leader, "listener", next.Settings.InterBrokerListener)
		}
	}
	return c.byHandler
}

type comparison struct {
	previous, next routes
	byHandler      map[*engine.Handler]*Changes
}

type replicas = func(yield func(int32, *engine.Partition) bool)

// end notes those among some replicas that no longer copy from where they did. after is nil if their topic is gone.
func (c comparison) end(before, after *catalog.Topic, among replicas) {
	for index, p := range among {
		earlier, followed := c.previous.assignmentOf(before, index)
		later, _ := c.next.assignmentOf(after, index)
		if followed && later.source != earlier.source {
			changes := c.changesFor(p)
			changes.ended = append(changes.ended, earlier)
		}
	}
}

func (c comparison) begin(t *catalog.Topic, among replicas) {
	for index, p := range among {
		if assigned, follows := c.next.assignmentOf(t, index); follows {
			changes := c.changesFor(p)
			changes.begun = append(changes.begun, assigned)
		}
	}
}

func (c comparison) changesFor(p *engine.Partition) *Changes {
	if c.byHandler[p.Handler()] == nil {
		c.byHandler[p.Handler()] = new(Changes)
	}
	return c.byHandler[p.Handler()]
}

// routes finds the leaders of one snapshot.
type routes struct {
	snapshot  *catalog.Snapshot
	addresses map[int32]string // of those that have been asked for; "" if one cannot be reached
}

func newRoutes(snapshot *catalog.Snapshot) routes { return routes{snapshot, make(map[int32]string)} }

// assignmentOf reports whether this broker copies a partition, and from where. t may be nil.
func (r routes) assignmentOf(t *catalog.Topic, index int32) (_ assignment, follows bool) {
	p, _ := t.Replica(index, true)
	if p == nil {
		return assignment{}, false
	}
	state, self := &t.Partitions[index], r.snapshot.Self
	if state.Leader == self || state.Leader == metadata.NoLeader {
		return assignment{}, false
	}
	address := r.addressOf(state.Leader)
	if address == "" {
		return assignment{}, false
	}
	_, throttled := t.Throttled(index, self)
	inSync := slices.Contains(state.ISR, self)
	return assignment{source{state.Leader, address}, Target{Partition: p, Name: t.Name, Topic: t.ID, Index: index, Throttled: throttled && !inSync}}, true
}

func (r routes) addressOf(leader int32) string {
	address, known := r.addresses[leader]
	if !known {
		address, _ = r.snapshot.PeerAddress(leader)
		r.addresses[leader] = address
	}
	return address
}
