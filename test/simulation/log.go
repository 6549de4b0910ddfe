package simulation

import (
	"encoding/binary"

	"millrace/internal/state/epochs"
)

// record stands for a batch. Its id is unique in a run.
type record struct {
	id    uint64
	epoch int32
}

// records is a list of them, from offset 0.
type records struct {
	list    []record
	digests []uint64 // of the records up to each offset, so that two lists compare in one step
	history epochs.History
}

func (*records) Start() int64              { return 0 }
func (r *records) End() int64              { return int64(len(r.list)) }
func (r *records) Epochs() *epochs.History { return &r.history }

func (r *records) append(next record) {
	const oddMultiplier = 0x9e3779b97f4a7c15
	r.history.Begin(next.epoch, r.End())
	r.digests = append(r.digests, (r.digest(r.End())+next.id)*oddMultiplier)
	r.list = append(r.list, next)
}

func (r *records) digest(end int64) uint64 {
	if end == 0 {
		return 0
	}
	return r.digests[end-1]
}

// agrees reports whether both lists reach an offset, with the same records below it.
func (r *records) agrees(other *records, end int64) bool {
	return end <= r.End() && end <= other.End() && r.digest(end) == other.digest(end)
}

func (r *records) has(offset int64, wanted record) bool {
	return offset < r.End() && r.list[offset] == wanted
}

// folder is a replica's records, and how far they have come on their way to the disk.
//
// Its offsets stand in this order: checkpointed <= synced <= Written <= End.
type folder struct {
	records
	cleaning

	unwritten    int64  // how many of the last records are staged, and not yet in the page cache
	synced       int64  // the end of the segment's last sync that succeeded
	checkpointed int64  // a start reads what follows
	key          uint64 // of its entries in the journal
	hole         *int64 // an offset that a failed sync has left in the page cache alone, and that no later sync will write
	rot          *rot   // or nil
}

const noKey = 0

// Written ends the records that outlast their process.
func (f *folder) Written() int64 { return f.End() - f.unwritten }

func (f *folder) append(next record) {
	f.records.append(next)
	f.removed = append(f.removed, false)
}

func (f *folder) truncate(end int64) {
	end = min(end, f.End())
	f.unwritten = max(end-f.Written(), 0)
	f.list, f.digests = f.list[:end], f.digests[:end]
	f.synced, f.checkpointed = min(f.synced, end), min(f.checkpointed, end)
	if f.beforeHole(end) == end {
		f.hole = nil
	}
	if f.beforeRot(0, end) == end {
		f.rot = nil
	}
	f.history.DropFrom(end)
	f.cleaning.truncate(end)
}

// beforeHole returns how much of the records below an offset could be read from the disk.
func (f *folder) beforeHole(end int64) int64 {
	if f.hole == nil {
		return end
	}
	return min(end, *f.hole)
}

// rewriteTail makes the pages after the last sync dirty again, and reports whether that has closed a hole.
func (f *folder) rewriteTail() bool {
	closes := f.hole != nil && *f.hole >= f.synced
	if closes {
		f.hole = nil
	}
	return closes
}

// sentRecord is a record in the answer to a fetch. The engine passes such bytes on without looking at them.
type sentRecord struct {
	record
	offset  int64
	removed bool // by compaction, so that a real answer would have a gap here
}

const sentRecordBytes = 16

// read returns the records of a span as they are stored, and so with their damage.
func (f *folder) read(from, to int64) []byte {
	sent := make([]byte, 0, (to-from)*sentRecordBytes)
	for offset := from; offset < to; offset++ {
		r, removed := f.list[offset], uint32(0)
		if f.isRotten(offset) {
			r.id = ^r.id
		}
		if f.removed[offset] {
			removed = 1
		}
		for _, field := range [...]uint32{uint32(r.id), uint32(r.epoch), uint32(offset), removed} {
			sent = binary.LittleEndian.AppendUint32(sent, field)
		}
	}
	return sent
}

func firstSent(sent []byte) sentRecord {
	field := func(number int) uint32 { return binary.LittleEndian.Uint32(sent[4*number:]) }
	return sentRecord{record{uint64(field(0)), int32(field(1))}, int64(field(2)), field(3) == 1}
}
