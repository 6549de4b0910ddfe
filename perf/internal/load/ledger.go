package load

// ledger checks in constant space that the offsets acknowledged for a partition continue from zero with no gap
// and no repeat. Connections that share the partition see them in any order, so it compares the sum of their
// hashes with that of the offsets due.
type ledger struct {
	records int64
	balance uint64
}

// acknowledge enters a batch. All the batches of a partition must have the same number of records.
func (l *ledger) acknowledge(offset, records int64) {
	l.balance += scramble(offset) - scramble(l.records)
	l.records += records
}

// balanced means something only when no request is in flight.
func (l *ledger) balanced() bool { return l.balance == 0 }

// scramble is far from linear, so that one offset too high cannot make up for another too low.
func scramble(offset int64) uint64 {
	const oddMultiplier = 0x9e3779b97f4a7c15
	x := uint64(offset) * oddMultiplier
	x = (x ^ x>>32) * oddMultiplier
	return x ^ x>>32
}
