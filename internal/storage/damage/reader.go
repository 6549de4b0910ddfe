package damage

import (
	"io"
	"slices"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/epochs"
	"millrace/internal/storage/logformat"
)

// trustedBytes is the largest size that a header may state without another header's lying behind it.
// A flipped length must not have a gigabyte read into memory.
const trustedBytes = 16 << 20

// Segment is what a log knows of one of its files.
type Segment struct {
	Dir  string
	Base int64
	// Bytes is the length of its batches.
	Bytes  int
	Sealed bool
	Order
}

// Path returns that of the segment or of one of its indexes.
func (s *Segment) Path(suffix string) string { return logformat.Path(s.Dir, s.Base, suffix) }

// Stretch is the bytes between two sound batches, and the offsets that belong there.
type Stretch struct {
	Position, Bytes int
	From, To        int64
	// Fault is that of its first batch.
	Fault Fault
}

// Reader goes through a segment. It waits for the disk.
type Reader struct {
	Segment
	// DoubtsHistory lets batches pass that agree with each other on their epoch, against the log's history.
	// WrongHistory then says where they are.
	DoubtsHistory bool
	WrongHistory  []epochs.Span

	source   Source
	log      *window
	offsets  offsetIndex
	position int
	due      int64
	epoch    int32 // of the last sound batch
	// unreadableIndex is the suffix of an index that has a bad block, or "".
	unreadableIndex string
}

// Open starts at a segment's first batch. pace, unless it is nil, is told of each read beforehand. It may wait, and its error ends the work.
func Open(s Segment, source Source, pace func(bytes int) error) (*Reader, error) {
	offsets, hasBadBlocks, err := readFile(s.Path(logformat.IndexSuffix), source, pace)
	if err != nil {
		return nil, err
	}
	r, err := open(s, offsets, source, pace)
	if err == nil && hasBadBlocks {
		r.unreadableIndex = logformat.IndexSuffix
	}
	return r, err
}

