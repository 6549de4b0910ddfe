package config

import (
	"slices"
	"strconv"

	"millrace/internal/state/metadata"
)

// The defaults of these settings follow from the cluster. Their fields are 0 unless they are given.
const (
	minISRSetting               = "min.insync.replicas"
	replicasSetting             = "default.replication.factor"
	offsetsReplicasSetting      = "offsets.topic.replication.factor"
	transactionsReplicasSetting = "transaction.state.log.replication.factor"
)

const replicasByDefault = "`3`, or [as many as there are brokers](cluster.md#replicas-by-default)"

const boundedByDefaultReplicas = " If it is not set, `default.replication.factor` is a lower bound, of 3 at most."

// FewestCoordinatorReplicas returns how many replicas a coordinator's topic needs if its own setting is not given.
// Whoever asks for replicas of the records wants them for the offsets and transactions too.
func (b *Broker) FewestCoordinatorReplicas() int16 {
	return max(min(b.DefaultReplicationFactor, metadata.SafeReplicas), 1)
}

// givenNumber returns 0 for a default.
func (v value) givenNumber() int64 {
	if !v.isGiven() {
		return 0
	}
	return v.number
}

// DescribeIn is Describe with the values that follow from the cluster. Its minimum ISR is that of a new topic.
func (b *Broker) DescribeIn(image *metadata.Image) []Entry {
	entries, replicas := b.Describe(), image.DefaultReplicas()
	findEntry(entries, replicasSetting).setDefault(replicas)
	for _, name := range [...]string{offsetsReplicasSetting, transactionsReplicasSetting} {
		findEntry(entries, name).setDefault(max(replicas, int(b.FewestCoordinatorReplicas())))
	}
	if b.DefaultReplicationFactor > 0 {
		replicas = int(b.DefaultReplicationFactor)
	}
	findEntry(entries, minISRSetting).setMinISR(image, &metadata.Topic{}, replicas)
	return entries
}

// DescribeTopicIn is DescribeTopic with the minimum ISR that holds in the cluster. Where that differs
// between partitions it shows the lowest, so that it promises no more than each of them keeps.
func (b *Broker) DescribeTopicIn(image *metadata.Image, topic *metadata.Topic) []Entry {
	entries, fewestReplicas := b.DescribeTopic(topic.Config), metadata.SafeReplicas
	for i := range topic.Partitions {
		fewestReplicas = min(fewestReplicas, image.ReplicaCount(&topic.Partitions[i]))
	}
	findEntry(entries, minISRSetting).setMinISR(image, topic, fewestReplicas)
	return entries
}

func findEntry(entries []Entry, name string) *Entry {
	return &entries[slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name })]
}

func (e *Entry) setDefault(number int) {
	e.Origins[len(e.Origins)-1].Value = strconv.Itoa(number)
	e.Value = e.Origins[0].Value
}

func (e *Entry) setMinISR(image *metadata.Image, topic *metadata.Topic, replicas int) {
	e.setDefault(image.DefaultMinISR().Of(replicas))
	inForce := strconv.Itoa(image.MinISR(topic).Of(replicas))
	if inForce != e.Value { // Another broker has started with a higher one.
		e.Value, e.Origins = inForce, slices.Insert(e.Origins, 0, Origin{e.Name, inForce, SourceStart})
	}
}
