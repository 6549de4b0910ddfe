package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/auth/acl"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
)

// Consumers ask this after a change of leader, to learn whether what they read was truncated.
var offsetForLeaderEpochAPI = api{
	key: kmsg.OffsetForLeaderEpoch, minVersion: 0, maxVersion: 4, start: control(answerOffsetForLeaderEpoch),
	rule: needs(authz.DescribeTopic).noting("Or ClusterAction on the cluster."),
}

func answerOffsetForLeaderEpoch(c *call, request *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	snapshot := c.Catalog.Current()
	response := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	for _, t := range request.Topics {
		answered := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		allowed := c.holds(authz.ClusterAction, acl.ClusterName) || c.may(authz.DescribeTopic, t.Topic)
		for _, p := range t.Partitions {
			end := noOffset
			partition, code := snapshot.ByName(t.Topic).Replica(p.Partition, false)
			if !allowed {
				code = errcode.TopicAuthorizationFailed
			} else if partition != nil {
				end, code = partition.EndOfEpoch(p.CurrentLeaderEpoch, p.LeaderEpoch)
			}
			answered.Partitions = append(answered.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: p.Partition, ErrorCode: int16(code), LeaderEpoch: end.LeaderEpoch, EndOffset: end.Offset,
			})
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}
