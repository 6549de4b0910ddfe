package simulation

import (
	"encoding/binary"

	"millrace/internal/state/metadata"
)

const (
	unwrittenDropped Occurrence = "staged records dropped"
	unsyncedDropped  Occurrence = "unsynced records dropped"
	recordReplayed   Occurrence = "record replayed from the journal"
	tailRewritten    Occurrence = "tail written again after a failed sync"
)

// disk is a data folder, together with the page cache above it.
type disk struct {
	directoryID [16]byte
	incarnation int64
	lastEpoch   int64
	stop        metadata.Stop // the worst since lastEpoch was registered
	lacksWrites bool          // a power cut has taken some of the last run's

	// These go by partition.
	folders    [maxPartitions]*folder  // nil where there is none
	inventory  [maxPartitions]*holding // likewise
	watermarks [maxPartitions]int64    // as saved
	harmed     [maxPartitions]bool     // a fault has given the engine cause to find the replica damaged

	journal journal

	hangsUntilMs, fullUntilMs int64
}

func (b *broker) replaceDisk() {
	b.disk = &disk{lastEpoch: -1, stop: metadata.StopUnknown}
	binary.BigEndian.PutUint64(b.disk.directoryID[:], b.world.random.Uint64())
}

func (d *disk) removeReplica(index int32) {
	d.folders[index], d.inventory[index], d.watermarks[index], d.harmed[index] = nil, nil, 0, false
}

// dropStaged is for a process that is killed. Some of a write that is under way may have been done.
func (b *broker) dropStaged() {
	for index, f := range b.disk.folders {
		if f != nil && f.unwritten > 0 {
			b.world.note(unwrittenDropped, "broker %d has written %d of %d in partition %d", b.id, f.Written(), f.End(), index)
			f.unwritten = oneOf(b.world.random, f.unwritten, b.world.between(0, f.unwritten))
			f.truncate(f.Written())
		}
	}
	b.disk.eachHolding(func(h *holding) { h.stored, h.lagsToMs = h.cached, 0 })
}

// dropPageCache leaves of each file its synced part, and as much of the rest as keep says.
func (b *broker) dropPageCache(keep func(unsynced int64) int64) {
	for index, f := range b.disk.folders {
		if f == nil {
			continue
		}
		end := f.beforeHole(f.synced + keep(f.End()-f.synced))
		if end < f.End() {
			b.world.note(unsyncedDropped, "broker %d keeps %d of %d in partition %d", b.id, end, f.End(), index)
			f.truncate(end)
		}
		f.synced = end
	}
	j := &b.disk.journal
	j.synced += int(keep(int64(len(j.entries) - j.synced)))
	j.entries = j.entries[:j.synced]
	if keep(1) == 1 {
		b.writeBack()
	}
	b.disk.eachHolding(func(h *holding) { h.stored, h.cached, h.outdated = h.synced, h.synced, true })
}

// recoverFiles is what a start does before the engine sees the logs and the inventory. It leaves the journal empty.
func (b *broker) recoverFiles() {
	for index, f := range b.disk.folders {
		if f != nil && f.rewriteTail() {
			b.world.note(tailRewritten, "broker %d, partition %d from %d", b.id, index, f.synced)
		}
	}
	for _, e := range b.disk.journal.entries {
		f := b.disk.folders[e.partition]
		if f == nil || e.key != f.key {
			continue
		}
		if e.offset == f.End() {
			b.world.note(recordReplayed, "broker %d, partition %d, offset %d", b.id, e.partition, e.offset)
			f.append(e.record)
			if e.removed {
				f.remove(e.offset)
			}
		}
		f.synced = f.End()
	}
	b.disk.journal = journal{}
	b.disk.eachHolding(func(h *holding) {
		h.stored.Discount(!b.disk.lacksWrites)
		h.sync()
	})
}

// wouldKeep reports whether some records would outlast the worst of power cuts. It goes by what is on the disk, and
// not by what the broker believes.
func (d *disk) wouldKeep(partition int32, wanted *records) bool {
	f := d.folders[partition]
	if f == nil {
		return wanted.End() == 0
	}
	end := min(f.beforeHole(f.synced), wanted.End())
	if !f.agrees(wanted, end) {
		return false
	}
	for i := 0; i < d.journal.synced && end < wanted.End(); i++ {
		if e := &d.journal.entries[i]; e.key == f.key && e.offset == end {
			if e.record != wanted.list[end] {
				return false
			}
			end++
		}
	}
	return end == wanted.End()
}
