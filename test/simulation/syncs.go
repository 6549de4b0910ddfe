package simulation

// This file brings a replica's records to the disk, and says how far the replica may answer for them.

const (
	// maxSmallAppend is the most records that go to the journal at once.
	maxSmallAppend = 4
	// segmentSyncFactor is how much longer a segment's sync takes than the journal's.
	segmentSyncFactor = 3
)

// syncs is what a running replica has under way.
type syncs struct {
	caching   bool
	cachedEnd int64 // it may have answered for the records below this while they were not on disk

	running bool  // a sync of the segment
	covered int64 // by that sync
	wanted  int64 // of the next
}

func (s *syncs) truncate(end int64) {
	s.cachedEnd, s.covered, s.wanted = min(s.cachedEnd, end), min(s.covered, end), min(s.wanted, end)
}

// answersFor returns the end of the records that a replica counts toward the watermark.
func (p *partition) answersFor() int64 {
	if p.syncs.caching {
		return p.log.End()
	}
	return p.log.secured
}

// setCaching takes in the topic's setting. A replica is opened as caching, since its last run may have been.
func (p *partition) setCaching(caching bool) {
	wasCaching := p.syncs.caching
	p.syncs.caching = caching
	switch {
	case caching:
		p.holding().allSynced = false
	case wasCaching:
		p.syncs.cachedEnd = p.log.End()
		p.syncSegment()
	}
}

// noteAllSynced lets the replica be trusted after a power cut, once nothing is left of its caching.
func (p *partition) noteAllSynced() {
	if !p.syncs.caching && p.log.secured >= p.syncs.cachedEnd {
		p.holding().allSynced = true
	}
}

// secure sends the records from an offset on to the disk, without waiting for it.
func (p *partition) secure(from int64) {
	if p.syncs.caching || from == p.log.End() {
		return
	}
	isLarge := p.log.End()-from > maxSmallAppend || p.world.chance(p.world.largeShare)
	if isLarge || !p.copyToJournal(from) {
		p.syncSegment()
	}
}

func (p *partition) syncUnlessCaching() {
	if !p.syncs.caching {
		p.syncSegment()
	}
}

// syncSegment has the log synced up to its present end.
func (p *partition) syncSegment() {
	p.syncs.wanted = p.log.End()
	p.startSync()
}

func (p *partition) startSync() {
	s := &p.syncs
	if s.running || s.wanted <= p.log.synced || !p.usable() {
		return
	}
	s.running, s.covered = true, p.log.End()
	p.host.afterSync(segmentSyncFactor*p.world.journalSyncMs, func() {
		s.running = false
		if !p.usable() {
			return
		}
		p.world.tracef("%v has synced %d of %d", p, s.covered, p.log.End())
		p.log.noteSynced(s.covered)
		if p.log.key == noKey && !s.caching {
			p.log.key = p.world.random.Uint64() | 1
		}
		p.countSecured()
		p.host.freeJournal()
		p.startSync()
	})
}

// syncNow stands for a sync that the replica waits for. After one has failed, the next would succeed and prove nothing.
func (p *partition) syncNow() {
	if !p.failed {
		p.log.noteSynced(p.log.End())
	}
}

// afterSync calls done when a sync that starts now has ended.
func (p *process) afterSync(limitMs int64, done func()) {
	p.after(p.world.span(limitMs), func() {
		if hangMs := p.disk.hangsUntilMs - p.world.nowMs; hangMs > 0 {
			p.after(hangMs, done)
		} else {
			done()
		}
	})
}

// countSecured follows a sync. The journal's entries count only once the segment has all that lies between them.
func (p *partition) countSecured() {
	if !p.usable() {
		return
	}
	j, log := &p.host.disk.journal, p.log
	for _, e := range j.entries[:j.synced] {
		if e.key == log.key && e.offset == log.secured {
			log.secured = e.offset + 1
		}
	}
	p.settle()
	if p.resting {
		p.ask()
	}
}

// dropKey voids the log's entries in the journal before a cut. The segment must first have the records that remain.
func (p *partition) dropKey() {
	if p.log.key != noKey {
		p.syncNow()
		p.log.key = noKey
	}
}

// hangDisk lets no sync end for a time.
func hangDisk(b *broker, ms int64) { b.disk.hangsUntilMs = b.world.nowMs + ms }

// failSync has the kernel give up on some of a log's dirty pages and mark them clean. The log goes offline.
func (p *partition) failSync(from int64) {
	if from < p.log.End() && p.usable() {
		p.log.hole = &from
	}
	p.fail()
}

func failSyncAtRandom(b *broker, ms int64) {
	w := b.world
	if p := oneOf(w.random, b.process.partitions...); p != nil {
		p.failSync(oneOf(w.random, p.log.synced, w.between(p.log.synced, p.log.End())))
		b.process.after(ms, func() { oneOf(w.random, stopCleanly, downFor((*broker).kill))(b, heartbeatMs) })
	}
}
