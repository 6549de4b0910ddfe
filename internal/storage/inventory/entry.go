package inventory

import (
	"encoding/binary"
	"hash/crc32"

	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

const (
	entryVersion = 1
	// slotBytes divides a sector, so a power cut tears no entry.
	slotBytes = 128
)

// Where each field of an entry begins.
const (
	atTopic      = 0
	atPartition  = 16
	atEndEpoch   = 20
	atEnd        = 24
	atSynced     = 32
	atStart      = 40
	atBytes      = 48
	atLayout     = 56
	atCompleteIn = 60
	atCertainty  = 64
	atVersion    = 65
	atDurable    = 66
	atLags       = 67
	atWatermark  = 68
	atChecksum   = 76
)

// NotKnown stands for a Start, for Bytes or for a Watermark.
const NotKnown = -1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Entry is what one replica held.
type Entry struct {
	replica.Acknowledged
	// Synced is how much of that a power cut leaves.
	Synced int64
	// Durable says that the replica has answered for no record before that was synced, so that a power cut leaves it whole.
	// It must be false on disk before the replica does otherwise.
	Durable bool
	// Lags says that the replica may have answered for more by the time that this is in the file.
	Lags bool
	// Start may lag behind the log's, which has its own record of a deletion.
	Start int64
	Bytes int64
	// Layout is a checksum of the older segments' names and sizes. While it matches, a start need not open them.
	Layout uint32
	// Watermark is the replica's high watermark, if that is certain. The file of all watermarks is seconds behind after a kill.
	Watermark int64
}

// Nothing is the entry of a replica that is not known to have held a record.
func Nothing() Entry {
	return Entry{Acknowledged: replica.Acknowledged{End: metadata.LogEnd{Epoch: epochs.None}}, Start: NotKnown, Bytes: NotKnown}
}

// LowerTo gives up the records from an offset on.
func (e *Entry) LowerTo(offset int64) {
	if offset < e.End.Offset {
		e.End = metadata.LogEnd{Epoch: epochs.None, Offset: offset}
	}
	e.Watermark = min(e.Watermark, offset)
	e.Synced, e.Certainty = min(e.Synced, offset), min(e.Certainty, metadata.AtLeast)
}

// Discount leaves what a start may believe of the last run's entry. whole says that all which that run wrote is still there.
func (e *Entry) Discount(whole bool) {
	if !whole {
		e.LowerTo(e.Synced)
		if e.Durable { // It has kept more than this entry, which may be half a minute old, has heard of.
			e.End.Epoch = epochs.None
		}
	}
	if e.Lags {
		e.End.Epoch, e.Certainty = epochs.None, min(e.Certainty, metadata.AtLeast)
	}
}

// NoteDamaged is for a replica that is about to be reported as lost, or as an outdated copy. It keeps what the report will
// make the cluster forget: that the replica held every committed record.
func (e *Entry) NoteDamaged(self int32, state *metadata.Partition, outdated bool) {
	certainty := metadata.Exactly
	if outdated || e.End.Epoch < 0 {
		certainty, e.Certainty = metadata.AtLeast, min(e.Certainty, metadata.AtLeast)
	}
	e.NoteComplete(self, state, certainty)
}

func encode(slot []byte, id metadata.PartitionID, e *Entry) {
	order := binary.BigEndian
	copy(slot[atTopic:], id.Topic[:])
	order.PutUint32(slot[atPartition:], uint32(id.Partition))
	order.PutUint32(slot[atEndEpoch:], uint32(e.End.Epoch))
	order.PutUint64(slot[atEnd:], uint64(e.End.Offset))
	order.PutUint64(slot[atSynced:], uint64(e.Synced))
	order.PutUint64(slot[atStart:], uint64(e.Start))
	order.PutUint64(slot[atBytes:], uint64(e.Bytes))
	order.PutUint32(slot[atLayout:], e.Layout)
	order.PutUint32(slot[atCompleteIn:], uint32(e.CompleteIn))
	slot[atCertainty], slot[atVersion] = byte(e.Certainty), entryVersion
	slot[atDurable], slot[atLags] = flag(e.Durable), flag(e.Lags)
	order.PutUint64(slot[atWatermark:], uint64(e.Watermark))
	order.PutUint32(slot[atChecksum:], crc32.Checksum(slot[:atChecksum], castagnoli))
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// decode reports false for a slot that is free or damaged.
func decode(slot []byte) (id metadata.PartitionID, e Entry, sound bool) {
	order := binary.BigEndian
	copy(id.Topic[:], slot[atTopic:])
	id.Partition = int32(order.Uint32(slot[atPartition:]))
	e.End = metadata.LogEnd{Epoch: int32(order.Uint32(slot[atEndEpoch:])), Offset: int64(order.Uint64(slot[atEnd:]))}
	e.Synced, e.Start, e.Bytes = int64(order.Uint64(slot[atSynced:])), int64(order.Uint64(slot[atStart:])), int64(order.Uint64(slot[atBytes:]))
	e.Layout, e.Watermark = order.Uint32(slot[atLayout:]), int64(order.Uint64(slot[atWatermark:]))
	e.CompleteIn, e.Certainty = int32(order.Uint32(slot[atCompleteIn:])), metadata.Certainty(slot[atCertainty])
	e.Durable, e.Lags = slot[atDurable] == 1, slot[atLags] == 1
	known := slot[atVersion] == entryVersion && slot[atCertainty] <= byte(metadata.Exactly)
	return id, e, known && order.Uint32(slot[atChecksum:]) == crc32.Checksum(slot[:atChecksum], castagnoli)
}
