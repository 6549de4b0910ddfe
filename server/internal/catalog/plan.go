package catalog

import (
	"log/slog"
	"maps"
	"math"
	"slices"

	"millrace/engine"
	"millrace/internal/controller"
	"millrace/internal/state/metadata"
)

// plan is the work that leads from one snapshot to the next.
type plan struct {
	logger         *slog.Logger
	starting       bool
	previous, next *Snapshot
	changed        []*Topic
	toOpen         []engine.PartitionSpec
	movedAway      []*engine.Partition
}

// addTopic puts a topic into the next snapshot, and notes which of its replicas come and go.
func (p *plan) addTopic(described *metadata.Topic) {
	t := p.previous.byID[described.ID]
	defaultsChanged := p.next.Settings != p.previous.Settings || p.next.Image.Level() != p.previous.Image.Level() ||
		p.next.Image.Restoration().Unfinished() != p.previous.Image.Restoration().Unfinished()
	if t == nil || t.Topic != described || defaultsChanged {
		t = p.revise(t, described)
		p.changed = append(p.changed, t)
	}
	p.next.byName[t.Name], p.next.byID[t.ID] = t, t
}

// revise returns the successor of a topic. before is nil for a new one.
func (p *plan) revise(before *Topic, described *metadata.Topic) *Topic {
	settings, ignored := p.next.Settings.StoredTopic(described.Config)
	settingsChanged := before == nil || !maps.Equal(before.Config, described.Config)
	if settingsChanged && len(ignored) > 0 {
		p.logger.Warn("a topic has settings that only another release understands; this node removes none of its records meanwhile",
			"topic", described.Name, "settings", ignored)
	}
	if controller.IsCoordinatorTopic(described.Name) { // the first release stored any cleanup.policy
		settings.Compacts, settings.Deletes = true, false
	} else if p.next.Image.Restoration().Unfinished() { // the restored settings may keep less than those that were lost
		settings.RetentionMs, settings.RetentionBytes = math.MaxInt64, math.MaxInt64
		settings.MinCompactionLagMs, settings.MaxCompactionLagMs = math.MaxInt64, math.MaxInt64
	}
	if p.next.Image.Level() < metadata.Level2 { // the first release has no journal, and cannot tell what a follower has synced
		settings.WriteCaching = true
	}
	t := newTopic(described, settings)
	if before != nil {
		copy(t.replicas, before.replicas)
		t.Slot = before.Slot
	}
	for index, open := range t.replicas {
		state := &described.Partitions[index]
		belongsHere := slices.Contains(state.Replicas, p.next.Self)
		switch {
		case belongsHere && open == nil:
			// Later, a replica that is opened is a new one, and such a mark is about one that has been deleted since.
			wentWithItsDisk := p.starting && slices.Contains(state.Failed, p.next.Self)
			p.toOpen = append(p.toOpen, engine.PartitionSpec{
				Topic: t.Name, TopicID: t.ID, Index: int32(index), Config: settings,
				Offline: wentWithItsDisk, Essential: t.Internal, CountedOn: state.CountsOn(p.next.Self),
			})
		case !belongsHere && open != nil:
			p.movedAway = append(p.movedAway, open)
			t.replicas[index] = nil
		}
	}
	return t
}

// deleted returns the replicas of the topics that are gone.
func (p *plan) deleted() (partitions []*engine.Partition) {
	for id, t := range p.previous.byID {
		if p.next.byID[id] != nil {
			continue
		}
		for _, replica := range t.LocalReplicas {
			partitions = append(partitions, replica)
		}
	}
	return partitions
}

// roles returns what the engine has to be told: the roles of the changed topics' replicas,
// or of all if something has changed that bears on each.
func (p *plan) roles() (roles []engine.Role) {
	image, topics := p.next.Image, p.changed
	brokersChanged := !slices.EqualFunc(p.previous.Image.Brokers(), image.Brokers(), sameStatus)
	if brokersChanged {
		topics = slices.Collect(maps.Values(p.next.byID))
	}
	for _, t := range topics {
		minISR := image.MinISR(t.Topic)
		for index, replica := range t.LocalReplicas {
			throttled, _ := t.Throttled(index, p.next.Self)
			state := &t.Partitions[index]
			roles = append(roles, engine.Role{Partition: replica, State: *state, Quorum: image.Quorum(state, minISR), Config: t.Settings, Throttled: throttled})
		}
	}
	return roles
}

func sameStatus(a, b metadata.Broker) bool {
	return a.ID == b.ID && a.Epoch == b.Epoch && a.Fenced == b.Fenced && a.ShuttingDown == b.ShuttingDown
}
