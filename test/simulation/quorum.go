package simulation

import (
	"slices"

	"millrace/internal/state/liveness"
	"millrace/internal/state/metadata"
)

const (
	topicName        = "simulated"
	controllerTickMs = 100
	probeAfterMs     = 2 * heartbeatMs
)

var topicID = metadata.TopicID{1}

// quorum stands for Raft and the active controller: one log, whose entries commit in order but late.
type quorum struct {
	world       *world
	image       *metadata.Image // as committed
	tracker     *liveness.Tracker
	uncommitted []proposed
	term        int
	leaderless  bool
}

// proposed is a command, and what follows when it has committed.
type proposed struct {
	command metadata.Command
	then    func() // or nil
}

func (q *quorum) start(w *world) {
	q.world, q.image = w, &metadata.Image{}
	q.activate()
	w.repeat(controllerTickMs, func() bool {
		if !q.leaderless {
			q.tick()
		}
		return true
	})
}

func (q *quorum) partitions() []metadata.Partition {
	if topic := q.image.TopicByID(topicID); topic != nil {
		return topic.Partitions
	}
	return nil
}

func (q *quorum) activate() {
	q.leaderless, q.tracker = false, liveness.New(q.world.sessionMs)
	q.tracker.Reset(q.world.nowMs)
}

// depose leaves the quorum without a leader for a time. The next one commits some of what was under way.
func (q *quorum) depose(ms int64) {
	q.term++
	q.leaderless, q.uncommitted = true, q.uncommitted[:q.world.random.IntN(len(q.uncommitted)+1)]
	term := q.term
	q.world.after(ms, func() {
		if q.term != term {
			return
		}
		for len(q.uncommitted) > 0 && q.term == term {
			q.commitNext()
		}
		q.activate()
	})
}

func (q *quorum) propose(command metadata.Command) { q.proposeThen(command, nil) }

func (q *quorum) proposeThen(command metadata.Command, then func()) {
	if command == nil || q.leaderless {
		return
	}
	q.uncommitted = append(q.uncommitted, proposed{command, then})
	term := q.term
	q.world.after(q.world.span(q.world.commitMs), func() {
		if q.term == term {
			q.commitNext()
		}
	})
}

func (q *quorum) commitNext() {
	w, command, then, before := q.world, q.uncommitted[0].command, q.uncommitted[0].then, q.partitions()
	q.uncommitted = q.uncommitted[1:]
	q.image, _ = q.image.Apply(q.image.Index()+1, command)
	if then != nil {
		then()
	}
	if _, printsAddresses := command.(metadata.CreateTopics); printsAddresses {
		w.tracef("entry %d creates %+v", q.image.Index(), q.partitions())
	} else {
		w.tracef("entry %d: %T%+v", q.image.Index(), command, command)
	}
	for i, old := range before {
		if state := q.partitions()[i]; state.PartitionEpoch != old.PartitionEpoch {
			w.tracef("partition %d is %+v", i, state)
			w.noteChange(i, old, state)
		}
		w.ledgers[i].reviewDamage()
		w.ledgers[i].checkElectable()
	}
	for _, b := range w.brokers {
		q.publish(b)
	}
}

func (w *world) noteChange(partition int, old, state metadata.Partition) {
	if state.Leader != old.Leader && state.Leader != metadata.NoLeader {
		kind := electionOfLastResort
		if slices.Contains(old.ISR, state.Leader) {
			kind = electionFromISR
		} else if slices.Contains(old.ELR, state.Leader) {
			kind = electionFromELR
		}
		w.note(kind, "broker %d for partition %d", state.Leader, partition)
		w.provoke()
	}
	switch {
	case len(state.Replicas) < len(old.Replicas):
		w.note(replicaRemoved, "partition %d", partition)
	case len(state.ISR) < len(old.ISR):
		w.note(isrShrank, "partition %d", partition)
	case len(state.ISR) > len(old.ISR):
		w.note(isrGrew, "partition %d", partition)
	}
}

func (q *quorum) publish(b *broker) {
	image := q.image
	b.receive(metadataUpdates, controllerNode, func(p *process) { p.learn(image) })
}

// receive carries a broker's message to the active controller, if there is one when it arrives.
func (q *quorum) receive(kind traffic, from int32, handle func()) {
	q.world.send(kind, from, controllerNode, func() {
		if !q.leaderless {
			handle()
		}
	})
}

func (q *quorum) tick() {
	w := q.world
	for _, command := range q.tracker.Tick(q.image, w.nowMs) {
		q.propose(command)
	}
	for _, silent := range q.tracker.Silent(q.image, w.nowMs, probeAfterMs) {
		if b := w.broker(silent.ID); b.process == nil && b.powered {
			q.receive(heartbeats, b.id, func() { q.propose(q.tracker.Refused(q.image, silent.ID, silent.Epoch)) })
		}
	}
	for _, b := range w.brokers {
		if b.process != nil && b.process.image.Index() < q.image.Index() {
			q.publish(b)
		}
	}
}
