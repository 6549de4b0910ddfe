package simulation

import (
	"slices"

	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
	"millrace/internal/storage/inventory"
)

// This file tells the controller what has become of a broker's replicas. The rules are those that package replicas
// follows. Only the waiting and the retries are its own.

const (
	replicaSuspended Occurrence = "replica suspended"
	replicaResumed   Occurrence = "replica resumed"
)

func (p *process) member() metadata.Member { return metadata.Member{ID: p.id, Epoch: p.epoch} }

// report is made again with each heartbeat, for as long as the metadata does not show it.
func (p *process) report(command metadata.Command) {
	q := &p.world.quorum
	q.receive(heartbeats, p.id, func() { q.propose(command) })
}

// lossReport is a call to the controller that takes effect once, however often it is sent.
type lossReport struct {
	partitions []*partition
	term       int    // of the controller that has taken it, or -1
	index      uint64 // of its last entry, once that has committed
}

// reportLosses reports whether the cluster has heard of all that have been found.
func (p *process) reportLosses() (heard bool) {
	if r := p.lossReport; r != nil && r.index > 0 && r.index <= p.image.Index() {
		for _, part := range r.partitions {
			part.handle.LossReported()
		}
		p.lossReport = nil
	}
	if p.lossReport == nil {
		p.lossReport = p.findLosses()
	}
	r, q := p.lossReport, &p.world.quorum
	if r == nil {
		return true
	}
	var ids []metadata.PartitionID
	for _, part := range r.partitions {
		ids = append(ids, partitionID(part.index))
	}
	var withdrawal metadata.VoidFetches
	if p.ready {
		withdrawal = replica.Withdraw(p.image, p.id, ids)
	}
	commands := replica.Report(p.image, p.member(), ids)
	q.receive(heartbeats, p.id, func() {
		if r.index == 0 && r.term != q.term {
			r.term = q.term
			if len(withdrawal.Partitions) > 0 {
				q.propose(withdrawal)
			}
			q.propose(commands[0])
			q.proposeThen(commands[1], func() { r.index = q.image.Index() })
		}
	})
	return false
}

func (p *process) findLosses() (found *lossReport) {
	for _, part := range p.partitions {
		if part == nil || !part.handle.Lost() {
			continue
		}
		if found == nil {
			found = &lossReport{term: -1}
		}
		found.partitions = append(found.partitions, part)
		part.handle.AmendInventory(func(entry *inventory.Entry) { entry.NoteDamaged(p.id, part.described(), false) })
	}
	return found
}

// described returns the partition as its broker's metadata has it.
func (p *partition) described() *metadata.Partition {
	return &p.host.image.TopicByID(topicID).Partitions[p.index]
}

func (p *partition) offer() {
	image, state := p.host.image, p.described()
	if !image.NeedsRecovery(state) {
		return
	}
	if image.Level() < metadata.Level2 {
		if p.host.disk.harmed[p.index] { // Level 1 has no offers, so the operator has to finish the upgrade.
			p.world.quorum.propose(metadata.RaiseLevel{Level: metadata.Level2})
		}
		return
	}
	offer, made := p.handle.Offer()
	offer.Offer.Member = p.host.member()
	if made && offer.Adds(state) {
		p.host.report(metadata.OfferReplicas{Offers: []metadata.ReplicaOffer{offer}})
	}
}

func (p *process) reportSick() { p.eachPartition((*partition).reportSick) }

func (p *partition) reportSick() {
	host := p.host
	diagnosis := replica.Diagnose(p.handle, host.id, p.described(), host.image.Level())
	if diagnosis == replica.ReportNothing || diagnosis == replica.AwaitRecovery {
		return
	}
	ids := []metadata.PartitionID{partitionID(p.index)}
	switch diagnosis {
	case replica.ReportFailed:
		host.report(metadata.LoseReplicas{Broker: host.id, BrokerEpoch: host.epoch, Partitions: ids})
	case replica.Suspend:
		p.world.note(replicaSuspended, "%v", p)
		host.report(metadata.SuspendReplicas{Broker: host.member(), Partitions: ids})
	default:
		p.world.note(replicaResumed, "%v", p)
		p.checkSound()
		host.report(metadata.SuspendReplicas{Broker: host.member(), Partitions: ids, Resume: true})
	}
}

// checkSound goes by the model, and not by what the engine believes.
func (p *partition) checkSound() {
	host := p.host
	if p.log == nil || p.log.failure != nil || host.declaredHung || host.diskHasFailed {
		p.world.fail(ruleResumption, "%v is resumed, though it cannot serve", p)
	}
}

func sortedByIndex(ids []metadata.PartitionID) []metadata.PartitionID {
	slices.SortFunc(ids, func(a, b metadata.PartitionID) int { return int(a.Partition - b.Partition) })
	return ids
}
