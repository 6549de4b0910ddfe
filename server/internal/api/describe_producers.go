package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
)

// Any replica answers.
var describeProducersAPI = api{
	key: kmsg.DescribeProducers, minVersion: 0, maxVersion: 0, start: control(answerDescribeProducers),
	rule: needs(authz.ReadTopic),
}

func answerDescribeProducers(c *call, request *kmsg.DescribeProducersRequest) kmsg.Response {
	snapshot, response := c.Catalog.Current(), request.ResponseKind().(*kmsg.DescribeProducersResponse)
	seen := make(map[txn.Partition]bool) // or a small request could earn a huge response
	for _, asked := range request.Topics {
		answered := kmsg.DescribeProducersResponseTopic{Topic: asked.Topic}
		for _, index := range asked.Partitions {
			if key := (txn.Partition{Topic: asked.Topic, Index: index}); !seen[key] {
				seen[key] = true
				answered.Partitions = append(answered.Partitions, c.describeProducers(snapshot, key))
			}
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}

func (c *call) describeProducers(snapshot *catalog.Snapshot, asked txn.Partition) kmsg.DescribeProducersResponseTopicPartition {
	var states []producers.State
	partition, code := snapshot.ByName(asked.Topic).Replica(asked.Index, false)
	switch {
	case whyMissing(asked.Topic) == errcode.InvalidTopic:
		code = errcode.InvalidTopic
	case !c.may(authz.ReadTopic, asked.Topic):
		code = errcode.TopicAuthorizationFailed
	case partition != nil:
		states, code = partition.Producers()
	}
	described := kmsg.DescribeProducersResponseTopicPartition{Partition: asked.Index, ErrorCode: int16(code)}
	if code != errcode.None {
		return described
	}
	for _, s := range states {
		described.ActiveProducers = append(described.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: s.ID, ProducerEpoch: int32(s.Epoch), LastSequence: s.LastSequence, LastTimestamp: s.LastTimestamp,
			CoordinatorEpoch: s.CoordinatorEpoch, CurrentTxnStartOffset: s.TransactionStart,
		})
	}
	return described
}
