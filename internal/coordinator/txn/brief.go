package txn

// An event is brief while its transaction has no more than so many partitions, and requests that wait for its markers.
const (
	MaxBriefPartitions = 256
	maxBriefWaiters    = 4
)

// IsBrief reports whether an End, or an Add or Verify of up to MaxBriefPartitions, takes only microseconds for an id.
func (m *Machine) IsBrief(id string) bool {
	t := m.byID[id]
	return t == nil || t.isBrief()
}

func (t *transaction) isBrief() bool {
	return len(t.Partitions)+t.waitingPartitions <= MaxBriefPartitions && t.waiters.Len() <= maxBriefWaiters
}

// MayNeedID reports whether the producer is about to run out of epochs. If not, the result of its End never has NeedsID.
func (p Producer) MayNeedID() bool { return p.Epoch >= fencingEpoch-1 }
