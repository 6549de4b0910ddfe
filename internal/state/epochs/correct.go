package epochs

import (
	"math"
	"slices"
	"sort"
)

// Neither a batch's leader epoch nor the file of epochs has a checksum, so each is held against the other.

// Span is the offsets from From up to To, which belong to one epoch.
type Span struct {
	Epoch    int32
	From, To int64
}

// Clone returns a copy that another goroutine may use.
func (h *History) Clone() *History { return &History{slices.Clone(h.entries)} }

// above returns the place of the first entry that starts above an offset.
func (h *History) above(offset int64) int {
	return sort.Search(len(h.entries), func(i int) bool { return h.entries[i].start > offset })
}

// SpanAt returns the epoch that an offset belongs to, which may be None, with all its offsets.
func (h *History) SpanAt(offset int64) Span {
	span, next := Span{None, math.MinInt64, math.MaxInt64}, h.above(offset)
	if next > 0 {
		span.Epoch, span.From = h.entries[next-1].epoch, h.entries[next-1].start
	}
	if next < len(h.entries) {
		span.To = h.entries[next].start
	}
	return span
}

// CouldBe reports whether an offset might belong to an epoch, were one number in the history wrong.
func (h *History) CouldBe(epoch int32, offset int64) bool {
	next := h.above(offset)
	lowest, highest := int32(0), h.Latest()
	if next > 1 {
		lowest = h.entries[next-2].epoch
	}
	if next < len(h.entries) {
		highest = h.entries[next].epoch
	}
	return lowest <= epoch && epoch <= highest
}

// Correct makes the history agree with batches that are known to be sound, and changes it no further than that demands.
func (h *History) Correct(span Span) {
	var corrected History
	start := span.From
	for _, e := range h.entries {
		switch {
		case e.epoch < span.Epoch && e.start < span.From:
			corrected.Begin(e.epoch, e.start)
		case e.epoch == span.Epoch:
			start = min(start, e.start)
		}
	}
	corrected.Begin(span.Epoch, start)
	for _, e := range h.entries {
		corrected.Begin(e.epoch, max(e.start, span.To))
	}
	*h = corrected
}

// AgreesWith reports whether two histories give the same epoch to each offset from one up to another.
func (h *History) AgreesWith(other *History, from, to int64) bool {
	for from < to {
		ours, theirs := h.SpanAt(from), other.SpanAt(from)
		if ours.Epoch != theirs.Epoch {
			return false
		}
		from = min(ours.To, theirs.To)
	}
	return true
}
