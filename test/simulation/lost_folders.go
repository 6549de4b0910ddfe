package simulation

import (
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

// This file has replicas lose their folders while the broker's disk stays the same, and does what the engine and the server do about it.

const lossFound Occurrence = "lost records found at a start"

func (p *partition) holding() *holding { return p.host.disk.inventory[p.index] }

func (p *partition) noteAcknowledged() {
	if p.usable() {
		p.replica.UpdateAcknowledged(&p.holding().Acknowledged, p.log)
		p.noteAllSynced()
	}
}

// loseFolder leaves a stopped broker so many records of a replica.
func (b *broker) loseFolder(partition int32, keep int64) {
	if log := b.disk.logs[partition]; log != nil {
		l := b.world.ledgers[partition]
		l.loseData(b)
		l.damage[b.id].folderLost = true
		log.truncate(keep)
		if keep == 0 {
			b.disk.logs[partition] = nil
		}
	}
}

// loseFolderAtRandom removes a folder, empties it or shortens its log.
func loseFolderAtRandom(b *broker) {
	w := b.world
	b.kill()
	l := oneOf(w.random, w.ledgers...)
	b.loseFolder(l.index, oneOf(w.random, 0, w.between(0, l.committed.End())))
}

// checkHolding takes a replica that has just been opened offline if it lacks what it held.
func (p *partition) checkHolding(state *metadata.Partition) {
	if h := p.holding(); !replica.Reaches(p.log, h.End) {
		p.world.note(lossFound, "%v ends at %d, and held %+v", p, p.log.End(), *h)
		certainty := metadata.Exactly
		if h.End.Epoch == epochs.None { // A power cut has lowered it.
			certainty = metadata.AtLeast
		}
		h.NoteComplete(p.host.id, state, certainty)
		p.failed, p.lost = true, true
	}
}

func (p *process) member() metadata.Member { return metadata.Member{ID: p.id, Epoch: p.epoch} }

// unreported returns the replicas that have lost records, and that the cluster still counts on.
func (p *process) unreported() (ids []metadata.PartitionID) {
	p.eachPartition(func(part *partition) {
		if part.lost && part.replica.State().CountsOn(p.id) && !p.reported {
			ids = append(ids, metadata.PartitionID{Topic: topicID, Partition: part.index})
		}
	})
	return ids
}

// account sends what the controller has to hear of this broker's replicas, and reports whether the broker may be unfenced.
func (p *process) account() bool {
	q := &p.world.quorum
	if ids := p.unreported(); len(ids) > 0 {
		reports := replica.Report(p.image, p.member(), ids)
		q.receive(heartbeats, p.id, func() {
			for _, report := range reports {
				if !p.reported {
					q.propose(report)
				}
			}
		})
		return false
	}
	p.reported = true
	p.eachPartition((*partition).offer)
	return true
}

func (p *partition) offer() {
	image, state, q := p.host.image, p.replica.State(), &p.world.quorum
	isOffline := p.failed && !p.lost
	if !image.NeedsRecovery(state) || isOffline {
		return
	}
	if image.Level() < metadata.Level2 {
		if p.lost { // Level 1 has no offers, so the operator has to finish the upgrade.
			q.propose(metadata.RaiseLevel{Level: metadata.Level2})
		}
		return
	}
	var log replica.Log
	if !p.lost {
		log = p.log
	}
	offer := p.holding().Offer(state, log, p.log.End())
	offer.PartitionID, offer.Offer.Member = metadata.PartitionID{Topic: topicID, Partition: p.index}, p.host.member()
	if offer.Adds(state) {
		q.receive(heartbeats, p.host.id, func() { q.propose(metadata.OfferReplicas{Offers: []metadata.ReplicaOffer{offer}}) })
	}
}

// recoverFromLoss opens a lost replica again once it has a leader: empty, or as it is if it is to lead itself.
func (p *process) recoverFromLoss(index int32, state *metadata.Partition) {
	if !p.partitions[index].lost || !p.reported || state.Leader == metadata.NoLeader {
		return
	}
	if state.Leader != p.id {
		p.disk.logs[index] = nil
	}
	p.disk.inventory[index] = nil
	p.partitions[index] = openPartition(p, index)
}
