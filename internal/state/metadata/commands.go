package metadata

import (
	"cmp"
	"slices"

	"millrace/internal/kafka/errcode"
	"millrace/internal/sys/invariants"
)

// These limits decide what a stored command does, so changing one takes a new feature level.
const (
	// MaxDeletionsPerCommand bounds the topics that one DeleteTopics removes.
	MaxDeletionsPerCommand = 10_000
	// MaxTopicConfigBytes bounds the names and values of all topics' overrides together.
	MaxTopicConfigBytes = 64 << 20
	// MaxConfiguredGroups bounds the groups that have settings of their own.
	MaxConfiguredGroups = 10_000
)

// Command is one entry of the metadata log. Whatever is chosen freely, such as ids and placement, is
// chosen by its proposer. Whatever an earlier entry could have invalidated is checked when it is applied.
// A proposer that hears nothing tries again, so the repeat of a successful command succeeds and changes nothing.
type Command interface {
	// apply changes next, a shallow copy of the current image, without writing to anything the two share.
	apply(next *Image) Outcome
	encode(e *encoder)
}

// Outcome is what a command has to tell its proposer.
type Outcome struct {
	Errors          []error // nil or an *errcode.Error for each item of a command that can be refused
	FirstProducerID int64   // of a ReserveProducerIDs
}

// Apply returns the image that follows when the command is at that index of the log.
// The new image shares memory with the command, which must not be changed afterwards.
func (im *Image) Apply(index uint64, command Command) (*Image, Outcome) {
	next := *im
	next.index = index
	outcome := command.apply(&next)
	if invariants.Enabled {
		next.checkChangesSince(im)
	}
	return &next, outcome
}

// CreateTopics adds topics. Each succeeds or fails by itself. Of a partition only Replicas and LeaderEpoch count:
// its ISR and leader follow from the brokers that are active when the command is applied.
type CreateTopics struct{ Topics []*Topic }

func (c CreateTopics) apply(next *Image) Outcome {
	errs := make([]error, len(c.Topics))
	next.topics = next.topics.clone()
	for i, planned := range c.Topics {
		earlier := next.TopicByID(planned.ID)
		exists := earlier != nil && earlier.Name == planned.Name
		if exists || next.WasDeleted(planned.ID) {
			continue // a repeat
		}
		errs[i] = cmp.Or(next.topics.checkNew(planned), next.checkRoomForTopic(planned), next.checkCensusIsOver())
		if errs[i] != nil {
			continue
		}
		topic := *planned
		topic.configure(planned.Config)
		topic.Partitions, errs[i] = next.startPartitions(planned.Partitions)
		if errs[i] == nil {
			next.topics.put(&topic)
		}
	}
	next.topics.seal()
	return Outcome{Errors: errs}
}

func (im *Image) startPartitions(planned []Partition) ([]Partition, error) {
	started := make([]Partition, len(planned))
	for i, p := range planned {
		isr := keep(p.Replicas, im.Active)
		if len(isr) == 0 {
			return nil, errcode.Errorf(errcode.InvalidReplicationFactor, "the brokers %v of a new partition are all fenced or shutting down", p.Replicas)
		}
		started[i] = Partition{Leader: isr[0], LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: isr}
	}
	return started, nil
}

// CreatePartitions adds partitions to topics. Each topic succeeds or fails by itself.
type CreatePartitions struct{ Topics []Growth }

// Growth is the new partitions of one topic. They count as in CreateTopics.
type Growth struct {
	Topic      TopicID
	First      int32 // the topic's partition count when this was planned
	Partitions []Partition
}

func (c CreatePartitions) apply(next *Image) Outcome {
	errs := make([]error, len(c.Topics))
	next.topics = next.topics.clone()
	for i, growth := range c.Topics {
		errs[i] = growth.apply(next)
	}
	next.topics.seal()
	return Outcome{Errors: errs}
}

func (g Growth) apply(next *Image) error {
	topic := next.TopicByID(g.Topic)
	switch {
	case topic == nil:
		return errcode.Errorf(errcode.UnknownTopicOrPartition, "the topic has been deleted")
	case g.isPartOf(topic):
		return nil
	case int(g.First) != len(topic.Partitions):
		return errcode.Errorf(errcode.InvalidPartitions, "another request has meanwhile given the topic %d partitions", len(topic.Partitions))
	}
	if err := cmp.Or(next.checkRoom(len(g.Partitions)), next.checkCensusIsOver()); err != nil {
		return err
	}
	added, err := next.startPartitions(g.Partitions)
	if err != nil {
		return err
	}
	grown := *topic
	grown.Partitions = slices.Concat(topic.Partitions, added)
	next.topics.put(&grown)
	return nil
}

func (g Growth) isPartOf(topic *Topic) bool {
	first, end := int(g.First), int(g.First)+len(g.Partitions)
	return first >= 0 && end <= len(topic.Partitions) &&
		slices.EqualFunc(topic.Partitions[first:end], g.Partitions, func(a, b Partition) bool { return slices.Equal(a.Replicas, b.Replicas) })
}

// DeleteTopics removes topics. Each succeeds or fails by itself.
type DeleteTopics struct{ IDs []TopicID }

func (c DeleteTopics) apply(next *Image) Outcome {
	errs := make([]error, len(c.IDs))
	var removed []TopicID
	next.topics = next.topics.clone()
	for i, id := range c.IDs {
		switch topic := next.TopicByID(id); {
		case topic == nil && next.WasDeleted(id): // a repeat
		case topic == nil:
			errs[i] = UnknownTopicID(id)
		case len(removed) == MaxDeletionsPerCommand:
			errs[i] = errcode.Errorf(errcode.PolicyViolation, "one request deletes at most %d topics", MaxDeletionsPerCommand)
		default:
			next.topics.remove(topic)
			removed = append(removed, id)
		}
	}
	next.topics.seal()
	next.deleted = next.deleted.with(removed)
	return Outcome{Errors: errs}
}

// UnknownTopicID returns the refusal for an id that no topic has.
func UnknownTopicID(id TopicID) error {
	return errcode.Errorf(errcode.UnknownTopicID, "no topic has the id %s", id)
}

// ReserveProducerIDs takes the next Count producer ids, for good. It is the one command
// whose repeat has an effect: that takes further ids, and the first ones are never used.
type ReserveProducerIDs struct{ Count int32 }

func (c ReserveProducerIDs) apply(next *Image) Outcome {
	first := next.nextProducerID
	next.nextProducerID += int64(max(c.Count, 0))
	return Outcome{FirstProducerID: first}
}
