package kafkatest

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FindGroupCoordinatorRequest asks for the coordinator of one group.
func FindGroupCoordinatorRequest(version int16, group string) *kmsg.FindCoordinatorRequest {
	req := &kmsg.FindCoordinatorRequest{Version: version, CoordinatorKey: group}
	if version >= 4 {
		req.CoordinatorKeys = []string{group}
	}
	return req
}

// AwaitCoordinator waits until this broker coordinates the group and has loaded it.
func (c *Conn) AwaitCoordinator(group string) {
	c.t.Helper()
	Eventually(c.t, "the broker coordinates "+group, func() bool {
		return c.Do(FindGroupCoordinatorRequest(3, group)).(*kmsg.FindCoordinatorResponse).ErrorCode == 0 &&
			c.Do(&kmsg.OffsetFetchRequest{Version: 7, Group: group}).(*kmsg.OffsetFetchResponse).ErrorCode == 0
	})
}

// OffsetCommitRequest commits one offset from outside the group.
func OffsetCommitRequest(version int16, group string, topic Topic, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	entry := kmsg.NewOffsetCommitRequestTopicPartition()
	entry.Partition, entry.Offset = partition, offset
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Version, req.Group = version, group
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic.Name, TopicID: topic.ID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{entry}}}
	return req
}

// OffsetFetchRequest asks for a group's offsets in some partitions of a topic, or with none named, for all that it has.
func OffsetFetchRequest(version int16, group string, topic Topic, partitions ...int32) *kmsg.OffsetFetchRequest {
	req := &kmsg.OffsetFetchRequest{Version: version, Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if len(partitions) > 0 {
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic.Name, Partitions: partitions}}
		req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic.Name, TopicID: topic.ID, Partitions: partitions}}
	}
	return req
}

// Committed returns a group's offsets in some partitions: -1 where it has none, and nil if the broker refuses.
func (c *Conn) Committed(group string, topic Topic, partitions ...int32) (offsets []int64) {
	c.t.Helper()
	for _, fetched := range c.Do(OffsetFetchRequest(7, group, topic, partitions...)).(*kmsg.OffsetFetchResponse).Topics {
		for _, p := range fetched.Partitions {
			offsets = append(offsets, p.Offset)
		}
	}
	return offsets
}

// JoinGroupRequest joins as a classic consumer of a topic.
func JoinGroupRequest(version int16, group, memberID, topic string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: version, Group: group, MemberID: memberID, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{topic}}).AppendTo(nil)}},
	}
}

// ConsumerJoinRequest is the first heartbeat of a member of the consumer protocol.
func ConsumerJoinRequest(version int16, group, memberID string, topics ...string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: version, Group: group, MemberID: memberID, RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: topics, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}
