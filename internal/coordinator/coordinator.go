// Package coordinator runs state machines whose state is a replicated, compacted topic: the group
// coordinator and the transaction coordinator.
//
// Each partition that this broker leads is a Shard, with one Machine, whose events run one at a time. A machine
// changes its state at once and writes records that say the same. Its replies are held back until
// all that it has written is committed, so nobody hears of a state that a failover could undo.
// Nothing is ever rolled back: if a write fails, the machine is thrown away and loaded again.
package coordinator

import (
	"context"
	"math"
	"unicode/utf16"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
)

// Machine is the state of one partition. Its code runs in its shard's events, and must not wait.
type Machine interface {
	// Replay is lent each entry of the log in turn, and after Loaded each new marker.
	// An error keeps the partition from being served.
	Replay(Entry) error
	// Loaded says that the log has been read. From now on the machine may write and set timers.
	Loaded()
}

// Record is what a machine writes. A nil value deletes the key.
type Record struct{ Key, Value []byte }

// Entry is a record or a marker in the log.
type Entry struct {
	Record
	Offset, TimestampMs int64
	// ProducerID is that of the entry's transaction, or NoProducer.
	ProducerID int64
	// Marker, unless it is nil, ends that transaction, and there is no record.
	Marker *batch.Marker
}

// NoProducer is the producer of an entry outside any transaction.
const NoProducer = -1

// Transaction is a producer's permission to write to one partition.
type Transaction struct {
	ProducerID    int64
	ProducerEpoch int16
	// Guard was taken before the transaction's coordinator was asked.
	Guard Guard
}

// Guard is where a log ended at some moment. A marker that has come since voids the permission.
type Guard struct {
	LeaderEpoch int32
	Offset      int64
	// EpochPerTransaction says that the producer's epoch rises with each marker (KIP-890).
	EpochPerTransaction bool
	// DeposedAt is that of producers.BatchInfo.
	DeposedAt int32
}

// Log is a partition under one leader epoch. Its methods may wait, except Submit.
type Log interface {
	// Scan lends visit every batch, committed or not, and returns the offset that follows them.
	Scan(ctx context.Context, visit func(batch.Batch) error) (end int64, err error)
	// Store appends a batch, which it does not keep. Unless it refuses, it calls committed once, on
	// any thread, when the replicas have the batch or never will. An empty batch stores nothing, and
	// waits for those before it. The guard counts for a transaction's records and markers only.
	Store(b batch.Batch, guard Guard, committed func(errcode.Code)) errcode.Code
	// Submit is Store for any thread, and for a batch outside a transaction. It calls stored with what Store
	// would return, on any thread and before committed. Neither function may wait.
	Submit(b batch.Batch, stored, committed func(errcode.Code))
}

// PartitionFor returns the partition that holds a key. It is Kafka's choice, made from Java's hash of a string.
func PartitionFor(key string, partitions int) int32 {
	var hash int32
	var units [2]uint16
	for _, r := range key {
		for _, unit := range utf16.AppendRune(units[:0], r) {
			hash = 31*hash + int32(unit)
		}
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % int32(partitions)
}
