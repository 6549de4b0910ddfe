package simulation

import (
	"slices"

	"millrace/internal/state/metadata"
)

// This file keeps the faults within the bound that the package comment gives.

// damage is what has befallen one broker's replica of a partition.
type damage struct {
	// counts toward the bound. The replica may have lost records, or the controller has to think so.
	counts bool
	// mayLack says that the replica may have lost records, and that the controller cannot know yet.
	mayLack bool
	// diskLacks says that the loss is one of records on the disk, and not only in the page cache.
	diskLacks bool
	// soundFrom is the first incarnation that started after the last damage.
	soundFrom int64
	// folderLost says that the damage is of a kind that a registration does not show. The controller must hear of it before the unfencing.
	folderLost bool
	// abandoned is a replica that has been given up for its rot, and has yet to be set aside. A replay may heal it, but too late.
	abandoned *partition
}

// loseData is for a fault that takes records off the disk.
func (l *ledger) loseData(b *broker) {
	l.castDoubt(b)
	l.damage[b.id].mayLack, l.damage[b.id].diskLacks = true, true
}

// castDoubt is for a fault that takes at most the page cache.
func (l *ledger) castDoubt(b *broker) {
	d := &l.damage[b.id]
	d.counts, d.soundFrom = true, b.disk.incarnation+1
	d.mayLack = d.mayLack || !l.alwaysDurable()
}

func (b *broker) castDoubt() {
	for _, l := range b.world.ledgers {
		l.castDoubt(b)
	}
}

// shrugsOffPowerCut reports whether a broker's next registration will keep the trust that its replica has.
func (l *ledger) shrugsOffPowerCut(b *broker) bool {
	if h := b.disk.inventory[l.index]; h != nil {
		return h.isDurable()
	}
	return !l.state().CountsOn(b.id)
}

// reviewDamage follows each change of the metadata.
func (l *ledger) reviewDamage() {
	for _, b := range l.world.brokers {
		d, registered := &l.damage[b.id], l.world.quorum.image.Broker(b.id)
		restarted := registered != nil && registered.DirectoryID == b.disk.directoryID && registered.Incarnation >= d.soundFrom
		isReplica := slices.Contains(l.state().Replicas, b.id)
		awaitsRefill := restarted && isReplica && d.abandoned != nil && d.abandoned.isRegistered(registered)
		if restarted && !awaitsRefill && (!d.folderLost || !registered.Fenced) {
			*d = damage{counts: d.counts && len(l.state().ISR) < l.world.copies()}
		}
	}
}

// isRegistered reports whether the replica is still among those of the process that has a registration.
func (p *partition) isRegistered(as *metadata.Broker) bool {
	return p.host.epoch == as.Epoch && p.host.partitions[p.index] == p
}

// copies is the fewest replicas that any record is committed on.
func (w *world) copies() int { return min(w.minISR, w.minReplicas) }

func (l *ledger) isDamaged(b *broker) bool { return l.damage[b.id].counts || l.rotsOn(b) }

// bears reports whether the partition stays within the bound if a broker is damaged, or as it is for nil.
func (l *ledger) bears(victim *broker) bool {
	damaged := 0
	for _, b := range l.world.brokers {
		if l.isDamaged(b) || b == victim {
			damaged++
		}
	}
	return l.world.unclean || damaged < l.world.copies()
}

func (w *world) everyLedger(holds func(*ledger) bool) bool {
	return !slices.ContainsFunc(w.ledgers, func(l *ledger) bool { return !holds(l) })
}

func mayLoseData(b *broker) bool {
	return b.world.everyLedger(func(l *ledger) bool { return l.bears(b) })
}

func mayBeDoubted(b *broker) bool {
	return b.world.everyLedger(func(l *ledger) bool { return l.alwaysDurable() || l.bears(b) })
}

func mayLosePower(b *broker) bool {
	starting := b.process != nil && b.process.epoch == unregistered
	return mayBeDoubted(b) || !starting && b.world.everyLedger(func(l *ledger) bool {
		return l.alwaysDurable() || l.shrugsOffPowerCut(b)
	})
}

func mayStop(b *broker) bool {
	return b.process != nil && (b.process.epoch != unregistered || b.world.copies() == 1 || mayBeDoubted(b))
}
