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

// copyToJournal takes the records from an offset on, unless they have to be synced in their segment.
func (p *partition) copyToJournal(from int64) bool {
	j, log := &p.host.disk.journal, p.log
	if log.key == noKey {
		return false
	}
	if len(j.entries)+int(log.End()-from) > p.world.journalRecords {
		p.world.note(journalFull, "%v", p)
		p.host.checkpoint()
		return false
	}
	for offset := from; offset < log.End(); offset++ {
		j.entries = append(j.entries, entry{p.index, log.key, offset, log.records[offset], log.removed[offset]})
		p.world.tally[recordJournaled]++
	}
	p.host.syncJournal()
	return true
}

// syncJournal starts a sync of all that has gathered, unless one runs.
func (p *process) syncJournal() {
	j := &p.disk.journal
	if j.syncing > 0 || j.synced == len(j.entries) {
		return
	}
	j.syncing = len(j.entries) - j.synced
	p.afterSync(p.world.journalSyncMs, func() {
		if p.world.nowMs < j.failsUntilMs {
			p.world.note(journalSyncFailed, "broker %d", p.id)
			j.entries, j.syncing = j.entries[:j.synced], 0
			p.eachPartition((*partition).syncUnlessCaching)
			return
		}
		j.synced, j.syncing = j.synced+j.syncing, 0
		p.eachPartition((*partition).countSecured)
		p.syncJournal()
	})
}

// checkpoint syncs the segments that the journal stands in for.
func (p *process) checkpoint() {
	p.freeJournal()
	p.eachPartition(func(part *partition) {
		if slices.ContainsFunc(p.disk.journal.entries, func(e entry) bool { return e.key == part.log.key }) {
			part.syncSegment()
		}
	})
}

// freeJournal drops the oldest entries while no log needs them. A log that has failed needs its own until the next start.
func (p *process) freeJournal() {
	j := &p.disk.journal
	isNeeded := func(e entry) bool {
		log := p.disk.logs[e.partition]
		return log != nil && log.key == e.key && e.offset >= log.synced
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
