package simulation

import "millrace/internal/state/replica"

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
	removed  []bool // by offset
	cleaned  int64  // no deleted record is left whose tombstone lies below this offset
	searched int64  // no tombstone is left below this one
	purge    replica.Purge
	adopted  bool // so the purge keeps its ID through a restart
}

func (c *cleaning) remove(offset int64) { c.removed[offset] = true }

func (c *cleaning) truncate(end int64) {
	c.removed, c.cleaned, c.searched = c.removed[:end], min(c.cleaned, end), min(c.searched, end)
}

// deletedBy returns the offset of the record that the one at an offset deletes, if that is a tombstone.
func (r *records) deletedBy(offset int64) (target int64, isTombstone bool) {
	id := r.list[offset].id
	target = offset - 1 - int64(id*id%maxTombstoneReach)
	return target, id%tombstoneEvery == 0 && target >= 0 && r.list[target].id%tombstoneEvery != 0
}

// compactSomewhere lets one replica compact, so that each does on a clock of its own.
func (w *world) compactSomewhere() bool {
	if p := oneOf(w.random, w.brokers...).serving(oneOf(w.random, w.ledgers...).index); p != nil {
		p.compact()
	}
	return !w.quiet
}

// compact purges the tombstones that an earlier round has reached, and removes what the new ones delete. It stops at damage.
func (p *partition) compact() {
	log := p.log
	switch {
	case p.host.hangs():
		return
	case log.rot != nil:
		_ = p.meetRot() // The next round tries again.
		return
	case p.replica().MayPurge(log.purge, log.cleaned, log.End(), p.world.nowMs):
		log.purgeTombstones()
	case p.replica().Leads():
		p.world.note(purgePutOff, "%v", p)
	}
	log.syncNow()
	for ; log.cleaned < p.replica().HighWatermark(); log.cleaned++ {
		if target, isTombstone := log.deletedBy(log.cleaned); isTombstone {
			log.remove(target)
		}
	}
	log.countSecured()
	log.handler.Progressed()
	p.host.turn()
}

func (l *openLog) purgeTombstones() {
	below := int64(0)
	for offset := l.searched; offset < l.cleaned; offset++ {
		if _, isTombstone := l.deletedBy(offset); isTombstone && !l.removed[offset] {
			l.remove(offset)
			below = offset + 1
		}
	}
	l.searched = l.cleaned
	if below > 0 {
		l.world.note(tombstonePurged, "%v, below %d", l.owner, below)
		l.drawPurge(max(below, l.purge.Below))
	}
}

func (l *openLog) drawPurge(below int64) {
	l.purge, l.adopted = replica.Purge{Below: below, ID: l.world.random.Uint64()}, false
	lacking := make([]int32, l.End())
	for offset := range l.End() {
		if !l.removed[offset] {
			continue
		}
		if target, isTombstone := l.deletedBy(offset); isTombstone {
			lacking[target] = int32(offset)
		}
	}
	l.owner.ledger.purged[l.purge.ID] = lacking
}

// checkResumable finds a missed deletion as soon as it is possible. A log may go on copying from any other with its purge, so
// the records that it has just copied, from an offset on, must need no tombstone that such a log lacks.
func (l *openLog) checkResumable(from int64) {
	lacking := l.owner.ledger.purged[l.purge.ID]
	for offset := from; offset < min(l.End(), int64(len(lacking))); offset++ {
		if tombstone := int64(lacking[offset]); tombstone >= l.End() && !l.removed[offset] {
			l.owner.ledger.breach(ruleDeletion, "%v has the record at offset %d, and passes for a copy of a log without its tombstone at %d", l.owner, offset, tombstone)
		}
	}
}

// restorePurge is for a log that is opened.
func (l *openLog) restorePurge() {
	if l.purge.Below > 0 && !l.adopted {
		l.drawPurge(l.purge.Below)
	}
}

// confinePurge is for a log whose records will no longer come from the one that it has its purge from.
func (l *openLog) confinePurge() {
	if l.purge.Below > l.End() {
		l.drawPurge(l.End())
	}
}

func (l *openLog) Purged() replica.Purge { return l.purge }

func (l *openLog) AdoptPurge(leader replica.Purge) error {
	l.world.note(purgeAdopted, "%v, %+v", l.owner, leader)
	l.purge, l.adopted = leader, true
	return l.makeRoom()
}

func (l *openLog) ConfinePurge() error {
	l.confinePurge()
	return l.makeRoom()
}

// copiedGap notes that the leader no longer had the last record of the log.
func (l *openLog) copiedGap() {
	offset := l.End() - 1
	l.remove(offset)
	if target, isTombstone := l.deletedBy(offset); isTombstone && !l.removed[target] {
		l.owner.ledger.breach(ruleDeletion, "%v has the record at offset %d, and will never get its tombstone at %d", l.owner, target, offset)
	}
}

// stayAway kills a broker for longer than other faults last.
func stayAway(b *broker, _ int64) {
	b.kill()
	b.world.after(b.world.between(maxFaultMs, maxAbsenceMs), b.start)
}
