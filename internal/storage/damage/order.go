// Package damage tells a segment's sound batches from damaged ones, and puts right what the segment itself gives away.
//
// A batch's checksum leaves out its offset, length, leader epoch and format. A wrong length or format shows when the batch is
// read. Order holds the offset against the neighbours and the index, and the epoch against the log's history.
//
// A Reader goes through a file by its name, and on past damage. So it also serves for a segment that cannot be opened.
package damage

import (
	"math"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/epochs"
)

// Fault is what is wrong with a batch.
type Fault uint8

// The faults.
const (
	None Fault = iota
	Missing
	Unframed
	Garbled
	Misplaced
	// Disputed is for a batch among gaps, where its own offset and the index's are both possible.
	Disputed
	WrongEpoch
	// Outvoted is for batches that pass every check, where most replicas have others.
	Outvoted
)

func (f Fault) String() string {
	return [...]string{
		None:       "the batch is sound",
		Missing:    "the file ends here",
		Unframed:   "no batch starts here",
		Garbled:    "the batch does not match its checksum",
		Misplaced:  "the batch's offset does not fit between its neighbours",
		Disputed:   "the batch's offset differs from the index's",
		WrongEpoch: "the batch's leader epoch differs from the log's history",
		Outvoted:   "the batches differ from those of another replica",
	}[f]
}

// Order says where the batches of one segment may lie. One goroutine at a time may use it.
type Order struct {
	// End is the offset that follows the segment's last batch.
	End int64
	// Gaps lets offsets be missing, as they are after compaction.
	Gaps bool
	// Epochs is the log's history. Without it, any epoch passes.
	Epochs *epochs.History

	span epochs.Span // the last that was looked up
}

// NotIndexed is the Place.Indexed of a batch without an entry.
const NotIndexed = -1

// Place is what surrounds a batch. Without Gaps, only Due counts.
type Place struct {
	// Due follows the batch before.
	Due int64
	// Rest begins with the next batch, whose header is enough. It is empty after the segment's last.
	Rest batch.Batch
	// Indexed is the last offset that the index gives the batch.
	Indexed int64
}

func (p *Place) hasNext() bool { return p.Rest.Plausible(math.MaxInt32) }

// Judge is for a batch whose checksum holds.
func (o *Order) Judge(b batch.Batch, place Place) Fault {
	base := b.BaseOffset()
	inside := base >= place.Due && base < o.End && b.LastOffset() < o.End
	if !inside || base > place.Due && !o.Gaps {
		return Misplaced
	}
	if o.Gaps && place.Indexed != b.LastOffset() {
		if fault := o.judgeAmongGaps(b, place); fault != None {
			return fault
		}
	}
	if epoch := o.EpochAt(base); epoch != b.LeaderEpoch() && epoch != epochs.None {
		return WrongEpoch
	}
	return None
}

func (o *Order) judgeAmongGaps(b batch.Batch, place Place) Fault {
	last, isFinal := b.LastOffset(), len(place.Rest) == 0
	if isFinal {
		if last+1 != o.End {
			return Misplaced
		}
		return None
	}
	limit := o.End
	if place.hasNext() {
		limit = place.Rest.BaseOffset()
	}
	// A batch that lies where it is due cannot have moved up, so an overlap is then the fault of the next.
	overlapsNext := b.BaseOffset() > place.Due && last >= limit
	indexFits := place.Indexed-int64(b.LastOffsetDelta()) >= place.Due && place.Indexed < limit
	switch {
	case overlapsNext:
		return Misplaced
	case indexFits:
		return Disputed
	}
	return None
}

// EpochAt returns the leader epoch that an offset belongs to, or epochs.None.
func (o *Order) EpochAt(offset int64) int32 {
	if o.Epochs == nil {
		return epochs.None
	}
	if offset < o.span.From || offset >= o.span.To {
		o.span = o.Epochs.SpanAt(offset)
	}
	return o.span.Epoch
}
