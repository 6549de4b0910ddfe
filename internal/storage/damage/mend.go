package damage

import (
	"math"
	"slices"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/epochs"
)

// MaxMendedBytes bounds a stretch that is held in memory.
const MaxMendedBytes = 128 << 20

// Split returns the batches in some bytes, or false unless they are all whole and intact.
func Split(content []byte) (batches []batch.Batch, ok bool) {
	for rest := batch.Batch(content); len(rest) > 0; rest = rest[rest.Size():] {
		if !rest.Plausible(len(rest)) || !rest[:rest.Size()].ChecksumHolds() {
			return nil, false
		}
		batches = append(batches, rest[:rest.Size()])
	}
	return batches, true
}

// Fits reports whether some bytes would be sound in the place of a stretch.
func (s *Segment) Fits(stretch Stretch, content []byte) bool {
	batches, ok := Split(content)
	order, due := s.Order, stretch.From
	order.End = stretch.To
	for _, b := range batches {
		// As if the index agreed: a batch that has moved up shows in the next.
		if order.Judge(b, Place{Due: due, Indexed: b.LastOffset()}) != None {
			return false
		}
		due = b.LastOffset() + 1
	}
	mayEndInGap := s.Gaps && stretch.To < s.End
	return ok && (due == stretch.To || mayEndInGap)
}

// Mend returns a stretch's bytes as they must have been, or nil if the segment does not give that away.
// It knows what the checksums leave out, and one bit of a small batch.
func (r *Reader) Mend(stretch Stretch, damaged []byte) ([]byte, error) {
	mended := slices.Clone(damaged)
	var batches []batch.Batch
	var offsets int64
	for rest := batch.Batch(mended); len(rest) > 0; {
		b := reframe(rest)
		if b == nil {
			return nil, nil
		}
		batches, offsets, rest = append(batches, b), offsets+int64(b.LastOffsetDelta())+1, rest[len(b):]
	}
	times, err := r.readTimes()
	if err != nil {
		return nil, err
	}
	position, due := stretch.Position, stretch.From
	for _, b := range batches {
		base := due
		if offsets != stretch.To-stretch.From {
			base = r.baseAmongGaps(b, position, stretch, times)
		}
		epoch := r.EpochAt(base)
		if epoch == epochs.None {
			epoch = b.LeaderEpoch()
		}
		b.Place(base, epoch)
		position, due = position+len(b), b.LastOffset()+1
	}
	if !r.Fits(stretch, mended) {
		return nil, nil
	}
	return mended, nil
}

// reframe makes the first batch of some bytes intact, or returns nil.
func reframe(rest batch.Batch) batch.Batch {
	if len(rest) < batch.HeaderBytes {
		return nil
	}
	for _, size := range append(rest.PossibleSizes(len(rest)), len(rest)) {
		if b := rest[:size]; b.ChecksumHolds() {
			b.Reframe()
			return b
		}
	}
	if rest.Plausible(len(rest)) && rest[:rest.Size()].CorrectOneBit() {
		return rest[:rest.Size()]
	}
	if rest.Size() == len(rest) && rest.CorrectOneBit() { // the bit may be the one that makes the header implausible
		return rest
	}
	return nil
}

// baseAmongGaps chooses between a batch's own offset and the index's. Where both are possible, the time index decides.
func (r *Reader) baseAmongGaps(b batch.Batch, position int, stretch Stretch, times timeIndex) int64 {
	delta, indexed := int64(b.LastOffsetDelta()), r.offsets.lastOffsetAt(position)
	if position+len(b) == r.log.size {
		return r.End - 1 - delta
	}
	ownFits := b.BaseOffset() >= stretch.From && b.BaseOffset() < stretch.To-delta
	if indexed != NotIndexed && (!ownFits || times.has(b.MaxTimestamp(), indexed-r.Base)) {
		return indexed - delta
	}
	return b.BaseOffset()
}

// maxDifferences bounds the mixtures that Splice tries, and with them the chance that a wrong one passes its checksum.
const maxDifferences = 6

// Splice returns the sound mixture of two copies of a stretch that are damaged in different bytes, or nil.
func (s *Segment) Splice(stretch Stretch, ours, theirs []byte) []byte {
	if len(ours) != len(theirs) {
		return nil
	}
	var differences []int
	for i := range ours {
		if ours[i] != theirs[i] && len(differences) <= maxDifferences {
			differences = append(differences, i)
		}
	}
	if len(differences) > maxDifferences {
		return nil
	}
	mixed := slices.Clone(ours)
	for choice := 1; choice < 1<<len(differences); choice++ {
		for bit, i := range differences {
			mixed[i] = ours[i]
			if choice>>bit&1 == 1 {
				mixed[i] = theirs[i]
			}
		}
		if s.Fits(stretch, mixed) {
			return mixed
		}
	}
	return nil
}

// standInSequence marks a stand-in. Clients ignore the sequence of a batch without a producer.
const standInSequence = -2

// IsStandIn reports whether a batch stands for records that no replica could read.
func IsStandIn(b batch.Batch) bool {
	return b.Count() == 0 && b.ProducerID() < 0 && b.BaseSequence() == standInSequence
}

// AppendStandIns adds batches without records that take up the offsets from one up to another, so that readers get past them.
// Each leader epoch gets its own.
func (s *Segment) AppendStandIns(content []byte, from, to int64) []byte {
	for from < to {
		span := s.Epochs.SpanAt(from)
		end := min(to, span.To, from+math.MaxInt32)
		content, from = s.appendEmpty(content, from, end, standInSequence), end
	}
	return content
}

// AppendPlaceholder adds what compaction leaves of a batch at an offset that has to stay taken.
func (s *Segment) AppendPlaceholder(content []byte, offset int64) []byte {
	return s.appendEmpty(content, offset, offset+1, batch.Plain().BaseSequence)
}

func (s *Segment) appendEmpty(content []byte, from, to int64, sequence int32) []byte {
	header := batch.Plain()
	header.BaseOffset, header.LastOffsetDelta, header.LeaderEpoch = from, int32(to-1-from), s.EpochAt(from)
	header.BaseSequence = sequence
	var builder batch.Builder
	builder.Begin(header)
	return append(content, builder.Finish()...)
}
