package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/coordinator"
	"millrace/internal/coordinator/group"
	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
)

// Version 3 names the member, 5 adds its partition to the transaction by itself, and 6 has topic ids
// and the errors of the consumer protocol.
var txnOffsetCommitAPI = api{
	key: kmsg.TxnOffsetCommit, minVersion: 0, maxVersion: 6, start: waiting(answerTxnOffsetCommit),
	rule: needs(authz.WriteTransaction, authz.ReadGroup, authz.ReadTopic),
}

func answerTxnOffsetCommit(c *call, request *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	plan := c.planCommit(&group.Commit{
		Group: request.Group, MemberID: request.MemberID, InstanceID: request.InstanceID, Generation: request.Generation,
		KnowsEpochs: request.Version >= 6, RetentionMs: -1,
	}, request.Version >= 6)
	if !c.may(authz.WriteTransaction, request.TransactionalID) {
		plan.refusal = errcode.TransactionalIDAuthorizationFailed
	}
	response := &kmsg.TxnOffsetCommitResponse{Version: request.Version}
	for _, t := range request.Topics {
		results := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			results[i].Partition = p.Partition
			plan.add(t.Topic, t.TopicID, &results[i].ErrorCode, group.CommitOffset{
				Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: valueOr(p.Metadata, ""), TimestampMs: -1,
			})
		}
		response.Topics = append(response.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: results})
	}
	if len(plan.Offsets) == 0 {
		return response
	}
	code := c.commitInTransaction(request, plan.Commit)
	if code == errcode.CoordinatorLoadInProgress && request.Version < 2 { // those clients would give up
		code = errcode.CoordinatorNotAvailable
	}
	plan.answer(code)
	return response
}

func (c *call) commitInTransaction(request *kmsg.TxnOffsetCommitRequest, commit *group.Commit) errcode.Code {
	if request.Group == "" {
		return errcode.InvalidGroupID
	}
	producer := txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}
	transaction, code := c.transactions().JoinOffsets(c.ctx, request.Group, request.TransactionalID, producer, request.Version)
	if code != errcode.None {
		return code
	}
	commit.Transaction = &transaction
	refusal, code := coordinator.Call(c.ctx, c.groups().Service, commit.Group, func(m *group.Machine) errcode.Code { return m.Commit(commit) })
	return cmp.Or(code, refusal)
}
