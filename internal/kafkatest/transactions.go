package kafkatest

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Transactor is one incarnation of a transactional id. Its methods build requests.
type Transactor struct {
	Name  string
	ID    int64
	Epoch int16
}

// NewTransactor waits for the id's coordinator on a standalone broker, and fences its earlier producers.
func (c *Conn) NewTransactor(name string) Transactor {
	c.t.Helper()
	var granted *kmsg.InitProducerIDResponse
	Eventually(c.t, "the coordinator grants an epoch to "+name, func() bool {
		c.Do(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: name, CoordinatorType: 1})
		granted = c.Do(Transactor{name, -1, -1}.Init(4)).(*kmsg.InitProducerIDResponse)
		return granted.ErrorCode != kerr.ConcurrentTransactions.Code && !kerr.IsRetriable(kerr.ErrorForCode(granted.ErrorCode))
	})
	if err := kerr.ErrorForCode(granted.ErrorCode); err != nil {
		c.t.Fatalf("InitProducerId for %s: %v", name, err)
	}
	return Transactor{name, granted.ProducerID, granted.ProducerEpoch}
}

// Init asks for the next epoch, with a timeout of ten minutes.
func (x Transactor) Init(version int16) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: version, TransactionalID: &x.Name, TransactionTimeoutMillis: 600_000, ProducerID: x.ID, ProducerEpoch: x.Epoch}
}

// Add adds partitions of one topic to the transaction, in a version up to 3.
func (x Transactor) Add(version int16, topic Topic, partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		Version: version, TransactionalID: x.Name, ProducerID: x.ID, ProducerEpoch: x.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic.Name, Partitions: partitions}},
	}
}

// Produce writes a batch in the transaction. From version 12, that adds the partition.
func (x Transactor) Produce(version int16, topic Topic, partition, sequence int32, batch Batch) *kmsg.ProduceRequest {
	batch.EditHeader = func(header *kmsg.RecordBatch) { header.Attributes |= TransactionalBit }
	req := ProduceRequest(version, topic, partition, batch.From(x.ID, x.Epoch, sequence).Bytes())
	req.TransactionID = &x.Name
	return req
}

// End commits or aborts. From version 5, that raises the epoch.
func (x Transactor) End(version int16, commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: version, TransactionalID: x.Name, ProducerID: x.ID, ProducerEpoch: x.Epoch, Commit: commit}
}
