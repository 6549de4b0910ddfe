package kafkatest

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Timestamps with a special meaning in ListOffsets.
const (
	Latest   int64 = -1
	Earliest int64 = -2
)

// Topic names a topic both ways; the version of a request decides which one is sent.
type Topic struct {
	Name string
	ID   [16]byte
}

// ProduceRequest writes a record set to one partition, with acks=all.
func ProduceRequest(version int16, topic Topic, partition int32, records []byte) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest()
	req.Version, req.Acks, req.TimeoutMillis = version, -1, int32(Patience.Milliseconds())
	req.Topics = []kmsg.ProduceRequestTopic{{
		Topic:      topic.Name,
		TopicID:    topic.ID,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}},
	}}
	return req
}

// FetchRequest reads up to 16 MiB from one partition, without a session and without waiting.
func FetchRequest(version int16, topic Topic, partition int32, offset int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes = version, 1
	req.Topics = []kmsg.FetchRequestTopic{{
		Topic:      topic.Name,
		TopicID:    topic.ID,
		Partitions: []kmsg.FetchRequestTopicPartition{FetchPartition(partition, offset)},
	}}
	return req
}

// FetchPartition is an entry of a Fetch request, for up to 16 MiB.
func FetchPartition(partition int32, offset int64) kmsg.FetchRequestTopicPartition {
	entry := kmsg.NewFetchRequestTopicPartition()
	entry.Partition, entry.FetchOffset, entry.PartitionMaxBytes = partition, offset, 16<<20
	return entry
}

// ListOffsetsRequest looks up one timestamp in one partition.
func ListOffsetsRequest(version int16, topic Topic, partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	entry := kmsg.NewListOffsetsRequestTopicPartition()
	entry.Partition, entry.Timestamp = partition, timestamp
	req := kmsg.NewPtrListOffsetsRequest()
	req.Version = version
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic.Name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{entry}}}
	return req
}

// MetadataRequest describes the named topics, or all topics if none is named. It allows no creation.
func MetadataRequest(version int16, names ...string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.Version = version
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}
