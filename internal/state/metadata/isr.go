package metadata

import "slices"

// AlterPartitions carries a leader's changes to its ISRs. It has no outcome: the leader reads the result
// from the image. So a change whose epochs all match raises the PartitionEpoch even if nothing else comes
// of it, and any other change is ignored.
type AlterPartitions struct {
	Broker      int32
	BrokerEpoch int64
	Changes     []ISRChange
}

// ISRChange is the ISR that a leader wants, with the state that it saw. By leaving itself out, it resigns, and counts
// as one that may have lost records. One that has them all gives its own Epoch as StepsAside.
type ISRChange struct {
	Topic                                  TopicID
	Partition, LeaderEpoch, PartitionEpoch int32
	ISR                                    []Member
}

// StepsAside takes a leader out of the ISR as SuspendReplicas would, so that it stays eligible. It needs feature level 2.
const StepsAside = -2

// Member is a replica, with the registration under which the leader saw it catch up.
type Member struct {
	ID    int32
	Epoch int64
}

func (c AlterPartitions) apply(next *Image) Outcome {
	if next.registration(c.Broker, c.BrokerEpoch) == nil {
		return Outcome{}
	}
	d := newDraft(next)
	for _, change := range c.Changes {
		// The only error is that the topic has been deleted, which the image tells too.
		_ = d.change(PartitionID{change.Topic, change.Partition}, func(p *Partition, _ rules) error {
			isCurrent := p.LeaderEpoch == change.LeaderEpoch && p.PartitionEpoch == change.PartitionEpoch
			if p.Leader == c.Broker && isCurrent {
				next.alterISR(p, change.ISR)
			}
			return nil
		})
	}
	d.commit()
	return Outcome{}
}

func (im *Image) alterISR(p *Partition, wanted []Member) {
	var isr []int32
	for _, m := range wanted {
		// A newcomer that has registered again since it caught up may have come back empty.
		mayJoin := slices.Contains(p.Replicas, m.ID) && im.Eligible(m.ID, m.Epoch)
		if slices.Contains(p.ISR, m.ID) || mayJoin {
			isr = with(isr, m.ID)
		}
	}
	switch {
	case slices.Contains(wanted, Member{p.Leader, StepsAside}):
		isr, p.Failed = without(isr, p.Leader), with(p.Failed, p.Leader)
	case !slices.Contains(isr, p.Leader):
		p.distrust(p.Leader, false)
		p.Failed = with(p.Failed, p.Leader)
	}
	p.setISR(isr)
	p.PartitionEpoch++
}
