package segment

import (
	"bytes"
	"errors"
	"fmt"

	"millrace/index"
	"millrace/internal/kafka/batch"
	"millrace/internal/state/epochs"
	"millrace/internal/sys/mapped"
)

// ErrCold says that a read would wait for the disk, or has much to check. View.Prefetch and View.Check cure it.
var ErrCold = errors.New("the batches are not in the page cache")

// Read asks for whole batches, from the one that holds an offset.
type Read struct {
	Offset int64
	// Limit is the first offset to leave out. It lies above Offset, at the start of a batch.
	Limit    int64
	MaxBytes int
	// WholeFirst returns the first batch even if it is larger than MaxBytes.
	WholeFirst bool
	// Prefetched skips the test for ErrCold, so that a read cannot be put off for ever.
	Prefetched bool
	// Epochs, unless it is nil, is the history that the batches' leader epochs are held against.
	Epochs *epochs.History
	// MaxCopiedBytes, unless it is 0, lowers MaxBytes if the segment cannot be lent, but never below the first batch.
	MaxCopiedBytes int
}

// Slice is a run of whole batches. Unless it is empty, it holds a reference to its Segment, or else a Copy.
type Slice struct {
	Segment         *Segment
	Copy            []byte // if responses keep too many segments open
	Position        int
	Length          int
	FirstBatchBytes int
	// NextOffset is above the slice's records, and not above any that follow.
	NextOffset int64
	// Full says that the read's MaxBytes ended the slice, not a lack of batches.
	Full bool
}

// Bytes returns the batches. A fault in the mapping panics.
func (s Slice) Bytes() []byte {
	if s.Segment == nil {
		return s.Copy[:s.Length]
	}
	return s.Segment.memory[s.Position : s.Position+s.Length]
}

// Release empties the slice and drops its reference. Any goroutine may call it.
func (s *Slice) Release() {
	if s.Segment != nil {
		s.Segment.Release()
	}
	*s = Slice{}
}

// Slice serves a read of an offset below NextOffset, and ends before any damage. nowMs is on the clock that Append is given.
func (s *Segment) Slice(read Read, nowMs int64) (_ Slice, err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	read.MaxBytes = min(read.MaxBytes, s.size+1) // so that sums with it cannot overflow
	view := s.view()
	fresh := s.warmth.narrow(&view, read.Offset, nowMs)
	mayBeCold := !fresh && !read.Prefetched
	if mayBeCold {
		cached := s.warmth.indexResident(view.offsets, nowMs) && mapped.Resident(view.touchedBy(read))
		if !cached {
			s.checks = checks{} // The kernel reads ahead, so more will come back from the disk than this read checks.
			return Slice{}, ErrCold
		}
	}
	start, first, err := view.locate(read.Offset)
	switch {
	case err != nil:
		return Slice{}, err
	case first.Size() > read.MaxBytes && !read.WholeFirst:
		return Slice{Full: true}, nil
	case first.Size() > read.MaxBytes && mayBeCold && !mapped.Resident(view.log[start:start+first.Size()]):
		return Slice{}, ErrCold
	}
	end, next, full := view.extend(start+first.Size(), first.LastOffset()+1, start+read.MaxBytes, read.Limit)
	slice := Slice{Position: start, Length: end - start, FirstBatchBytes: first.Size(), NextOffset: next, Full: full}
	if tailing := fresh && nowMs-s.warmth.appendedAtMs <= tailingForMs; !tailing {
		if err := s.confine(&view, &slice, &read, nowMs); err != nil {
			return Slice{}, err
		}
	}
	if !s.lendSlice() {
		return view.copyOf(slice, first, read), nil
	}
	slice.Segment = s
	return slice, nil
}

// copyOf takes the place of lending a slice.
func (v *View) copyOf(slice Slice, first batch.Batch, read Read) Slice {
	start := slice.Position
	if read.MaxCopiedBytes > 0 && slice.Length > max(read.MaxCopiedBytes, first.Size()) {
		end, next, _ := v.extend(start+first.Size(), first.LastOffset()+1, start+read.MaxCopiedBytes, read.Limit)
		slice.Length, slice.NextOffset, slice.Full = end-start, next, true
	}
	slice.Copy = bytes.Clone(v.log[start : start+slice.Length])
	return slice
}

