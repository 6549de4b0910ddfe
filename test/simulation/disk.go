package simulation

import (
	"encoding/binary"

	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

const (
	unsyncedDropped Occurrence = "unsynced records dropped"
	recordReplayed  Occurrence = "record replayed from the journal"
	tailRewritten   Occurrence = "tail written again after a failed sync"
)

// disk is a data folder, together with the page cache above it.
type disk struct {
	directoryID [16]byte
	incarnation int64
	lastEpoch   int64
	stop        metadata.Stop // the worst since lastEpoch was registered

	logs      []*memoryLog // by partition; nil where there is none
	inventory []*holding   // likewise
	journal   journal

	hangsUntilMs int64
}

// holding is a replica's entry in the inventory, which outlasts its folder.
type holding struct {
	replica.Acknowledged
	allSynced bool // it has answered for nothing that a power cut could take
}

func (b *broker) replaceDisk() {
	count := b.world.partitionCount
	b.disk = &disk{lastEpoch: -1, stop: metadata.StopUnknown, logs: make([]*memoryLog, count), inventory: make([]*holding, count)}
	binary.BigEndian.PutUint64(b.disk.directoryID[:], b.world.random.Uint64())
}

// syncedReplicas returns the list for a registration.
func (d *disk) syncedReplicas() (ids []metadata.PartitionID) {
	for index, h := range d.inventory {
		if h != nil && h.allSynced {
			ids = append(ids, metadata.PartitionID{Topic: topicID, Partition: int32(index)})
		}
	}
	return ids
}

// dropPageCache leaves of each file its synced part, and as much of the rest as keep says.
func (b *broker) dropPageCache(keep func(unsynced int64) int64) {
	for index, log := range b.disk.logs {
		if log == nil {
			continue
		}
		if h := b.disk.inventory[index]; b.disk.stop != metadata.StopClean && replica.Reaches(log, h.End) {
			h.expectOnly(log.secured)
		}
		end := log.beforeHole(log.synced + keep(log.End()-log.synced))
		if end < log.End() {
			b.world.note(unsyncedDropped, "broker %d keeps %d of %d in partition %d", b.id, end, log.End(), index)
			log.truncate(end)
		}
		log.noteSynced(end)
	}
	j := &b.disk.journal
	j.synced += int(keep(int64(len(j.entries) - j.synced)))
	j.entries = j.entries[:j.synced]
}

// expectOnly is what a start makes of the inventory after a power cut.
func (h *holding) expectOnly(secured int64) {
	h.Certainty = min(h.Certainty, metadata.AtLeast)
	if secured < h.End.Offset {
		h.End = metadata.LogEnd{Epoch: epochs.None, Offset: secured}
	}
}

// recoverLogs is what a start does before it trusts the logs. It leaves the journal empty.
func (b *broker) recoverLogs() {
	for index, log := range b.disk.logs {
		if log != nil && log.rewriteTail() {
			b.world.note(tailRewritten, "broker %d, partition %d from %d", b.id, index, log.synced)
		}
	}
	for _, e := range b.disk.journal.entries {
		log := b.disk.logs[e.partition]
		if log == nil || e.key != log.key {
			continue
		}
		if e.offset == log.End() {
			b.world.note(recordReplayed, "broker %d, partition %d, offset %d", b.id, e.partition, e.offset)
			log.append(e.record)
			if e.removed {
				log.remove(e.offset)
			}
		}
		log.noteSynced(log.End())
	}
	b.disk.journal = journal{}
}

// wouldKeep reports whether some records would outlast the worst of power cuts. It goes by what is on the disk, and
// not by what the broker believes.
func (d *disk) wouldKeep(partition int32, records *memoryLog) bool {
	log := d.logs[partition]
	if log == nil {
		return records.End() == 0
	}
	end := min(log.beforeHole(log.synced), records.End())
	if !log.agrees(records, end) {
		return false
	}
	for _, e := range d.journal.entries[:d.journal.synced] {
		if e.key == log.key && e.offset == end && end < records.End() {
			if e.record != records.records[end] {
				return false
			}
			end++
		}
	}
	return end == records.End()
}