// OpenNear is Open for a reader that starts at or a little before an offset. It takes the index from the cache.
func OpenNear(s Segment, offset int64, source Source, pace func(bytes int) error) (*Reader, error) {
	offsets, err := ReadFile(s.Path(logformat.IndexSuffix), Cache, nil)
	if err != nil {
		return nil, err
	}
	r, err := open(s, offsets, source, pace)
	if err != nil {
		return nil, err
	}
	if err := r.skipToward(offset); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func open(s Segment, offsets []byte, source Source, pace func(bytes int) error) (*Reader, error) {
	log, err := openWindow(s.Path(logformat.LogSuffix), source, pace)
	if err != nil {
		return nil, err
	}
	log.size = min(log.size, s.Bytes)
	return &Reader{Segment: s, source: source, log: log, offsets: newOffsetIndex(offsets, s.Base), due: s.Base, epoch: epochs.None}, nil
}

// Close ends the reader's use.
func (r *Reader) Close() {
	_ = r.log.file.Close() // it was only read
}

// HasBadBlock reports whether the disk has failed to read a block of a stretch.
func (r *Reader) HasBadBlock(s Stretch) bool {
	return slices.ContainsFunc(r.log.badBlocks, func(at int) bool { return at < s.Position+s.Bytes && s.Position < at+blockBytes })
}

func (r *Reader) readIndex(suffix string) ([]byte, error) {
	content, hasBadBlocks, err := readFile(r.Path(suffix), r.source, r.log.pace)
	if hasBadBlocks {
		r.unreadableIndex = suffix
	}
	return content, err
}

// skipToward moves to a sound batch that begins at or below an offset, if the index knows of one.
func (r *Reader) skipToward(offset int64) error {
	const tries = 8
	below := r.offsets.below(offset + 1)
	for i := below - 1; i >= max(below-tries, 0); i-- {
		last, position := r.offsets.at(i)
		b, _, err := r.intactAt(position)
		if err != nil {
			return err
		}
		if b != nil && b.LastOffset() == last && last <= offset {
			r.position, r.due = position, b.BaseOffset()
			return nil
		}
	}
	return nil
}

// Next lends the next batch if that is sound. Otherwise it returns the damage up to the next that is. The last error is io.EOF.
func (r *Reader) Next() (batch.Batch, *Stretch, error) {
	if r.position >= r.log.size && r.due >= r.End {
		return nil, nil, io.EOF
	}
	b, fault, err := r.soundAt(r.position)
	if err != nil {
		return nil, nil, err
	}
	if fault == WrongEpoch && r.DoubtsHistory && r.outweighsHistory(b) {
		fault = None
	}
	if fault == None {
		b = b[:b.Size()]
		r.position, r.due, r.epoch = r.position+len(b), b.LastOffset()+1, b.LeaderEpoch()
		return b, nil, nil
	}
	stretch := &Stretch{Position: r.position, From: r.due, Fault: fault}
	if err := r.passDamage(); err != nil {
		return nil, nil, err
	}
	stretch.Bytes, stretch.To = r.position-stretch.Position, r.due
	return nil, stretch, nil
}

// intactAt lends the batch at a position, with the next header behind it, if its checksum holds.
func (r *Reader) intactAt(position int) (batch.Batch, Fault, error) {
	size, err := r.sizeAt(position)
	switch {
	case err != nil:
		return nil, None, err
	case position >= r.log.size:
		return nil, Missing, nil
	case size == 0:
		return nil, Unframed, nil
	case size > trustedBytes:
		if boundary, err := r.isBoundary(position + size); !boundary {
			return nil, Unframed, err
		}
	}
	b, err := r.log.at(position, size+batch.HeaderBytes)
	if err != nil || !batch.Batch(b[:size]).ChecksumHolds() {
		return nil, Garbled, err
	}
	return b, None, nil
}

// sizeAt returns 0 where no batch can start.
func (r *Reader) sizeAt(position int) (int, error) {
	if position < 0 {
		return 0, nil
	}
	header, err := r.log.at(position, batch.HeaderBytes)
	if err != nil || !batch.Batch(header).Plausible(r.log.size-position) {
		return 0, err
	}
	return batch.Batch(header).Size(), nil
}

func (r *Reader) isBoundary(position int) (bool, error) {
	size, err := r.sizeAt(position)
	return size > 0 || position == r.log.size, err
}

// soundAt is intactAt for the batch that is due.
func (r *Reader) soundAt(position int) (batch.Batch, Fault, error) {
	b, fault, err := r.intactAt(position)
	if b == nil {
		return nil, fault, err
	}
	return b, r.Judge(b, r.placeOf(b, position)), nil
}

func (r *Reader) placeOf(b batch.Batch, position int) Place {
	place := Place{Due: r.due, Rest: b[b.Size():], Indexed: NotIndexed}
	if r.Gaps {
		place.Indexed = r.offsets.lastOffsetAt(position)
	}
	return place
}

// outweighsHistory reports whether a neighbour bears out a batch's epoch, and then notes that the history is wrong.
func (r *Reader) outweighsHistory(b batch.Batch) bool {
	epoch := b.LeaderEpoch()
	if last := len(r.WrongHistory) - 1; last >= 0 && r.WrongHistory[last].To == r.due && r.WrongHistory[last].Epoch == epoch {
		r.WrongHistory[last].To = b.LastOffset() + 1
		return true
	}
	next := b[b.Size():]
	nextAgrees := len(next) == batch.HeaderBytes && next.LeaderEpoch() == epoch && r.EpochAt(next.BaseOffset()) != epoch
	if !nextAgrees || epoch < r.epoch || !r.Epochs.CouldBe(epoch, b.BaseOffset()) {
		return false
	}
	r.WrongHistory = append(r.WrongHistory, epochs.Span{Epoch: epoch, From: b.BaseOffset(), To: b.LastOffset() + 1})
	return true
}

// passDamage moves to the next sound batch, or to the end. It follows the batches' lengths for as long as it can,
// because a search may come upon a batch inside a record.
func (r *Reader) passDamage() error {
	for likelyNext := r.due; r.position < r.log.size; {
		damagedAt := r.position
		header, err := r.log.at(damagedAt, batch.HeaderBytes)
		if err != nil {
			return err
		}
		if len(header) == batch.HeaderBytes {
			likelyNext += int64(batch.Batch(header).LastOffsetDelta()) + 1
		}
		size, err := r.damagedSize()
		if err != nil {
			return err
		}
		r.position += size
		if size == 0 {
			if err := r.search(); err != nil {
				return err
			}
		}
		resumes, err := r.resumeAfter(damagedAt, likelyNext)
		if resumes || err != nil {
			return err
		}
	}
	r.due = r.End
	return nil
}

// damagedSize returns the size of the damaged batch at the reader's position, or 0 if there is no telling.
func (r *Reader) damagedSize() (int, error) {
	header, err := r.log.at(r.position, batch.HeaderBytes)
	if len(header) < batch.HeaderBytes {
		return 0, err
	}
	stated, sizes := batch.Batch(header).Size(), batch.Batch(header).PossibleSizes(r.log.size-r.position)
	statedEndsAtBoundary := false
	for _, size := range sizes {
		boundary, err := r.isBoundary(r.position + size)
		if err != nil {
			return 0, err
		}
		if !boundary && (size != stated || size > trustedBytes) {
			continue
		}
		statedEndsAtBoundary = statedEndsAtBoundary || boundary && size == stated
		if size > MaxMendedBytes {
			continue
		}
		b, err := r.log.at(r.position, size)
		if err != nil || batch.Batch(b).ChecksumHolds() {
			return size, err
		}
	}
	if statedEndsAtBoundary {
		return stated, nil
	}
	return 0, nil
}

// search moves on to the next intact batch that has an offset and an epoch of this segment, or to the end.
func (r *Reader) search() error {
	for r.position++; r.position < r.log.size; r.position++ {
		header, err := r.log.at(r.position, batch.HeaderBytes)
		if err != nil {
			return err
		}
		b := batch.Batch(header)
		if !b.Plausible(r.log.size-r.position) || b.BaseOffset() < r.due || b.BaseOffset() >= r.End {
			continue
		}
		if intact, _, err := r.intactAt(r.position); intact != nil || err != nil {
			return err
		}
	}
	return nil
}

// resumeAfter reports whether the batch at the reader's position is sound, and then makes it due. Its offset has to be borne out
// by the index, by the next batch, or by likelyNext, which is where the damaged batches say that they end.
func (r *Reader) resumeAfter(damagedAt int, likelyNext int64) (bool, error) {
	before, _, err := r.intactAt(damagedAt)
	if err != nil {
		return false, err
	}
	var beforeLast int64
	if before != nil {
		beforeLast = before.LastOffset()
	}
	b, _, err := r.intactAt(r.position)
	if b == nil {
		return false, err
	}
	order, place := r.Order, Place{Due: r.due, Rest: b[b.Size():], Indexed: r.offsets.lastOffsetAt(r.position)}
	order.Gaps = true
	adjoinsDamage := b.BaseOffset() == likelyNext && likelyNext > r.due
	if adjoinsDamage {
		place.Due = likelyNext
	}
	if order.Judge(b, place) != None {
		return false, nil
	}
	vouchedFor := adjoinsDamage || place.Indexed == b.LastOffset() || !place.hasNext()
	adjoinsNext := !vouchedFor && place.Rest.BaseOffset() == b.LastOffset()+1
	// Of two batches among gaps that overlap, either may have moved.
	eitherMoved := !vouchedFor && before != nil && beforeLast >= b.BaseOffset() && beforeLast < place.Rest.BaseOffset()
	if !vouchedFor && !adjoinsNext && (!r.Gaps || eitherMoved) {
		return false, nil
	}
	r.due = b.BaseOffset()
	return true, nil
}

// Read returns a copy of a stretch's bytes.
func (r *Reader) Read(s Stretch) ([]byte, error) {
	content, err := r.log.at(s.Position, s.Bytes)
	return slices.Clone(content), err
}

// CopyTo writes a stretch's bytes, however many they are.
func (r *Reader) CopyTo(to io.Writer, s Stretch) error {
	for at := 0; at < s.Bytes; at += windowBytes {
		part, err := r.log.at(s.Position+at, min(windowBytes, s.Bytes-at))
		if err == nil {
			_, err = to.Write(part)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