// view is View without a reference, for the owner.
func (s *Segment) view() View {
	size, next := s.size, s.next
	if s.staging.bytes > 0 {
		size, next = size-s.staging.bytes, s.staging.nextOffset
	}
	return View{segment: s, log: s.memory[:size], next: next, floorOffset: s.base, offsets: s.offsets.Entries(), times: s.times.Entries()}
}

// narrow reports whether an offset is fresh. If so, it confines the view to the fresh pages.
func (w *warmth) narrow(view *View, offset, nowMs int64) bool {
	w.readSinceAppend = true
	m := &w.newer
	switch {
	case offset < w.newer.offset:
		m = &w.older
	case offset >= w.unread.offset && w.unread.offset > w.newer.offset:
		m = &w.unread
	}
	fresh := m.set && offset >= m.offset && nowMs-m.atMs <= freshForMs
	if !fresh {
		return false
	}
	view.floor, view.floorOffset, view.offsets = m.position, m.offset, view.offsets.From(min(m.entries, view.offsets.Len()))
	return true
}

func (w *warmth) indexResident(entries index.Entries, nowMs int64) bool {
	if nowMs < w.indexWarmUntilMs {
		return true
	}
	if !entries.Resident() {
		return false
	}
	w.indexWarmUntilMs = nowMs + markIntervalMs
	return true
}

// touchedBy returns, from the index alone, the part of the log that a read may look at or return.
func (v *View) touchedBy(read Read) []byte {
	from, to := v.floor, len(v.log)
	below := v.offsets.KeysBelow(read.Offset - v.segment.base)
	if below > 0 {
		from = int(v.offsets.At(below - 1).Value)
	}
	if below < v.offsets.Len() {
		to = min(to, int(v.offsets.At(below).Value)+min(max(read.MaxBytes, 0), to)+batch.HeaderBytes)
	}
	to = max(to, 0)
	return v.log[min(max(from, 0), to):to]
}

// locate returns the position and header of the batch that holds an offset.
func (v *View) locate(offset int64) (int, batch.Batch, error) {
	position, due := v.floor, v.floorOffset
	if offset > v.floorOffset {
		position = v.boundary(v.offsets.KeysBelow(offset - v.segment.base + 1))
	}
	for indexed := position != v.floor; ; indexed = false {
		header := v.header(position)
		if header == nil {
			return 0, nil, v.segment.damage(position, "no batch starts here")
		}
		// The checksum leaves out the offset, so a client could not tell that a batch had moved.
		if !indexed && !v.segment.continues(header, due) {
			return 0, nil, v.segment.misplaced(position, header, due)
		}
		if header.LastOffset() >= offset {
			return position, header, nil
		}
		position, due = position+header.Size(), header.LastOffset()+1
	}
}

// extend moves the batch boundary end, which has the offset next, as far as maxEnd and the limiting
// offset allow. It also reports whether it was maxEnd that stopped it.
func (v *View) extend(end int, next int64, maxEnd int, limit int64) (int, int64, bool) {
	if maxEnd <= end {
		return end, next, true
	}
	if maxEnd >= len(v.log) && limit >= v.next {
		return len(v.log), v.next, false
	}
	within := min(v.offsets.ValuesBelow(int64(maxEnd)+1), v.offsets.KeysBelow(limit-v.segment.base))
	for end = max(end, v.boundary(within)); ; {
		switch header := v.header(end); {
		case header == nil:
			return end, v.next, false
		case header.BaseOffset() >= limit:
			return end, header.BaseOffset(), false
		case end+header.Size() > maxEnd:
			return end, header.BaseOffset(), true
		default:
			end += header.Size()
		}
	}
}

// header returns the header at a position, or nil if no batch can start there.
func (v *View) header(position int) batch.Batch {
	if position < 0 || position > len(v.log) {
		return nil
	}
	if header := batch.Batch(v.log[position:]); header.Plausible(len(header)) {
		return header[:batch.HeaderBytes]
	}
	return nil
}

// boundary returns the position of the last of the first count index entries that the log bears out.
func (v *View) boundary(count int) int {
	for ; count > 0; count-- {
		entry := v.offsets.At(count - 1)
		if header := v.header(int(entry.Value)); header != nil && header.LastOffset() == v.segment.base+entry.Key {
			return int(entry.Value)
		}
	}
	return v.floor
}

func (s *Segment) misplaced(position int, b batch.Batch, due int64) error {
	return s.damage(position, fmt.Sprintf("the batch has offset %d, where %d is due", b.BaseOffset(), due))
}
