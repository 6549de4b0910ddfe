package kafkatest

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The kinds of election in ElectLeaders.
const (
	PreferredElection int8 = 0
	UncleanElection   int8 = 1
)

// MetadataLog is the name under which DescribeQuorum knows the controllers' log.
const MetadataLog = "__cluster_metadata"

// DescribeQuorumRequest asks about the controllers' log.
func DescribeQuorumRequest(version int16) *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Version: version, Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic:      MetadataLog,
		Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: 0}},
	}}}
}

// DescribeClusterRequest asks for the unfenced brokers.
func DescribeClusterRequest(version int16) *kmsg.DescribeClusterRequest {
	req := kmsg.NewPtrDescribeClusterRequest()
	req.Version = version
	return req
}

// DescribeTopicPartitionsRequest describes the named topics, or all topics if none is named.
func DescribeTopicPartitionsRequest(names ...string) *kmsg.DescribeTopicPartitionsRequest {
	req := kmsg.NewPtrDescribeTopicPartitionsRequest()
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	return req
}

// ElectLeadersRequest asks for elections in partitions of one topic.
func ElectLeadersRequest(version int16, kind int8, topic string, partitions ...int32) *kmsg.ElectLeadersRequest {
	req := kmsg.NewPtrElectLeadersRequest()
	req.Version, req.ElectionType = version, kind
	req.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: partitions}}
	return req
}

// CreatePartitionsRequest raises a topic's partition count. Without assignments, the broker places the new ones.
func CreatePartitionsRequest(version int16, topic string, count int32, assignments ...[]int32) *kmsg.CreatePartitionsRequest {
	entry := kmsg.CreatePartitionsRequestTopic{Topic: topic, Count: count}
	for _, replicas := range assignments {
		entry.Assignment = append(entry.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
	}
	req := kmsg.NewPtrCreatePartitionsRequest()
	req.Version, req.Topics = version, []kmsg.CreatePartitionsRequestTopic{entry}
	return req
}

// ReassignRequest moves one partition to the given replicas. Nil cancels a move.
func ReassignRequest(version int16, topic string, partition int32, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Version = version
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic:      topic,
		Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
	}}
	return req
}

// AlterConfigsRequest is an IncrementalAlterConfigs for one resource. It sets each key=value, and deletes each bare key.
func AlterConfigsRequest(version int16, kind kmsg.ConfigResourceType, name string, settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, setting := range settings {
		key, value, hasValue := strings.Cut(setting, "=")
		config := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete}
		if hasValue {
			config.Op, config.Value = kmsg.IncrementalAlterConfigOpSet, &value
		}
		resource.Configs = append(resource.Configs, config)
	}
	return &kmsg.IncrementalAlterConfigsRequest{Version: version, Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
}

// ReplaceConfigsRequest is an AlterConfigs that leaves one resource with just these settings, each key=value.
func ReplaceConfigsRequest(version int16, kind kmsg.ConfigResourceType, name string, settings ...string) *kmsg.AlterConfigsRequest {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	return &kmsg.AlterConfigsRequest{Version: version, Resources: []kmsg.AlterConfigsRequestResource{resource}}
}

// DescribeConfigsRequest asks for the named settings of one resource, or for all if none is named, with their synonyms.
func DescribeConfigsRequest(version int16, kind kmsg.ConfigResourceType, name string, settings ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Version: version, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kind, ResourceName: name, ConfigNames: settings},
	}}
}

// Configure sets each key=value and deletes each bare key, and requires success.
func (c *Conn) Configure(kind kmsg.ConfigResourceType, name string, settings ...string) {
	c.t.Helper()
	if result := c.Do(AlterConfigsRequest(1, kind, name, settings...)).(*kmsg.IncrementalAlterConfigsResponse).Resources[0]; result.ErrorCode != 0 {
		c.t.Fatalf("configuring %q with %v: code %d", name, settings, result.ErrorCode)
	}
}

// Setting returns the value of one setting and its source, as in "5 from DYNAMIC_TOPIC_CONFIG", or "" if it is not described.
func (c *Conn) Setting(kind kmsg.ConfigResourceType, name, setting string) string {
	c.t.Helper()
	for _, described := range c.Do(DescribeConfigsRequest(4, kind, name, setting)).(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
		if described.Value != nil {
			return *described.Value + " from " + described.Source.String()
		}
	}
	return ""
}

// EpochEndRequest is a consumer's OffsetForLeaderEpoch for one partition.
func EpochEndRequest(version int16, topic string, partition, epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	entry := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
	entry.Partition, entry.LeaderEpoch = partition, epoch
	return &kmsg.OffsetForLeaderEpochRequest{Version: version, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic:      topic,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{entry},
	}}}
}
