package server

import (
	"context"
	"math"
	"slices"

	"millrace/internal/coordinator"
	"millrace/internal/errcode"
	"millrace/internal/txn"
)

// The versions of TxnOffsetCommit that know TRANSACTION_ABORTABLE, and that add their partition by themselves.
const (
	offsetCommitAbortable           = 4
	offsetCommitEpochPerTransaction = 5
)

// verifyPartitions asks the coordinator whether partitions are in a transaction, or adds them.
func (b *Broker) verifyPartitions(_ context.Context, _ string, _ txn.Producer, partitions []txn.Partition, _ bool) []errcode.Code {
	return slices.Repeat([]errcode.Code{errcode.CoordinatorNotAvailable}, len(partitions))
}

// clientsCode turns a coordinator's answer to verifyPartitions into one that the producer knows.
func clientsCode(code errcode.Code, knowsAbortable bool) errcode.Code {
	switch {
	case code == errcode.ProducerFenced:
		return errcode.InvalidProducerEpoch
	case code == errcode.TransactionAbortable && !knowsAbortable:
		return errcode.InvalidTxnState
	}
	return code
}

// guarded is the part of the group coordinator that joinTransaction needs.
type guarded interface {
	Guard(ctx context.Context, key string) (int32, coordinator.Guard, errcode.Code)
}

// joinTransaction gets leave to write a group's offsets in a transaction, for a TxnOffsetCommit of the given version.
func (c *call) joinTransaction(groups guarded, group, transactionalID string, producer txn.Producer, version int16) (coordinator.Transaction, errcode.Code) {
	index, guard, code := groups.Guard(c.ctx, group)
	guard.EpochPerTransaction = version >= offsetCommitEpochPerTransaction
	switch {
	case code != errcode.None:
	case producer.ID < 0 || producer.Epoch < 0:
		code = errcode.InvalidProducerIDMapping
	case !guard.EpochPerTransaction && !c.broker.settings.Transactions.VerifyPartitions:
		guard.Offset = math.MaxInt64
	default:
		code = c.broker.verifyPartitions(c.ctx, transactionalID, producer, []txn.Partition{{Topic: offsetsTopic, Index: index}}, guard.EpochPerTransaction)[0]
		if code = clientsCode(code, version >= offsetCommitAbortable); coordinatorIsAway(code) || code == errcode.ConcurrentTransactions {
			code = errcode.CoordinatorLoadInProgress // the others would send the client to look for its group's coordinator
		}
	}
	return coordinator.Transaction{ProducerID: producer.ID, ProducerEpoch: producer.Epoch, Guard: guard}, code
}
