package group

import (
	"slices"

	"millrace/internal/state/metadata"
)

// maxNamedChanges is how many topics are worth looking for one by one in each group.
const maxNamedChanges = 32

// topicChanges tells a machine which of its groups and offsets new metadata may concern.
type topicChanges struct {
	concernsAll bool
	names       []string          // of the topics that have come, gone or grown
	deleted     []*metadata.Topic // as they were last
}

// changesSince takes the view that the machine had before its present one.
func (m *Machine) changesSince(previous *view) (changes topicChanges) {
	wasUpToDate := previous != nil && m.handled.topicChanges == previous.topicChanges && m.handled.topicDeletions == previous.topicDeletions
	if !wasUpToDate || previous.rules != m.image.rules {
		return topicChanges{concernsAll: true}
	}
	for before, after := range m.image.TopicsChangedSince(previous.Image) {
		switch {
		case len(changes.names) == maxNamedChanges:
			return topicChanges{concernsAll: true}
		case after == nil:
			changes.names, changes.deleted = append(changes.names, before.Name), append(changes.deleted, before)
		case before == nil || len(before.Partitions) != len(after.Partitions):
			changes.names = append(changes.names, after.Name)
		}
	}
	return changes
}

// concern reports whether the topics that a group reads may have changed.
func (c topicChanges) concern(g *consumerGroup) bool {
	for _, s := range g.subscriptions {
		if slices.ContainsFunc(c.names, s.asksFor) {
			return true
		}
	}
	return c.concernsAll
}

func (s *subscription) asksFor(topic string) bool {
	_, isNamed := slices.BinarySearch(s.names, topic)
	return isNamed || s.pattern != nil && s.pattern.regexp.MatchString(topic)
}

// eachSuspect visits at least those of a group's partitions with an offset whose topic has been deleted.
// It goes through the deleted partitions or through the group's, whichever are fewer.
func (c topicChanges) eachSuspect(g *group, visit func(topicPartition)) {
	deletedPartitions := 0
	for _, t := range c.deleted {
		deletedPartitions += len(t.Partitions)
	}
	if c.concernsAll || deletedPartitions > len(g.offsets)+len(g.pending) {
		for p := range g.offsets {
			visit(p)
		}
		for p := range g.pending {
			visit(p)
		}
		return
	}
	for _, t := range c.deleted {
		for index := range int32(len(t.Partitions)) {
			p := topicPartition{t.Name, index}
			if _, committed := g.offsets[p]; committed || g.pending[p] != nil {
				visit(p)
			}
		}
	}
}
