// Package txn is the transaction coordinator.
package txn

// Producer is one incarnation of a transactional id.
type Producer struct {
	ID    int64
	Epoch int16
}

// Partition is one that a transaction writes to.
type Partition struct {
	Topic string
	Index int32
}
