package metadata

import (
	"cmp"
	"reflect"
	"slices"

	"millrace/internal/sys/invariants"
)

// checkChangesSince checks the invariants of what one command has changed.
func (im *Image) checkChangesSince(before *Image) {
	invariants.Check(im.Level() >= before.Level(), "the feature level fell from %d to %d", before.Level(), im.Level())
	invariants.Check(im.nextProducerID >= before.nextProducerID, "the next producer id fell from %d to %d", before.nextProducerID, im.nextProducerID)
	partitions := 0
	for topic := range im.UnsortedTopics {
		partitions += len(topic.Partitions)
		if earlier := before.TopicByID(topic.ID); earlier != topic {
			im.checkTopicChange(topic, earlier)
		}
	}
	invariants.Check(partitions == im.PartitionCount(), "the topics have %d partitions, and %d are counted", partitions, im.PartitionCount())
}

// checkSettled checks that no partition has an election or a reassignment overdue.
func (im *Image) checkSettled() {
	d := newDraft(im)
	for topic := range im.UnsortedTopics {
		d.settle(topic, func(PartitionID, *Partition) {})
	}
	invariants.Check(len(d.copies) == 0, "%d topics are not settled at index %d", len(d.copies), im.index)
}

// checkTopicChange checks the partitions that are new or have changed. earlier is nil for a new topic.
func (im *Image) checkTopicChange(topic, earlier *Topic) {
	var before []Partition
	if earlier != nil {
		before = earlier.Partitions
	}
	invariants.Check(len(topic.Partitions) >= len(before), "topic %q has lost partitions", topic.Name)
	for index := range topic.Partitions {
		p := &topic.Partitions[index]
		var broken string
		switch {
		case index >= len(before):
			broken = p.brokenRule()
		case !reflect.DeepEqual(p, &before[index]):
			broken = cmp.Or(p.brokenRule(), p.brokenRuleOfEpochs(&before[index]))
		}
		if broken != "" {
			invariants.Check(false, "%s: partition %d of %q is %+v at index %d", broken, index, topic.Name, *p, im.index)
		}
	}
}

// brokenRule says what is wrong with a partition's lists, or returns "".
func (p *Partition) brokenRule() string {
	hasLeader := p.Leader != NoLeader
	electable := slices.Concat(p.ISR, p.ELR, p.LastKnownELR)
	switch {
	case hasLeader && !slices.Contains(p.ISR, p.Leader):
		return "the leader is not in the ISR"
	case !hasLeader && len(p.ISR) > 0:
		return "there is an ISR but no leader"
	case hasLeader && p.Recovery != nil:
		return "there is a recovery beside a leader"
	case !isSubset(slices.Concat(electable, p.Failed, p.Adding, p.Removing), p.Replicas):
		return "a broker is listed that is no replica"
	case hasRepeats(p.Replicas), hasRepeats(electable):
		return "a replica is listed twice"
	case !isSubset(p.Cached, p.LastKnownELR):
		return "a cached replica is not in the last known ELR"
	}
	return ""
}

// brokenRuleOfEpochs says what is wrong with the epochs of a partition that has changed, or returns "".
func (p *Partition) brokenRuleOfEpochs(before *Partition) string {
	switch {
	case p.PartitionEpoch <= before.PartitionEpoch:
		return "the partition changed within its epoch"
	case p.LeaderEpoch < before.LeaderEpoch:
		return "the leader epoch fell"
	case p.Leader != before.Leader && p.LeaderEpoch == before.LeaderEpoch:
		return "the leader changed within its epoch"
	}
	return ""
}

func isSubset(some, all []int32) bool { return len(without(some, all...)) == 0 }

func hasRepeats(brokers []int32) bool { return len(with(nil, brokers...)) < len(brokers) }
