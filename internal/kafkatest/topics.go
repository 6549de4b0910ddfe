package kafkatest

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CreateTopicsRequest creates one topic with the broker's default replication factor. Settings are
// written key=value; a bare key is sent with a null value.
func CreateTopicsRequest(version int16, name string, partitions int32, settings ...string) *kmsg.CreateTopicsRequest {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for _, setting := range settings {
		key, value, hasValue := strings.Cut(setting, "=")
		config := kmsg.CreateTopicsRequestTopicConfig{Name: key}
		if hasValue {
			config.Value = &value
		}
		topic.Configs = append(topic.Configs, config)
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version, req.Topics = version, []kmsg.CreateTopicsRequestTopic{topic}
	return req
}

// CreateTopic creates a topic on a standalone broker and waits until all its partitions are served.
func (c *Conn) CreateTopic(name string, partitions int32, settings ...string) Topic {
	c.t.Helper()
	created := c.Do(CreateTopicsRequest(7, name, partitions, settings...)).(*kmsg.CreateTopicsResponse).Topics[0]
	c.requireNoError("create topic "+name, created.ErrorCode)
	return c.AwaitTopic(name)
}

// AwaitTopic waits until this broker knows the topic and serves all its partitions. Kafka confirms a
// creation before either is true.
func (c *Conn) AwaitTopic(name string) Topic {
	c.t.Helper()
	topic := Topic{Name: name}
	Eventually(c.t, "topic "+name+" is served", func() bool {
		described := c.Do(MetadataRequest(12, name)).(*kmsg.MetadataResponse).Topics[0]
		topic.ID = described.TopicID
		for _, partition := range described.Partitions {
			if c.listOffset(topic, partition.Partition, Latest).ErrorCode != 0 {
				return false
			}
		}
		return described.ErrorCode == 0
	})
	return topic
}

// Append produces a batch that must be accepted, and returns its base offset.
func (c *Conn) Append(topic Topic, partition int32, batch Batch) int64 {
	c.t.Helper()
	result := c.Do(ProduceRequest(12, topic, partition, batch.Bytes())).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	c.requireNoError("produce to "+topic.Name, result.ErrorCode)
	return result.BaseOffset
}

// Offset returns the offset that ListOffsets gives for a time, Latest or Earliest.
func (c *Conn) Offset(topic Topic, partition int32, timestamp int64) int64 {
	c.t.Helper()
	result := c.listOffset(topic, partition, timestamp)
	c.requireNoError("list offsets of "+topic.Name, result.ErrorCode)
	return result.Offset
}

// ReadAll fetches every batch of a partition, from offset 0 to the high watermark.
func (c *Conn) ReadAll(topic Topic, partition int32) []kmsg.RecordBatch {
	c.t.Helper()
	var all []kmsg.RecordBatch
	for offset := int64(0); ; {
		result := c.Do(FetchRequest(12, topic, partition, offset)).(*kmsg.FetchResponse).Topics[0].Partitions[0]
		c.requireNoError("fetch from "+topic.Name, result.ErrorCode)
		if offset == result.HighWatermark {
			return all
		}
		batches, _, err := SplitBatches(result.RecordBatches)
		if err != nil || len(batches) == 0 {
			c.t.Fatalf("fetch %s-%d at offset %d of %d: %d whole batches, error %v",
				topic.Name, partition, offset, result.HighWatermark, len(batches), err)
		}
		last := batches[len(batches)-1]
		all, offset = append(all, batches...), last.FirstOffset+int64(last.LastOffsetDelta)+1
	}
}

// NewProducerID obtains the id of a new idempotent producer, whose epoch is 0.
func (c *Conn) NewProducerID() int64 {
	c.t.Helper()
	req := kmsg.NewPtrInitProducerIDRequest()
	req.Version = 4
	var granted *kmsg.InitProducerIDResponse
	Eventually(c.t, "the broker has producer ids to give", func() bool {
		granted = c.Do(req).(*kmsg.InitProducerIDResponse)
		return granted.ErrorCode != kerr.CoordinatorLoadInProgress.Code
	})
	c.requireNoError("obtain a producer id", granted.ErrorCode)
	return granted.ProducerID
}

func (c *Conn) listOffset(topic Topic, partition int32, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	c.t.Helper()
	return c.Do(ListOffsetsRequest(7, topic, partition, timestamp)).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
}

func (c *Conn) requireNoError(action string, code int16) {
	c.t.Helper()
	if err := kerr.ErrorForCode(code); err != nil {
		c.t.Fatalf("%s: %v", action, err)
	}
}

// Eventually polls until the condition holds, and fails the test if that takes longer than Patience.
func Eventually(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still not true after %v: %s", Patience, description)
		}
	}
}
