package segment

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"millrace/index"
	"millrace/internal/kafka/batch"
	"millrace/internal/sys/mapped"
)

// Above this size, a write costs less than a store into the mapping.
const maxStoredBytes = 8 << 10

// ErrExtending says that nothing was appended, and that the append can be tried again once Reserve has returned.
var ErrExtending = errors.New("the segment is being extended")

// Fits reports whether the segment could hold a batch, given enough reserved room.
func (s *Segment) Fits(b []byte) bool { return s.FitsAfter(Run{NextOffset: s.next}, b) }

// Run measures batches that are to be appended together.
type Run struct {
	Bytes, Batches int
	NextOffset     int64
}

// FitsAfter is Fits for a batch that follows a run. Each batch may need an entry in each index.
func (s *Segment) FitsAfter(run Run, b []byte) bool {
	position := s.size + run.Bytes
	if position+len(b) > s.options.MaxBytes {
		return false
	}
	relativeLast := max(run.NextOffset, batch.Batch(b).BaseOffset()) + int64(batch.Batch(b).LastOffsetDelta()) - s.base
	indexesHaveRoom := position == 0 || s.offsets.Room() > run.Batches && s.times.Room() > run.Batches+1 // one time entry is kept for Finish
	return relativeLast <= math.MaxInt32 && indexesHaveRoom
}

// Append adds valid batches that fit, lie within Reserved and do not begin below NextOffset, in one write or
// store. nowMs is a reading of any steady clock. After an error other than ErrExtending, the segment must take no more appends.
func (s *Segment) Append(b []byte, nowMs int64) (err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	s.warmth.beforeAppend(s, nowMs)
	end := s.size + len(b)
	if len(b) > maxStoredBytes || s.options.Synced || s.options.Staged {
		err = s.writeUnlessExtending(b)
	} else {
		err = s.putSmall(b, nowMs)
	}
	for start := s.size; s.size < end && err == nil; {
		err = s.advance(b[s.size-start:], nowMs)
	}
	if err == nil && s.options.Staged {
		return s.WriteEntries()
	}
	return err
}

// writeUnlessExtending refuses a write that would wait in the kernel, and with it every other partition of the owner's thread.
func (s *Segment) writeUnlessExtending(b []byte) error {
	if mayWrite := s.extending.TryLock(); !mayWrite {
		return ErrExtending
	}
	defer s.extending.Unlock()
	return s.WriteAt(b, s.size)
}

// putSmall stores batches into the mapping, unless the window says that a write is better.
func (s *Segment) putSmall(b []byte, nowMs int64) error {
	if s.justSynced.Load() {
		s.justSynced.Store(false)
		s.window.Close()
	}
	reserved, end := s.memory[:s.allocated.Load()], s.size+len(b)
	if !s.window.Covers(end, nowMs) {
		if s.window.FavorsWrite(s.fd, reserved, s.size, nowMs) {
			return s.writeUnlessExtending(b)
		}
		if err := s.prepareStore(reserved, end, nowMs); err != nil {
			return err
		}
	}
	copy(reserved[s.size:end], b)
	return nil
}

// prepareStore makes the mapping writable up to a position. The cheaper way has a write, which would wait while the file is extended.
func (s *Segment) prepareStore(reserved []byte, end int, nowMs int64) (err error) {
	switch mayWrite := s.extending.TryLock(); {
	case mayWrite:
		defer s.extending.Unlock()
		err = s.window.PrepareUnused(s.fd, reserved, s.size, end, nowMs)
	case s.faultsMayWait:
		return ErrExtending
	default:
		err = s.window.Prepare(reserved, s.size, end, nowMs)
	}
	if err != nil {
		return s.appendError(err)
	}
	return nil
}

func (s *Segment) appendError(err error) error {
	return &os.PathError{Op: "append", Path: s.file.Name(), Err: err}
}

// beforeAppend notes now and then where the segment ends, so that a read can tell which batches are fresh.
func (w *warmth) beforeAppend(s *Segment, nowMs int64) {
	w.appendedAtMs = nowMs
	outdated := nowMs-w.newer.atMs > markIntervalMs || s.size-w.newer.position > freshBytes/2
	switch {
	case !w.newer.set || outdated:
		w.older, w.newer = w.newer, s.markEnd(nowMs)
	case w.readSinceAppend:
		w.unread = s.markEnd(nowMs)
	}
	w.readSinceAppend = false
}

func (s *Segment) markEnd(nowMs int64) mark {
	return mark{true, nowMs, s.next, s.size, s.offsets.Len()}
}

// WriteAt puts batches into the file. It is slow, and any holder of a reference may call it.
func (s *Segment) WriteAt(b []byte, position int) error {
	for len(b) > 0 {
		count, err := unix.Pwrite(s.fd, b, int64(position))
		if err != nil && !errors.Is(err, unix.EINTR) {
			return s.appendError(err)
		}
		b, position = b[max(count, 0):], position+max(count, 0)
	}
	return nil
}

// advance accounts for the batch that lies at s.size, and indexes it as Kafka would.
func (s *Segment) advance(b batch.Batch, nowMs int64) error {
	position, relativeLast := s.size, b.LastOffset()-s.base
	followsGap := s.options.IndexGaps && b.BaseOffset() > s.next
	if followsGap && position > 0 {
		if err := s.indexBatch(s.next-1-s.base, s.lastAt, nowMs); err != nil {
			return err
		}
	}
	s.size, s.next, s.lastAt = position+b.Size(), b.LastOffset()+1, position
	if position == 0 {
		s.firstTimestamp = b.MaxTimestamp()
	}
	if b.MaxTimestamp() > s.latest.Key {
		s.latest = index.Entry{Key: b.MaxTimestamp(), Value: int32(relativeLast)}
	}
	if position-s.indexedAt <= s.options.IndexIntervalBytes && !followsGap {
		return nil
	}
	return s.indexBatch(relativeLast, position, nowMs)
}

// indexBatch gives the last batch an entry, unless it has one or that would read as the zeros that end an index.
func (s *Segment) indexBatch(relativeLast int64, position int, nowMs int64) error {
	if position == s.indexedAt && (s.offsets.Len() > 0 || relativeLast == 0) {
		return nil
	}
	// Recovery counts on the time index being complete up to the offset index's last entry.
	indexed, err := s.indexLatest(nowMs)
	if !indexed {
		return err
	}
	s.indexedAt = position
	_, err = s.addEntry(s.offsets, index.Entry{Key: relativeLast, Value: int32(position)}, nowMs)
	return err
}

func (s *Segment) indexLatest(nowMs int64) (indexed bool, err error) {
	// Timestamp 0 at the base offset would read as the zeros that end an index.
	if s.latest.Key <= s.latestIndexed || s.latest == (index.Entry{}) {
		return true, nil
	}
	indexed, err = s.addEntry(s.times, s.latest, nowMs)
	if indexed {
		s.latestIndexed = s.latest.Key
	}
	return indexed, err
}
