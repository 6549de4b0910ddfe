package damage

import (
	"bytes"
	"encoding/binary"
	"sort"

	"millrace/internal/kafka/batch"
	"millrace/internal/storage/logformat"
)

// The package index draws these formats. It maps the files, where a check has to read them from the disk.
const offsetEntryBytes, timeEntryBytes = 8, 12

func int32At(entry []byte, at int) int64 { return int64(int32(binary.BigEndian.Uint32(entry[at:]))) }

// withoutRoom cuts off the zeros that follow the entries of a segment that is being written.
func withoutRoom(content []byte, entryBytes int) []byte {
	entries := (len(bytes.TrimRight(content, "\x00")) + entryBytes - 1) / entryBytes
	return content[:min(entries, len(content)/entryBytes)*entryBytes]
}

// offsetIndex may be damaged, and then misleads a search. So what it says has to be borne out.
type offsetIndex struct {
	entries []byte
	base    int64
}

func newOffsetIndex(content []byte, base int64) offsetIndex {
	return offsetIndex{withoutRoom(content, offsetEntryBytes), base}
}

func (x offsetIndex) len() int { return len(x.entries) / offsetEntryBytes }

func (x offsetIndex) at(i int) (lastOffset int64, position int) {
	entry := x.entries[i*offsetEntryBytes:]
	return x.base + int32At(entry, 0), int(int32At(entry, 4))
}

// below returns how many entries are for batches that end below an offset.
func (x offsetIndex) below(offset int64) int {
	return sort.Search(x.len(), func(i int) bool {
		last, _ := x.at(i)
		return last >= offset
	})
}

// lastOffsetAt returns that of the batch at a position, or NotIndexed.
func (x offsetIndex) lastOffsetAt(position int) int64 {
	i, found := sort.Find(x.len(), func(i int) int {
		_, indexed := x.at(i)
		return position - indexed
	})
	if !found {
		return NotIndexed
	}
	last, _ := x.at(i)
	return last
}

// timeIndex is the entries of a time index that are still to be checked.
type timeIndex []byte

func (r *Reader) readTimes() (timeIndex, error) {
	content, err := r.readIndex(logformat.TimeIndexSuffix)
	return withoutRoom(content, timeEntryBytes), err
}

func (x timeIndex) first() (timestamp, relativeLast int64) {
	return int64(binary.BigEndian.Uint64(x)), int32At(x, 8)
}

func (x timeIndex) has(timestamp, relativeLast int64) bool {
	for ; len(x) > 0; x = x[timeEntryBytes:] {
		if t, last := x.first(); t == timestamp && last == relativeLast {
			return true
		}
	}
	return false
}

// indexCheck uses up the entries of both indexes as their batches pass. A wrong entry has no batch, and so is left over.
type indexCheck struct {
	offsets offsetIndex
	times   timeIndex
	largest int64 // of the timestamps so far
}

func (c *indexCheck) pass(b batch.Batch, position int) {
	if c.offsets.len() > 0 {
		if last, indexed := c.offsets.at(0); last == b.LastOffset() && indexed == position {
			c.offsets.entries = c.offsets.entries[offsetEntryBytes:]
		}
	}
	if len(c.times) > 0 && b.MaxTimestamp() > c.largest {
		if timestamp, last := c.times.first(); timestamp == b.MaxTimestamp() && c.offsets.base+last == b.LastOffset() {
			c.times = c.times[timeEntryBytes:]
		}
	}
	c.largest = max(c.largest, b.MaxTimestamp())
}

// damaged returns the suffix of an index with a wrong entry, or "". Those of an active segment may be ahead of its batches.
func (c *indexCheck) damaged(s *Segment) string {
	if c.offsets.len() > 0 {
		if last, position := c.offsets.at(0); s.Sealed || last < s.End || position < s.Bytes {
			return logformat.IndexSuffix
		}
	}
	if len(c.times) > 0 {
		if _, last := c.times.first(); s.Sealed || s.Base+last < s.End {
			return logformat.TimeIndexSuffix
		}
	}
	return ""
}
