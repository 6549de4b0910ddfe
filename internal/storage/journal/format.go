package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"millrace/internal/state/metadata"
	"millrace/internal/storage/logformat"
)

// A file is a header and then rounds, each padded with zeros to whole blocks. Numbers are big-endian.
//
//	header:  "MRJOURNL" (8) | version, now 1 (4) | lap (8) | CRC-32C of all that (4)
//	round:   lap (8) | CRC-32C of what follows (4) | length of the entries (4) | entries
//	entry:   topic id (16) | partition (4) | key (8) | from (8) | next (8) | length of the batches (4) | batches
//
// The lap is a random number that is drawn each time the file is begun anew. It tells the file's rounds from what is left of
// earlier ones, and from records that are made to look like a round. Lap 0 marks an empty file.
const (
	// blockBytes is the largest sector in use. No round shares one with another, so a torn write harms only its own.
	blockBytes = 4096

	magic   = "MRJOURNL"
	version = 1

	fileHeaderBytes  = 24
	roundHeaderBytes = 16
	entryHeaderBytes = 48
)

// lap tells one filling of a file from the others.
type lap uint64

const noLap lap = 0

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	order      = binary.BigEndian
)

func checksum(content []byte) uint32 { return crc32.Checksum(content, castagnoli) }

func wholeBlocks(bytes int) int { return (bytes + blockBytes - 1) &^ (blockBytes - 1) }

// Entry is the batches that took a log from one end offset to the next.
type Entry struct {
	From, Next int64
	// Batches lie in a mapping of the journal's file. Reading them may fault if the disk fails.
	Batches []byte
}

// Owner is the log that an entry belongs to.
type Owner struct {
	metadata.PartitionID
	Key logformat.JournalKey
}

func encodeFileHeader(block []byte, l lap) {
	clear(block)
	copy(block, magic)
	order.PutUint32(block[8:], version)
	order.PutUint64(block[12:], uint64(l))
	order.PutUint32(block[20:], checksum(block[:20]))
}

var errBadHeader error = &DamageError{}

// decodeFileHeader takes a file that a power cut has left short or blank for an empty one.
func decodeFileHeader(content []byte) (lap, error) {
	if len(content) < blockBytes || bytes.Count(content[:fileHeaderBytes], []byte{0}) == fileHeaderBytes {
		return noLap, nil
	}
	if string(content[:8]) != magic || order.Uint32(content[20:]) != checksum(content[:20]) {
		return noLap, errBadHeader
	}
	if found := order.Uint32(content[8:]); found != version {
		return noLap, fmt.Errorf("it has version %d, and this release reads only version %d", found, version)
	}
	return lap(order.Uint64(content[12:])), nil
}

// sealRound fills in the header of a round whose entries are in place.
func sealRound(round []byte, l lap) {
	order.PutUint64(round, uint64(l))
	order.PutUint32(round[12:], uint32(len(round)-roundHeaderBytes))
	order.PutUint32(round[8:], checksum(round[12:]))
}

// decodeRound returns the entries of the round at the start of rest, if it is whole and of the given lap.
func decodeRound(rest []byte, l lap) (entries []byte, sound bool) {
	if len(rest) < roundHeaderBytes || lap(order.Uint64(rest)) != l {
		return nil, false
	}
	end := roundHeaderBytes + int64(order.Uint32(rest[12:]))
	if end > int64(len(rest)) || order.Uint32(rest[8:]) != checksum(rest[12:end]) {
		return nil, false
	}
	return rest[roundHeaderBytes:end], true
}

func encodeEntryHeader(header []byte, part *Part) {
	owner := &part.Source.owner
	copy(header, owner.Topic[:])
	order.PutUint32(header[16:], uint32(owner.Partition))
	order.PutUint64(header[20:], uint64(owner.Key))
	order.PutUint64(header[28:], uint64(part.From))
	order.PutUint64(header[36:], uint64(part.Next))
	order.PutUint32(header[44:], uint32(part.Bytes))
}

// decodeEntries reports false if a round's entries do not fill it exactly.
func decodeEntries(entries []byte, visit func(Owner, Entry)) (sound bool) {
	for len(entries) >= entryHeaderBytes {
		end := entryHeaderBytes + int64(order.Uint32(entries[44:]))
		if end > int64(len(entries)) {
			return false
		}
		owner := Owner{Key: logformat.JournalKey(order.Uint64(entries[20:]))}
		owner.Topic, owner.Partition = metadata.TopicID(entries[:16]), int32(order.Uint32(entries[16:]))
		visit(owner, Entry{From: int64(order.Uint64(entries[28:])), Next: int64(order.Uint64(entries[36:])), Batches: entries[entryHeaderBytes:end]})
		entries = entries[end:]
	}
	return len(entries) == 0
}

// decoded is what a file turned out to hold.
type decoded struct {
	lap    lap
	end    int   // of its last sound round
	damage error // the first, or nil
}

// decodeFile visits the entries of all sound rounds. A power cut can tear only the last round of a file, so
// one that is bad and has a sound one after it is damage.
func decodeFile(content []byte, visit func(Owner, Entry)) (found decoded, err error) {
	found.lap, err = decodeFileHeader(content)
	if errors.Is(err, errBadHeader) {
		found.damage, err = err, nil
		if len(content) >= blockBytes+roundHeaderBytes {
			found.lap = lap(order.Uint64(content[blockBytes:])) // Entries of any lap are true, so a guess can do no harm.
		}
	}
	if found.lap == noLap {
		return found, err
	}
	found.end = blockBytes
	for position := blockBytes; position < len(content); {
		entries, sound := decodeRound(content[position:], found.lap)
		if !sound {
			position += blockBytes
			continue
		}
		wellFormed := decodeEntries(entries, visit)
		if found.damage == nil && (position > found.end || !wellFormed) {
			found.damage = &DamageError{found.end}
		}
		position += wholeBlocks(roundHeaderBytes + len(entries))
		found.end = position
	}
	return found, nil
}
