package producers

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// A snapshot has Kafka's format: int16 version, uint32 CRC-32C of the rest, int32 count, entries.
// Kafka writes a producer's last batch only. We write its whole window, the oldest first, so that
// every retry is still known after a restart.
const (
	snapshotVersion = 1
	atChecksum      = 2
	atCount         = 6
	atEntries       = 10
	entryBytes      = 46
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	bigEndian  = binary.BigEndian
)

// Snapshot returns the table in the format of a .snapshot file.
func (t *Table) Snapshot() []byte {
	const none = ^uint64(0)
	out := make([]byte, atEntries, atEntries+len(t.byID)*entryBytes)
	for id, p := range t.byID {
		for _, stored := range p.window[:p.count] {
			out = bigEndian.AppendUint64(out, uint64(id))
			out = bigEndian.AppendUint16(out, uint16(p.epoch))
			out = bigEndian.AppendUint32(out, uint32(stored.lastSequence))
			out = bigEndian.AppendUint64(out, uint64(stored.LastOffset))
			out = bigEndian.AppendUint32(out, uint32(stored.LastOffset-stored.BaseOffset))
			out = bigEndian.AppendUint64(out, uint64(stored.MaxTimestamp))
			out = bigEndian.AppendUint32(out, uint32(none>>32)) // the transaction coordinator's epoch
			out = bigEndian.AppendUint64(out, none)             // the open transaction's first offset
		}
	}
	bigEndian.PutUint16(out, snapshotVersion)
	bigEndian.PutUint32(out[atCount:], uint32((len(out)-atEntries)/entryBytes))
	bigEndian.PutUint32(out[atChecksum:], crc32.Checksum(out[atCount:], castagnoli))
	return out
}

// Restore reads a snapshot. The file does not say when a producer was last heard, so its last
// timestamp stands in for that, held between the two given times.
func Restore(snapshot []byte, earliestMs, latestMs int64) (Table, error) {
	switch {
	case len(snapshot) < atEntries || bigEndian.Uint16(snapshot) != snapshotVersion:
		return Table{}, errors.New("it is not a producer snapshot of version 1")
	case bigEndian.Uint32(snapshot[atChecksum:]) != crc32.Checksum(snapshot[atCount:], castagnoli):
		return Table{}, errors.New("it does not match its checksum")
	case int(bigEndian.Uint32(snapshot[atCount:]))*entryBytes != len(snapshot)-atEntries:
		return Table{}, errors.New("its length does not match its count")
	}
	var table Table
	for entry := snapshot[atEntries:]; len(entry) > 0; entry = entry[entryBytes:] {
		stored := Stored{
			lastSequence: int32(bigEndian.Uint32(entry[10:])),
			LastOffset:   int64(bigEndian.Uint64(entry[14:])),
			MaxTimestamp: int64(bigEndian.Uint64(entry[26:])),
		}
		stored.BaseOffset = stored.LastOffset - int64(bigEndian.Uint32(entry[22:]))
		table.add(int64(bigEndian.Uint64(entry)), int16(bigEndian.Uint16(entry[8:])), stored, min(max(stored.MaxTimestamp, earliestMs), latestMs))
	}
	return table, nil
}
