package coordinators

import (
	"context"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/controller"
	"millrace/internal/coordinator"
	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/errcode"
)

// The versions of TxnOffsetCommit that know TRANSACTION_ABORTABLE, and that add their partition by themselves.
const (
	offsetCommitAbortable           = 4
	offsetCommitEpochPerTransaction = 5
)

// RepeatCode returns the answer that is the same for each of several partitions.
func RepeatCode(code errcode.Code, count int) []errcode.Code {
	return slices.Repeat([]errcode.Code{code}, count)
}

// VerifyPartitions asks a transaction's coordinator, wherever it is, whether partitions are part of it, or to add them.
func (t *Transactions) VerifyPartitions(ctx context.Context, id string, producer txn.Producer, partitions []txn.Partition, add bool) []errcode.Code {
	leader := Of(t.options.Catalog.Current().Image, controller.TransactionsTopic, id)
	if leader == t.options.Settings.NodeID {
		return t.VerifyHere(ctx, id, producer, partitions, add)
	}
	asked := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: id, ProducerID: producer.ID, ProducerEpoch: producer.Epoch, VerifyOnly: !add}
	for topic, indexes := range txn.ByTopic(partitions) {
		asked.Topics = append(asked.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: topic, Partitions: indexes})
	}
	request := &kmsg.AddPartitionsToTxnRequest{Version: 5, Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{asked}}
	var codes []errcode.Code
	response, answered := t.verifyingPeers.Ask(ctx, t.options.Catalog.Current(), leader, request).(*kmsg.AddPartitionsToTxnResponse)
	if answered && len(response.Transactions) == 1 {
		for _, topic := range response.Transactions[0].Topics {
			for _, p := range topic.Partitions {
				codes = append(codes, errcode.Code(p.ErrorCode))
			}
		}
	}
	// The coordinator may not have heard of a new topic yet.
	if len(codes) != len(partitions) || slices.Contains(codes, errcode.UnknownTopicOrPartition) {
		return RepeatCode(errcode.CoordinatorNotAvailable, len(partitions))
	}
	return codes
}

// NextCoordinatorEpoch is taken before VerifyPartitions. A marker of that epoch or a later one shows that
// the answer may be a deposed coordinator's.
func (t *Transactions) NextCoordinatorEpoch(id string) int32 {
	topic := t.options.Catalog.Current().Image.Topic(controller.TransactionsTopic)
	if topic == nil {
		return 0
	}
	return topic.Partitions[coordinator.PartitionFor(id, len(topic.Partitions))].LeaderEpoch + 1
}

// StartVerifying is VerifyPartitions for a thread that must not wait. Unless it returns an error, as when
// the broker is stopping, it calls then once, on any thread.
func (t *Transactions) StartVerifying(id string, producer txn.Producer, partitions []txn.Partition, add bool, then func([]errcode.Code)) error {
	isCoordinator := Of(t.options.Catalog.Current().Image, controller.TransactionsTopic, id) == t.options.Settings.NodeID
	if !isCoordinator || len(partitions) > txn.MaxBriefPartitions {
		return t.options.Tasks.Go(kmsg.Produce.Name(), func(ctx context.Context) { then(t.VerifyPartitions(ctx, id, producer, partitions, add)) })
	}
	if refusals := t.checkPartitions(partitions); refusals != nil {
		then(refusals)
		return nil
	}
	StartTransaction(context.Background(), t, id, verification(id, producer, partitions, add), func(codes []errcode.Code, code errcode.Code) {
		then(verdict(codes, code, len(partitions)))
	})
	return nil
}

// VerifyHere is VerifyPartitions for an id that this broker coordinates.
func (t *Transactions) VerifyHere(ctx context.Context, id string, producer txn.Producer, partitions []txn.Partition, add bool) []errcode.Code {
	if refusals := t.checkPartitions(partitions); refusals != nil {
		return refusals
	}
	codes, code := AskTransaction(ctx, t, id, verification(id, producer, partitions, add))
	return verdict(codes, code, len(partitions))
}

// checkPartitions returns nil if all of them can be part of a transaction.
func (t *Transactions) checkPartitions(partitions []txn.Partition) (refusals []errcode.Code) {
	snapshot, codes := t.options.Catalog.Current(), RepeatCode(errcode.OperationNotAttempted, len(partitions))
	for i, p := range partitions {
		switch topic := snapshot.ByName(p.Topic); {
		case topic == nil || p.Index < 0 || int(p.Index) >= len(topic.Partitions):
			codes[i] = errcode.UnknownTopicOrPartition
		case topic.Internal && topic.Name != controller.OffsetsTopic: // it would take no marker
			codes[i] = errcode.InvalidTopic
		default:
			partitions[i].Topic = topic.Name // so that all transactions share one copy
		}
	}
	if slices.ContainsFunc(codes, func(code errcode.Code) bool { return code != errcode.OperationNotAttempted }) {
		return codes
	}
	return nil
}

// verification is the machine's part of VerifyPartitions.
func verification(id string, producer txn.Producer, partitions []txn.Partition, add bool) func(*txn.Machine, func([]errcode.Code)) {
	return func(m *txn.Machine, reply func([]errcode.Code)) {
		if add {
			m.Add(id, producer, partitions, func(code errcode.Code) { reply(RepeatCode(code, len(partitions))) })
		} else {
			reply(m.Verify(id, producer, partitions))
		}
	}
}

// verdict returns the machine's answer, or for each partition why there is none.
func verdict(answer []errcode.Code, failure errcode.Code, partitions int) []errcode.Code {
	if failure != errcode.None {
		return RepeatCode(failure, partitions)
	}
	return answer
}

// ProducersCode turns a coordinator's answer to VerifyPartitions into one that the producer knows.
func ProducersCode(code errcode.Code, knowsAbortable bool) errcode.Code {
	switch {
	case code == errcode.ProducerFenced:
		return errcode.InvalidProducerEpoch
	case code == errcode.TransactionAbortable && !knowsAbortable:
		return errcode.InvalidTxnState
	}
	return code
}

// JoinOffsets gets leave to write a group's offsets in a transaction, for a TxnOffsetCommit of the given version.
func (t *Transactions) JoinOffsets(ctx context.Context, group, transactionalID string, producer txn.Producer, version int16) (coordinator.Transaction, errcode.Code) {
	index, guard, code := t.groups.Guard(ctx, group)
	guard.EpochPerTransaction = version >= offsetCommitEpochPerTransaction
	switch {
	case code != errcode.None:
	case producer.ID < 0 || producer.Epoch < 0:
		code = errcode.InvalidProducerIDMapping
	case !guard.EpochPerTransaction && !t.options.Settings.Transactions.VerifyPartitions:
		guard.Offset = math.MaxInt64
	default:
		guard.DeposedAt = t.NextCoordinatorEpoch(transactionalID)
		code = t.VerifyPartitions(ctx, transactionalID, producer, []txn.Partition{{Topic: controller.OffsetsTopic, Index: index}}, guard.EpochPerTransaction)[0]
		code = ProducersCode(code, version >= offsetCommitAbortable)
		if IsAway(code) || code == errcode.ConcurrentTransactions {
			code = errcode.CoordinatorLoadInProgress // the others would send the client to look for its group's coordinator
		}
	}
	return coordinator.Transaction{ProducerID: producer.ID, ProducerEpoch: producer.Epoch, Guard: guard}, code
}
