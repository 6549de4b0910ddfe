package metadata

import "slices"

// SuspendReplicas says that some of a broker's replicas cannot serve for now, as their disk hangs, or that they can again.
// They have lost nothing, so they leave the ISR as those of a fenced broker do, and stay eligible. Until they are resumed
// they count as Failed, and so are not elected. It does nothing if the registration has been superseded.
type SuspendReplicas struct {
	Broker     Member
	Resume     bool
	Partitions []PartitionID
}

func (c SuspendReplicas) apply(next *Image) Outcome {
	self := c.Broker.ID
	if next.registration(self, c.Broker.Epoch) == nil {
		return Outcome{}
	}
	d := newDraft(next)
	for _, id := range c.Partitions {
		// The only error is that the topic has been deleted, which the image tells too.
		_ = d.change(id, func(p *Partition, _ rules) error {
			if c.Resume {
				p.Failed = without(p.Failed, self)
			} else if slices.Contains(p.Replicas, self) {
				p.withdrawOffer(self)
				p.setISR(without(p.ISR, self))
				p.Failed = with(p.Failed, self)
			}
			return nil
		})
	}
	d.commit()
	return Outcome{}
}

func (c SuspendReplicas) encode(e *encoder) {
	e.begin(kindSuspendReplicas)
	e.member(c.Broker)
	e.bool(c.Resume)
	encodeList(e, c.Partitions, e.partitionID)
}

func (d *decoder) suspendReplicas() SuspendReplicas {
	return SuspendReplicas{d.member(), d.bool(), decodeList(d, d.partitionID)}
}
