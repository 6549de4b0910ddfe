package simulation

import (
	"maps"

	"millrace/internal/state/replica"
)

const ruleDeletion rule = "what is deleted stays deleted"

const (
	tombstonePurged Occurrence = "tombstone purged"
	purgePutOff     Occurrence = "purge put off for a follower"
	purgeAdopted    Occurrence = "purged log copied"
	copiedAnew      Occurrence = "log copied anew"
)

const (
	// tombstoneEvery says which records are tombstones. Each stands for a marker too: both end an earlier record.
	tombstoneEvery = 3
	// maxTombstoneReach is how far back the record lies that a tombstone deletes.
	maxTombstoneReach = 40
	// maxAbsenceMs outlasts a leader's patience at the shorter of the lags that followers are allowed.
	maxAbsenceMs = 20_000
)

// cleaning is what compaction has done to a log. A removed record keeps its place in the list, so that logs still compare.
type cleaning struct {
	removed map[int64]bool // by offset
	cleaned int64          // no deleted record is left whose tombstone lies below this offset
	purge   replica.Purge
	adopted bool // so the purge keeps its ID through a restart
}

func (c *cleaning) remove(offset int64) {
	if c.removed == nil {
		c.removed = map[int64]bool{}
	}
	c.removed[offset] = true
}

func (c *cleaning) truncate(end int64) {
	maps.DeleteFunc(c.removed, func(offset int64, _ bool) bool { return offset >= end })
	c.cleaned = min(c.cleaned, end)
}

// deletedBy returns the offset of the record that the one at an offset deletes, if that is a tombstone.
func (l *memoryLog) deletedBy(offset int64) (target int64, isTombstone bool) {
	id := l.records[offset].id
	target = offset - 1 - int64(id*id%maxTombstoneReach)
	return target, id%tombstoneEvery == 0 && target >= 0 && l.records[target].id%tombstoneEvery != 0
}

// compactSomewhere lets one replica compact, so that each does on a clock of its own.
func (w *world) compactSomewhere() bool {
	if p := oneOf(w.random, w.brokers...).serving(oneOf(w.random, w.ledgers...).index); p != nil {
		p.compact()
	}
	return !w.quiet
}

// compact purges the tombstones that an earlier round has reached, and removes what the new ones delete.
func (p *partition) compact() {
	log := p.log
	if p.replica.MayPurge(log.purge, log.cleaned, log.End(), p.world.nowMs) {
		p.purgeTombstones()
	} else if p.replica.Leads() {
		p.world.note(purgePutOff, "%v", p)
	}
	p.syncNow()
	p.countSecured()
	for ; log.cleaned < p.replica.HighWatermark(); log.cleaned++ {
		if target, isTombstone := log.deletedBy(log.cleaned); isTombstone {
			log.remove(target)
		}
	}
}

func (p *partition) purgeTombstones() {
	log, below := p.log, int64(0)
	for offset := range log.cleaned {
		if _, isTombstone := log.deletedBy(offset); isTombstone && !log.removed[offset] {
			log.remove(offset)
			below = offset + 1
		}
	}
	if below > 0 {
		p.world.note(tombstonePurged, "%v, below %d", p, below)
		p.drawPurge(max(below, log.purge.Below))
	}
}

func (p *partition) drawPurge(below int64) {
	p.log.purge, p.log.adopted = replica.Purge{Below: below, ID: p.world.random.Uint64()}, false
	lacking := map[int64]int64{}
	for offset := range p.log.removed {
		if target, isTombstone := p.log.deletedBy(offset); isTombstone {
			lacking[target] = max(lacking[target], offset)
		}
	}
	p.ledger.purged[p.log.purge.ID] = lacking
}

// checkResumable finds a missed deletion as soon as it is possible. A log may go on copying from any other with its purge, so
// the records that it has just copied, from an offset on, must need no tombstone that such a log lacks.
func (p *partition) checkResumable(from int64) {
	lacking := p.ledger.purged[p.log.purge.ID]
	for offset := from; offset < p.log.End(); offset++ {
		if tombstone := lacking[offset]; tombstone >= p.log.End() && !p.log.removed[offset] {
			p.ledger.breach(ruleDeletion, "%v has the record at offset %d, and passes for a copy of a log without its tombstone at %d", p, offset, tombstone)
		}
	}
}

// restorePurge is for a log that is opened.
func (p *partition) restorePurge() {
	if p.log.purge.Below > 0 && !p.log.adopted {
		p.drawPurge(p.log.purge.Below)
	}
}

// confinePurge is for a log whose records will no longer come from the one that it has its purge from.
func (p *partition) confinePurge() {
	if p.log.purge.Below > p.log.End() {
		p.drawPurge(p.log.End())
	}
}

// describeCleaning adds to a response what its records lack.
func (p *partition) describeCleaning(response *fetchResponse, offset int64) {
	if p.log.purge.Below > offset {
		response.purge = p.log.purge
	}
	for i := range response.records {
		response.removed = append(response.removed, p.log.removed[offset+int64(i)])
	}
}

// matchPurge reports whether the leader's records may be stored.
func (p *partition) matchPurge(leader replica.Purge) bool {
	switch p.replica.PlanCopy(p.log.purge, leader, p.log.End(), p.log.End() == 0) {
	case replica.AdoptPurge:
		p.world.note(purgeAdopted, "%v, %+v", p, leader)
		p.log.purge, p.log.adopted = leader, true
	case replica.ConfinePurge:
		p.confinePurge()
	case replica.BeginAnew:
		p.world.note(copiedAnew, "%v with %+v, from %+v", p, p.log.purge, leader)
		p.cut(0)
		p.log.cleaning = cleaning{}
		return false
	case replica.AwaitRemoval:
		return false
	case replica.CopyOn:
	}
	return true
}

// copiedGap notes that the leader no longer had the last record of the log.
func (p *partition) copiedGap() {
	offset := p.log.End() - 1
	p.log.remove(offset)
	if target, isTombstone := p.log.deletedBy(offset); isTombstone && !p.log.removed[target] {
		p.ledger.breach(ruleDeletion, "%v has the record at offset %d, and will never get its tombstone at %d", p, target, offset)
	}
}

// stayAway kills a broker for longer than other faults last.
func stayAway(b *broker, _ int64) {
	b.kill()
	b.world.after(b.world.between(maxFaultMs, maxAbsenceMs), b.start)
}
