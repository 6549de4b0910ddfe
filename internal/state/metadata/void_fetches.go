package metadata

// VoidFetches has leaders begin a new epoch, in which they refuse the fetches that are still on their way. It is for followers
// that are about to be emptied while their broker runs. A late fetch would vouch for their records, and bring them back into the ISR.
type VoidFetches struct {
	Partitions []FetchedEpoch
}

// FetchedEpoch is the last leader epoch in which a replica can have fetched. If the partition is past it, nothing needs doing.
type FetchedEpoch struct {
	PartitionID
	LeaderEpoch int32
}

func (c VoidFetches) apply(next *Image) Outcome {
	d := newDraft(next)
	for _, fetched := range c.Partitions {
		// The only error is that the topic has been deleted, which the image tells too.
		_ = d.change(fetched.PartitionID, func(p *Partition, _ rules) error {
			if p.LeaderEpoch == fetched.LeaderEpoch && p.Leader != NoLeader {
				p.LeaderEpoch++
			}
			return nil
		})
	}
	d.commit()
	return Outcome{}
}

func (c VoidFetches) encode(e *encoder) {
	e.begin(kindVoidFetches)
	encodeList(e, c.Partitions, func(fetched FetchedEpoch) {
		e.partitionID(fetched.PartitionID)
		e.int32(fetched.LeaderEpoch)
	})
}

func (d *decoder) voidFetches() VoidFetches {
	return VoidFetches{decodeList(d, func() FetchedEpoch { return FetchedEpoch{d.partitionID(), d.int32()} })}
}
