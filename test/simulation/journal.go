package simulation

import "slices"

const (
	recordJournaled   Occurrence = "record journaled"
	journalFull       Occurrence = "journal full"
	journalFreed      Occurrence = "journal freed"
	journalSyncFailed Occurrence = "sync of the journal failed"
)

// journal lets the appends of all logs on a disk share one sync.
type journal struct {
	entries []entry
	synced  int // of the entries
	syncing int // of those that follow; 0 while no sync runs

	failsUntilMs int64
}

// entry is a copy of a record. It counts only while its log has the same key.
type entry struct {
	partition int32
	key       uint64
	offset    int64
	record
	removed bool
}

// copyToJournal takes the records of a span, unless they have to be synced in their segment.
func (l *openLog) copyToJournal(from, to int64) bool {
	host := l.owner.host
	j := &host.disk.journal
	if l.key == noKey {
		return false
	}
	if len(j.entries)+int(to-from) > l.world.journalRecords {
		l.world.note(journalFull, "%v", l.owner)
		host.checkpoint()
		return false
	}
	for offset := from; offset < to; offset++ {
		j.entries = append(j.entries, entry{l.owner.index, l.key, offset, l.list[offset], l.removed[offset]})
	}
	l.world.tally[recordJournaled]++
	host.syncJournal()
	return true
}

func (l *openLog) awaitsJournal() bool {
	j := &l.owner.host.disk.journal
	return l.isAmong(j.entries[j.synced:])
}

func (l *openLog) isAmong(entries []entry) bool {
	return slices.ContainsFunc(entries, func(e entry) bool { return e.key == l.key })
}

// syncJournal starts a sync of all that has gathered, unless one runs.
func (p *process) syncJournal() {
	j := &p.disk.journal
	if j.syncing > 0 || j.synced == len(j.entries) {
		return
	}
	j.syncing = len(j.entries) - j.synced
	p.startJob(p.world.journalSyncMs, func() {
		fails := p.world.nowMs < j.failsUntilMs
		waited := j.entries[j.synced:]
		if fails {
			p.world.note(journalSyncFailed, "broker %d", p.id)
			j.entries, j.syncing = j.entries[:j.synced], 0
		}
		j.synced, j.syncing = j.synced+j.syncing, 0
		p.eachLog(func(l *openLog) {
			if l.isAmong(waited) {
				l.journalAnswered(!fails)
			}
		})
		p.syncJournal()
	})
}

func (l *openLog) journalAnswered(secured bool) {
	switch {
	case l.failure != nil:
	case secured:
		l.countSecured()
	default:
		l.syncSegment()
	}
	l.handler.Progressed()
}

// checkpoint syncs the segments that the journal stands in for.
func (p *process) checkpoint() {
	p.freeJournal()
	p.eachLog(func(l *openLog) {
		if l.isAmong(p.disk.journal.entries) {
			l.syncSegment()
		}
	})
}

// freeJournal drops the oldest entries while no log needs them. A log that has failed needs its own until the next start.
func (p *process) freeJournal() {
	j := &p.disk.journal
	isNeeded := func(e entry) bool {
		f := p.disk.folders[e.partition]
		return f != nil && f.key == e.key && e.offset >= f.synced
	}
	freed := slices.IndexFunc(j.entries[:j.synced], isNeeded)
	if freed < 0 {
		freed = j.synced
	}
	if freed > 0 {
		p.world.note(journalFreed, "broker %d, %d entries", p.id, freed)
		j.entries, j.synced = j.entries[freed:], j.synced-freed
	}
}

// failJournal makes the journal's syncs fail for a time.
func failJournal(b *broker, ms int64) { b.disk.journal.failsUntilMs = b.world.nowMs + ms }
