package metadata

import (
	"slices"

	"millrace/internal/errcode"
)

// These limits decide what a stored command does, so changing one takes a new format version.
const (
	// MaxPartitions bounds the partitions of all topics together.
	MaxPartitions = 200_000
	// MaxDeletionsPerCommand bounds the topics that one DeleteTopics removes.
	MaxDeletionsPerCommand = 10_000
)

// Command is one entry of the metadata log. Whatever is chosen freely, such as ids and placement, is
// chosen by its proposer. Whatever an earlier entry could have invalidated is checked when it is applied.
type Command interface {
	// apply changes next, a shallow copy of the current image, without writing to anything the two share.
	apply(next *Image, index uint64) Outcome
	encode(e *encoder)
}

// Outcome is what a command has to tell its proposer.
type Outcome struct {
	Errors          []error // for each topic of a CreateTopics or DeleteTopics: nil or an *errcode.Error
	FirstProducerID int64   // of a ReserveProducerIDs
}

// Apply returns the image that follows when the command is at that index of the log.
// The new image shares memory with the command, which must not be changed afterwards.
func (im *Image) Apply(index uint64, command Command) (*Image, Outcome) {
	next := *im
	return &next, command.apply(&next, index)
}

// RegisterBroker announces that a broker has started.
type RegisterBroker struct{ Broker Broker }

func (c RegisterBroker) apply(next *Image, index uint64) Outcome {
	broker := c.Broker
	broker.Epoch = int64(index)
	i, restarted := next.brokerPosition(broker.ID)
	next.brokers = slices.Clone(next.brokers)
	if !restarted {
		next.brokers = slices.Insert(next.brokers, i, broker)
		return Outcome{}
	}
	next.brokers[i] = broker

	// The broker may have lost unsynced records, so what it writes from now on belongs to a new epoch.
	next.topics = next.topics.clone()
	for _, topic := range next.topics.sorted {
		if !slices.ContainsFunc(topic.Partitions, func(p Partition) bool { return p.Leader == broker.ID }) {
			continue
		}
		changed := *topic
		changed.Partitions = slices.Clone(topic.Partitions)
		for i := range changed.Partitions {
			if p := &changed.Partitions[i]; p.Leader == broker.ID {
				p.LeaderEpoch++
			}
		}
		next.topics.put(&changed)
	}
	next.topics.seal()
	return Outcome{}
}

// CreateTopics adds topics. Each succeeds or fails by itself.
type CreateTopics struct{ Topics []*Topic }

func (c CreateTopics) apply(next *Image, _ uint64) Outcome {
	errs := make([]error, len(c.Topics))
	next.topics = next.topics.clone()
	for i, topic := range c.Topics {
		if errs[i] = next.topics.checkNew(topic); errs[i] == nil {
			next.topics.put(topic)
		}
	}
	next.topics.seal()
	return Outcome{Errors: errs}
}

// DeleteTopics removes topics. Each succeeds or fails by itself.
type DeleteTopics struct{ IDs []TopicID }

func (c DeleteTopics) apply(next *Image, _ uint64) Outcome {
	errs := make([]error, len(c.IDs))
	var removed []TopicID
	next.topics = next.topics.clone()
	for i, id := range c.IDs {
		switch topic := next.topics.byID[id]; {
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
	next.deleted = newDeletions(slices.Concat(next.deleted.ids, removed))
	return Outcome{Errors: errs}
}

// UnknownTopicID returns the refusal for an id that no topic has.
func UnknownTopicID(id TopicID) error {
	return errcode.Errorf(errcode.UnknownTopicID, "no topic has the id %s", id)
}

// ReserveProducerIDs takes the next Count producer ids, for good.
type ReserveProducerIDs struct{ Count int32 }

func (c ReserveProducerIDs) apply(next *Image, _ uint64) Outcome {
	first := next.nextProducerID
	next.nextProducerID += int64(max(c.Count, 0))
	return Outcome{FirstProducerID: first}
}
