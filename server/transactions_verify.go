package server

import (
	"context"
	"slices"

	"millrace/internal/errcode"
)

// transactionRef names a producer's current transaction.
type transactionRef struct {
	id            string
	producerID    int64
	producerEpoch int16
}

type topicPartition struct {
	topic string
	index int32
}

// verifyPartitions asks the coordinator whether partitions are in a transaction, or adds them.
func (b *Broker) verifyPartitions(_ context.Context, _ transactionRef, partitions []topicPartition, _ bool) []errcode.Code {
	return slices.Repeat([]errcode.Code{errcode.CoordinatorNotAvailable}, len(partitions))
}
