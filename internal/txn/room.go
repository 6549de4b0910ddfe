package txn

import "millrace/internal/coordinator"

// A transactional id counts once toward the limit, and once more for each so many bytes of its name
// and partitions of its transaction.
const (
	nameBytesPerWeight  = 256
	partitionsPerWeight = 16
)

func (s *Status) weight() int {
	return 1 + len(s.ID)/nameBytesPerWeight + len(s.Partitions)/partitionsPerWeight
}

func (m *Machine) uncount(t *transaction) {
	if m.weight -= t.weight(); t.idleAt != nil {
		m.idle.Remove(t.idleAt)
		t.idleAt = nil
	}
}

func (m *Machine) drop(id string) {
	if t := m.byID[id]; t != nil {
		m.uncount(t)
		delete(m.byID, id)
	}
}

func (m *Machine) forget(t *transaction) {
	if m.shard.Write(coordinator.Record{Key: encodeKey(t.ID)}) == nil {
		m.drop(t.ID)
	}
}

// makeRoom forgets the ids that have gone longest without a transaction, until a status fits the limit.
// It reports false if those with one are too many.
func (m *Machine) makeRoom(next *Status) bool {
	own, growth := m.byID[next.ID], next.weight()
	if own != nil {
		growth -= own.weight()
	}
	limit := max(m.options.MaxIDs/m.shard.Partitions(), 1)
	for oldest := m.idle.Front(); growth > 0 && m.weight+growth > limit; {
		if oldest == nil || next.weight() > limit {
			return false
		}
		t := oldest.Value.(*transaction)
		if oldest = oldest.Next(); t != own {
			m.forget(t)
		}
	}
	return true
}

func (m *Machine) expire() {
	beforeMs := m.shard.NowMs() - m.options.IDExpiration.Milliseconds()
	for oldest := m.idle.Front(); oldest != nil && m.shard.Writable(); {
		t := oldest.Value.(*transaction)
		if oldest = oldest.Next(); t.UpdatedMs <= beforeMs {
			m.forget(t)
		}
	}
}
