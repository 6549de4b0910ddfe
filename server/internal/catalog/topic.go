package catalog

import (
	"iter"
	"maps"

	"millrace/engine"
	"millrace/internal/config"
	"millrace/internal/controller"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

// Topic is a topic, with this broker's replicas of it. It is part of a Snapshot, and so never changes.
type Topic struct {
	*metadata.Topic
	Settings    config.Topic
	Rules       batch.Rules // what Settings demand of a batch
	Compression Compression
	Internal    bool // only brokers write to it
	Slot        TrafficSlot

	replicas []*engine.Partition // by index; nil where this broker has none
}

func newTopic(described *metadata.Topic, settings config.Topic) *Topic {
	return &Topic{
		Topic: described, Settings: settings, Rules: rulesOf(&settings), Compression: compressionOf(&settings),
		Internal: IsInternal(described.Name), replicas: make([]*engine.Partition, len(described.Partitions)),
	}
}

// IsInternal reports whether a name is that of a topic which only brokers write to.
func IsInternal(name string) bool {
	return controller.IsCoordinatorTopic(name) || name == "__share_group_state"
}

// LocalReplicas yields this broker's replicas with their indexes.
func (t *Topic) LocalReplicas(yield func(int32, *engine.Partition) bool) {
	for index, p := range t.replicas {
		if p != nil && !yield(int32(index), p) {
			return
		}
	}
}

// ReplicasChangedSince is LocalReplicas without those that an earlier state of the topic had too, with the
// same state of their partition and the same overrides of the topic's settings. before may be nil.
func (t *Topic) ReplicasChangedSince(before *Topic) iter.Seq2[int32, *engine.Partition] {
	if before == nil || !maps.Equal(before.Config, t.Config) {
		return t.LocalReplicas
	}
	return func(yield func(int32, *engine.Partition) bool) {
		for index, p := range t.LocalReplicas {
			wasOpen := int(index) < len(before.replicas) && before.replicas[index] == p
			isUnchanged := wasOpen && before.Partitions[index].PartitionEpoch == t.Partitions[index].PartitionEpoch
			if !isUnchanged && !yield(index, p) {
				return
			}
		}
	}
}

// Replica finds this broker's replica of a partition, or says why there is none. t may be nil.
func (t *Topic) Replica(index int32, namedByID bool) (*engine.Partition, errcode.Code) {
	switch {
	case t == nil && namedByID:
		return nil, errcode.UnknownTopicID
	case t == nil || index < 0 || int(index) >= len(t.replicas):
		return nil, errcode.UnknownTopicOrPartition
	case t.replicas[index] == nil:
		return nil, errcode.NotLeaderOrFollower
	}
	return t.replicas[index], errcode.None
}

func rulesOf(settings *config.Topic) batch.Rules {
	return batch.Rules{
		MaxBytes: settings.MaxMessageBytes, MaxDecompressedBytes: settings.MaxDecompressedBytes,
		LogAppendTime: settings.LogAppendTime, NeedsKeys: settings.Compacts,
		BeforeMaxMs: settings.TimestampBeforeMaxMs, AfterMaxMs: settings.TimestampAfterMaxMs,
	}
}

// Compression is a topic's compression.type. The zero value keeps the producer's codec.
type Compression struct {
	Forced bool
	Codec  batch.Codec
	Level  int
}

func compressionOf(settings *config.Topic) Compression {
	switch settings.Compression {
	case "uncompressed":
		return Compression{true, batch.None, 0}
	case "gzip":
		return Compression{true, batch.Gzip, settings.GzipLevel}
	case "snappy":
		return Compression{true, batch.Snappy, 0}
	case "lz4":
		return Compression{true, batch.LZ4, settings.LZ4Level}
	case "zstd":
		return Compression{true, batch.Zstd, settings.ZstdLevel}
	}
	return Compression{}
}
