package server

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/txn"
)

// Versions up to 3 are for producers. Later ones are for brokers, which may also just verify.
var addPartitionsToTxnAPI = api{key: kmsg.AddPartitionsToTxn, minVersion: 0, maxVersion: 5, start: waiting(answerAddPartitionsToTxn)}

type addedTopic = kmsg.AddPartitionsToTxnRequestTransactionTopic

func answerAddPartitionsToTxn(c *call, request *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	for _, asked := range request.Transactions {
		response.Transactions = append(response.Transactions, c.addPartitions(asked, request.Version))
	}
	if request.Version >= 4 {
		return response
	}
	asked := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: request.TransactionalID, ProducerID: request.ProducerID, ProducerEpoch: request.ProducerEpoch}
	for _, topic := range request.Topics {
		asked.Topics = append(asked.Topics, addedTopic(topic))
	}
	for _, topic := range c.addPartitions(asked, request.Version).Topics {
		result := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			result.Partitions = append(result.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (c *call) addPartitions(asked kmsg.AddPartitionsToTxnRequestTransaction, version int16) kmsg.AddPartitionsToTxnResponseTransaction {
	var partitions []txn.Partition
	for _, topic := range asked.Topics {
		partitions = appendPartitions(partitions, topic.Topic, topic.Partitions)
	}
	codes := c.broker.joinHere(c.ctx, asked.TransactionalID, txn.Producer{ID: asked.ProducerID, Epoch: asked.ProducerEpoch}, partitions, !asked.VerifyOnly)
	answered := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: asked.TransactionalID}
	for _, topic := range asked.Topics {
		result := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			result.Partitions = append(result.Partitions, kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: index, ErrorCode: fencedAs(codes[0], version >= 2)})
			codes = codes[1:]
		}
		answered.Topics = append(answered.Topics, result)
	}
	return answered
}
