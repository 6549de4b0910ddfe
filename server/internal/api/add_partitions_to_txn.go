package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
	"millrace/server/internal/coordinators"
)

// Versions up to 3 are for producers. Later ones are for brokers, which may also just verify.
var addPartitionsToTxnAPI = api{
	key: kmsg.AddPartitionsToTxn, minVersion: 0, maxVersion: 5, start: waiting(answerAddPartitionsToTxn),
	rule: needs(authz.WriteTransaction, authz.WriteTopic).noting("From version 4: ClusterAction instead, on the inter-broker listener."),
}

type addedTopic = kmsg.AddPartitionsToTxnRequestTransactionTopic

func answerAddPartitionsToTxn(c *call, request *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	if request.Version >= 4 && !c.mayReplicate() {
		response.ErrorCode = int16(errcode.ClusterAuthorizationFailed)
		return response
	}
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
	var codes []errcode.Code
	if version < 4 {
		codes = c.refuseToAdd(asked.TransactionalID, partitions)
	}
	if codes == nil {
		codes = c.transactions().VerifyHere(c.ctx, asked.TransactionalID, txn.Producer{ID: asked.ProducerID, Epoch: asked.ProducerEpoch}, partitions, !asked.VerifyOnly)
	}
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

// refuseToAdd returns nil if a producer may add all the partitions, and else a code for each. None may add an internal one.
func (c *call) refuseToAdd(id string, partitions []txn.Partition) []errcode.Code {
	if !c.may(authz.WriteTransaction, id) {
		return coordinators.RepeatCode(errcode.TransactionalIDAuthorizationFailed, len(partitions))
	}
	snapshot, codes := c.Catalog.Current(), coordinators.RepeatCode(errcode.OperationNotAttempted, len(partitions))
	for i, p := range partitions {
		if catalog.IsInternal(p.Topic) || !c.may(authz.WriteTopic, p.Topic) {
			codes[i] = errcode.TopicAuthorizationFailed
		} else if _, code := snapshot.ByName(p.Topic).Replica(p.Index, false); code == errcode.UnknownTopicOrPartition {
			codes[i] = code
		}
	}
	if !slices.Contains(codes, errcode.TopicAuthorizationFailed) {
		return nil
	}
	return codes
}
