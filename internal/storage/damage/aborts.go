package damage

import (
	"slices"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
)

// maxMarked bounds the producers whose last marker is remembered. Forgetting one only lets more entries pass.
const maxMarked = 100_000

// Transactions follows those of a log, from any of its segments on. The zero value is ready.
//
// It may not have seen a transaction begin, and compaction may have removed the beginning. So it lets an entry of
// a .txnindex pass if that has the same effect on a consumer as the entry that it would write itself.
type Transactions struct {
	opened map[int64]int64 // by producer, the first offset
	marked map[int64]int64 // by producer, the offset of its last marker
}

// abortCheck holds one segment's .txnindex against its markers.
type abortCheck struct {
	*Transactions
	stored    []producers.Aborted
	malformed []bool // as stored
	byMarker  map[int64]producers.Aborted
	right     []producers.Aborted
}

func newAbortCheck(t *Transactions, content []byte) *abortCheck {
	if t.opened == nil {
		t.opened = make(map[int64]int64)
	}
	if t.marked == nil || len(t.marked) > maxMarked {
		t.marked = make(map[int64]int64)
	}
	c := &abortCheck{Transactions: t, byMarker: make(map[int64]producers.Aborted)}
	for encoded := range slices.Chunk(content, logformat.AbortBytes) {
		entry, parsed := logformat.ParseAbort(encoded)
		wellFormed := parsed && entry.FirstOffset >= 0 && entry.FirstOffset < entry.LastOffset && entry.StableEnd >= 0
		c.stored, c.malformed = append(c.stored, entry), append(c.malformed, !wellFormed)
		if _, taken := c.byMarker[entry.LastOffset]; wellFormed && !taken {
			c.byMarker[entry.LastOffset] = entry
		}
	}
	return c
}

func (c *abortCheck) pass(b batch.Batch) {
	id := b.ProducerID()
	switch {
	case IsStandIn(b):
		c.passUnknown(b.BaseOffset(), b.LastOffset()+1)
	case b.Control():
		if marker, ok := b.Marker(); ok {
			c.passMarker(marker, b.BaseOffset())
		}
	case b.Transactional():
		if _, open := c.opened[id]; !open {
			c.opened[id] = b.BaseOffset()
		}
	}
}

// passUnknown is for offsets that may have held any marker.
func (c *abortCheck) passUnknown(from, to int64) {
	clear(c.opened)
	for i, entry := range c.stored {
		if !c.malformed[i] && entry.LastOffset >= from && entry.LastOffset < to {
			c.right = append(c.right, entry)
		}
	}
}

func (c *abortCheck) passMarker(marker batch.Marker, offset int64) {
	id := marker.ProducerID
	first, hasRecords := c.opened[id]
	previous, hasPrevious := c.marked[id]
	delete(c.opened, id)
	c.marked[id] = offset
	if marker.Commit {
		return
	}
	derived := producers.Aborted{ProducerID: id, FirstOffset: first, LastOffset: offset, StableEnd: offset + 1}
	for _, opened := range c.opened {
		derived.StableEnd = min(derived.StableEnd, opened)
	}
	entry, exists := c.byMarker[offset]
	hidesAll := !hasRecords || entry.FirstOffset <= first
	hidesNoOther := entry.ProducerID == id && (!hasPrevious || entry.FirstOffset > previous)
	switch {
	case exists && hidesAll && hidesNoOther && entry.StableEnd <= derived.StableEnd:
		c.right = append(c.right, entry)
	case hasRecords:
		c.right = append(c.right, derived)
	}
}

// damaged judges the entries for the markers below an offset. Others may follow, half written or from before a truncation.
func (c *abortCheck) damaged(below int64, sealed bool) bool {
	count := 0
	for ; count < len(c.right) && c.right[count].LastOffset < below; count++ {
		if count == len(c.stored) || c.malformed[count] || c.stored[count] != c.right[count] {
			return true
		}
	}
	switch {
	case count == len(c.stored):
		return false
	case c.malformed[count]:
		return sealed
	}
	return c.stored[count].LastOffset < below
}
