package catalog

import (
	"cmp"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"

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
	deleted        []*engine.Partition // the replicas of the topics that are gone
}

// followTopics brings the next snapshot's topics in line with its image, and notes which replicas come and go.
func (p *plan) followTopics() {
	var toRevise []*metadata.Topic
	for before, after := range p.next.Image.TopicsChangedSince(p.previous.Image) {
		if after == nil {
			p.remove(p.previous.ByID(before.ID))
		} else {
			toRevise = append(toRevise, after)
		}
	}
	if p.defaultsChanged() {
		toRevise = p.next.Image.Topics()
	} else { // The order decides which disks and traffic slots new topics get.
		slices.SortFunc(toRevise, func(a, b *metadata.Topic) int { return cmp.Compare(a.Name, b.Name) })
	}
	for _, described := range toRevise {
		t := p.revise(p.previous.ByID(described.ID), described)
		p.changed = append(p.changed, t)
		p.next.put(t)
	}
}

// defaultsChanged reports whether something has changed that bears on the settings of every topic.
func (p *plan) defaultsChanged() bool {
	return p.next.Settings != p.previous.Settings || p.next.Image.Level() != p.previous.Image.Level() ||
		p.next.Image.Restoration().Unfinished() != p.previous.Image.Restoration().Unfinished()
}

func (p *plan) remove(t *Topic) {
	p.next.remove(t)
	for _, replica := range t.LocalReplicas {
		p.deleted = append(p.deleted, replica)
	}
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
	preferredLeaders := sync.OnceValue(func() int { return countPreferredLeaders(described) })
	for index, open := range t.replicas {
		state := &described.Partitions[index]
		belongsHere := slices.Contains(state.Replicas, p.next.Self)
		switch {
		case belongsHere && open == nil:
			// Later, a replica that is opened is a new one, and such a mark is about one that has been deleted since.
			wentWithItsDisk := p.starting && slices.Contains(state.Failed, p.next.Self)
			p.toOpen = append(p.toOpen, engine.PartitionSpec{
				Topic: t.Name, TopicID: t.ID, Index: int32(index), Config: settings,
				Offline: wentWithItsDisk, Essential: t.Internal, CountedOn: state.CountsOn(p.next.Self), PreferredLeaders: preferredLeaders(),
			})
		case !belongsHere && open != nil:
			p.movedAway = append(p.movedAway, open)
			t.replicas[index] = nil
		}
	}
	return t
}

// roles returns what the engine has to be told: the roles of the replicas that have changed,
// or of all if something has changed that bears on each.
func (p *plan) roles() (roles []engine.Role) {
	image, topics := p.next.Image, p.changed
	brokersChanged := p.next.BrokersDiffer(p.previous)
	if brokersChanged {
		topics = slices.Collect(p.next.Topics)
	}
	for _, t := range topics {
		var before *Topic
		if !brokersChanged && !p.defaultsChanged() {
			before = p.previous.ByID(t.ID)
		}
		minISR := image.MinISR(t.Topic)
		for index, replica := range t.ReplicasChangedSince(before) {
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
