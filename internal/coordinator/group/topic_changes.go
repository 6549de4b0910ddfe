package group

import "slices"

// maxNamedChanges is how many topics are worth looking for one by one in each group.
const maxNamedChanges = 32

// topicChanges tells a machine which of its groups and offsets new metadata may concern.
type topicChanges struct {
	concernsAll bool
	names       []string // of the topics that have come, gone or grown
	deleted     []string // of those that have gone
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
			changes.names, changes.deleted = append(changes.names, before.Name), append(changes.deleted, before.Name)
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

// passOverChanges is followTopics for a group that they do not concern. Its patterns' matches are true of the
// new metadata too, and each would otherwise keep all the topics of an earlier time alive.
func (g *consumerGroup) passOverChanges() {
	for _, s := range g.subscriptions {
		if s.pattern != nil {
			s.pattern.image = g.m.image.Image
		}
	}
}

func (s *subscription) asksFor(topic string) bool {
	_, isNamed := slices.BinarySearch(s.names, topic)
	return isNamed || s.pattern != nil && s.pattern.regexp.MatchString(topic)
}

// eachSuspect visits at least those of a group's partitions with an offset whose topic has been deleted.
// It goes through the deleted partitions or through the group's, whichever are fewer.
func (c topicChanges) eachSuspect(g *group, visit func(topicPartition)) {
	// A topic's last known size is no bound: it may have grown and gone between two refreshes, with a commit in between.
	indexes := int(g.highestIndex) + 1
	if c.concernsAll || len(c.deleted)*indexes > len(g.offsets)+len(g.pending) {
		for p := range g.offsets {
			visit(p)
		}
		for p := range g.pending {
			visit(p)
		}
		return
	}
	for _, name := range c.deleted {
		for index := range indexes {
			p := topicPartition{name, int32(index)}
			if _, committed := g.offsets[p]; committed || g.pending[p] != nil {
				visit(p)
			}
		}
	}
}
