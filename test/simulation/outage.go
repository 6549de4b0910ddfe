package simulation

import (
	"slices"

	"millrace/internal/state/metadata"
)

const (
	promisesForfeited Occurrence = "caching partition taken beyond the bound"
	ledAfterOutage    Occurrence = "leader after an outage, with brokers still down"
	operatorElected   Occurrence = "unclean election by the operator"
)

// mayHaveOutage spares transactions the loss of a caching partition's records, which would break them in every way.
func (w *world) mayHaveOutage() bool {
	return w.applicationCount == 0 || w.everyLedger((*ledger).alwaysDurable)
}

// cutAllPower takes down the controller for a time, and every broker. A partition that has cached its writes may lose records then.
func (w *world) cutAllPower(ms int64, cut func(*broker)) {
	w.quorum.depose(ms)
	for _, b := range w.brokers {
		cut(b)
	}
	for _, l := range w.ledgers {
		if !l.alwaysDurable() && !l.bears(nil) {
			w.note(promisesForfeited, "partition %d", l.index)
			l.forfeited = true
			if slices.ContainsFunc(l.damage[:], func(d damage) bool { return d.diskLacks }) {
				w.repeat(w.sessionMs, l.actAsOperator)
			}
		}
	}
}

// actAsOperator is for a partition that an outage has hit before the controller knew of a lost disk or folder. The empty
// replica may then be elected as the last resort, after which no other can be shown to have the committed records.
func (l *ledger) actAsOperator() bool {
	w, state := l.world, l.state()
	hasNotOffered := func(id int32) bool { // The offers may include those of replicas that a reassignment has removed since.
		return !slices.ContainsFunc(state.Recovery.Offers, func(o metadata.Offer) bool { return o.ID == id })
	}
	allHaveOffered := state.Recovery != nil && !slices.ContainsFunc(state.Replicas, hasNotOffered)
	awaitsNoOffers := w.quorum.image.Level() < metadata.Level2
	if w.storm == nil && w.quorum.image.NeedsRecovery(state) && (allHaveOffered || awaitsNoOffers) {
		w.note(operatorElected, "partition %d", l.index)
		w.quorum.propose(metadata.ElectLeaders{Unclean: true, Partitions: []metadata.PartitionID{partitionID(l.index)}})
	}
	return !w.quiet
}

// outage cuts the power of the whole cluster. Each machine returns at a time of its own.
func outage(b *broker, ms int64) {
	w := b.world
	w.cutAllPower(w.span(ms), cutPowerAtRandom)
	for _, other := range w.brokers {
		w.after(w.span(ms), other.start)
	}
}

// isSound waits for the inventories too. That of a replica which has just been refilled may not say yet that it is durable.
func (l *ledger) isSound() bool {
	isUntrusted := func(id int32) bool { return l.alwaysDurable() && !l.shrugsOffPowerCut(l.world.broker(id)) }
	return l.fullyInSync() && !slices.ContainsFunc(l.world.brokers, l.isDamaged) && !slices.ContainsFunc(l.state().Replicas, isUntrusted)
}

// survivePartialReturn cuts the power of a sound cluster under load. Its durable partitions must get leaders while as many
// brokers as the bound allows are still down.
func (w *world) survivePartialReturn() {
	w.await("the cluster is sound", func() bool { return w.allUnfenced() && w.everyLedger((*ledger).isSound) })
	w.tracef("the power of the whole cluster is cut")
	w.cutAllPower(w.span(maxFaultMs), cutPowerAtRandom)
	absent := w.copies() - 1
	for _, position := range w.random.Perm(w.brokerCount)[absent:] {
		w.after(w.span(maxFaultMs), w.brokers[position].start)
	}
	for _, l := range w.ledgers {
		if l.alwaysDurable() {
			w.await("a durable partition has a leader", func() bool { return l.leader() != nil })
			if absent > 0 {
				w.note(ledAfterOutage, "partition %d", l.index)
			}
		}
	}
}
