package simulation

import "millrace/internal/state/epochs"

// record stands for a batch. Its id is unique in a run.
type record struct {
	id    uint64
	epoch int32
}

// memoryLog is a replica's records as the page cache shows them, and what of them is on disk.
type memoryLog struct {
	records []record
	digests []uint64 // of the records up to each offset, so that two logs compare in one step
	history epochs.History
	cleaning

	synced  int64  // the end of the segment's last sync that succeeded
	secured int64  // the same, or further where the journal has the records
	key     uint64 // of its entries in the journal
	hole    *int64 // an offset that a failed sync has left in the page cache alone, and that no later sync will write

	savedWatermark int64
}

const noKey = 0

func (l *memoryLog) Start() int64            { return 0 }
func (l *memoryLog) End() int64              { return int64(len(l.records)) }
func (l *memoryLog) Epochs() *epochs.History { return &l.history }

func (l *memoryLog) append(r record) {
	const oddMultiplier = 0x9e3779b97f4a7c15
	l.history.Begin(r.epoch, l.End())
	l.digests = append(l.digests, (l.digest(l.End())+r.id)*oddMultiplier)
	l.records = append(l.records, r)
}

func (l *memoryLog) digest(end int64) uint64 {
	if end == 0 {
		return 0
	}
	return l.digests[end-1]
}

// agrees reports whether both logs reach an offset, with the same records below it.
func (l *memoryLog) agrees(other *memoryLog, end int64) bool {
	return end <= l.End() && end <= other.End() && l.digest(end) == other.digest(end)
}

func (l *memoryLog) truncate(end int64) {
	end = min(end, l.End())
	l.records, l.digests = l.records[:end], l.digests[:end]
	l.synced, l.secured = min(l.synced, end), min(l.secured, end)
	if l.beforeHole(end) == end {
		l.hole = nil
	}
	l.history.DropFrom(end)
	l.cleaning.truncate(end)
}

func (l *memoryLog) noteSynced(end int64) {
	l.synced, l.secured = max(l.synced, end), max(l.secured, end)
}

// beforeHole returns how much of the records below an offset could be read from the disk.
func (l *memoryLog) beforeHole(end int64) int64 {
	if l.hole == nil {
		return end
	}
	return min(end, *l.hole)
}

// rewriteTail makes the pages after the last sync dirty again, and reports whether that has closed a hole.
func (l *memoryLog) rewriteTail() bool {
	closes := l.hole != nil && *l.hole >= l.synced
	if closes {
		l.hole = nil
	}
	return closes
}
