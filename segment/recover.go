package segment

import (
	"bytes"
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"millrace/internal/kafka/batch"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/mapped"
)

// timeCheckBytes bounds how much log is compared with the end of the time index at each opening.
const timeCheckBytes = 1 << 20

// Recovery tells Open what is known of a segment.
type Recovery struct {
	// Synced is the offset below which the segment was on disk. Damage there is an error, and
	// nothing is cut. From there on, the first bad batch ends the log.
	Synced int64
	// Replay, if not nil, is given each batch from the offset ReplayFrom on. It must not keep it.
	Replay     func(batch []byte)
	ReplayFrom int64
	// Rewrite has the batches from the offset RewriteFrom on written again, since a sync of them may have failed.
	// That offset is not below ReplayFrom.
	Rewrite     bool
	RewriteFrom int64
}

// Repairs is what Open had to mend.
type Repairs struct {
	RebuiltIndexes bool
	// Erased, if not nil, is the damage from which on the file was erased.
	Erased *DamageError
}

// Open opens an existing segment, checks the part that was not synced and mends its indexes.
// The files are left without reserved room. A block that cannot be read is damage, and never ends the log. It is slow.
func Open(dir string, base int64, options Options, recovery Recovery) (_ *Segment, _ Repairs, err error) {
	defer func() {
		if IsReadFailure(err) {
			err = &DamageError{logformat.Path(dir, base, logformat.LogSuffix), -1, unreadableProblem}
		}
	}()
	s, err := openFiles(dir, base, options, 0)
	if err != nil {
		return nil, Repairs{}, err
	}
	repairs, err := s.recover(recovery)
	if err != nil {
		return nil, Repairs{}, errors.Join(err, s.close())
	}
	return s.handOut(), repairs, nil
}

func (s *Segment) recover(recovery Recovery) (repairs Repairs, err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	fileBytes, sealed := s.Reserved(), s.options.MaxBytes == 0
	trustBelow := recovery.Synced
	if recovery.Replay != nil {
		trustBelow = min(trustBelow, recovery.ReplayFrom)
	}
	resumed := false
	if s.indexesExact() || !sealed {
		resumed = s.resume(trustBelow, fileBytes)
	}
	if resumed {
		err = s.keepIndexes(trustBelow)
	} else {
		repairs.RebuiltIndexes = true
		s.rewind()
		err = s.keepIndexes(s.base)
	}
	if err != nil {
		return repairs, err
	}
	entriesKept := s.offsets.Entries().Len()
	rewriteAt, damage, err := s.replay(recovery, fileBytes)
	if err != nil {
		return repairs, err
	}
	if err := s.WriteEntries(); err != nil {
		return repairs, err
	}
	if s.next < recovery.Synced {
		return repairs, damage
	}
	// A missing index reads as an empty one, and shows only by what the replay had to add.
	repairs.RebuiltIndexes = repairs.RebuiltIndexes || s.offsets.Entries().KeysBelow(trustBelow-s.base) > entriesKept
	zeros, err := s.onlyZerosFrom(s.size, fileBytes)
	if err != nil {
		return repairs, err
	}
	if !zeros {
		repairs.Erased = damage
	}
	if err := s.settle(sealed, fileBytes); err != nil {
		return repairs, err
	}
	if recovery.Rewrite && rewriteAt < s.size {
		if err := s.rewrite(rewriteAt); err != nil {
			return repairs, err
		}
	}
	// Erased batches still have valid checksums, so they must not come back after another crash.
	// A file without spare room may have been cut by a recovery that was killed before this point.
	switch {
	case repairs.Erased != nil || repairs.RebuiltIndexes:
		err = errors.Join(s.file.Sync(), s.SyncIndexes())
	case recovery.Replay != nil && s.size == fileBytes:
		err = s.file.Sync()
	}
	return repairs, err
}

// resume moves the segment's state to the last index entry below trustBelow.
// It reports false if the indexes and the log disagree.
func (s *Segment) resume(trustBelow int64, fileBytes int) bool {
	view := s.view()
	view.log = s.memory[:fileBytes]
	timeCount := view.times.ValuesBelow(trustBelow - s.base)
	latestAt, sound := view.timeBoundary(timeCount)
	if !sound {
		return false
	}
	if timeCount > 0 {
		s.latest = view.times.At(timeCount - 1)
		s.latestIndexed = s.latest.Key
	}
	count := view.offsets.KeysBelow(trustBelow - s.base)
	if count == 0 {
		return true
	}
	entry := view.offsets.At(count - 1)
	first, last := s.readHeader(0, fileBytes), s.readHeader(int(entry.Value), fileBytes)
	borneOut := first != nil && last != nil && last.LastOffset() == s.base+entry.Key
	if !borneOut || last.MaxTimestamp() > max(s.latest.Key, 0) {
		return false
	}
	if view.hasLater(max(s.latest.Key, 0), latestAt, min(int(entry.Value), latestAt+timeCheckBytes)) {
		return false // the time index has lost its last entries
	}
	s.size, s.indexedAt, s.next = int(entry.Value), int(entry.Value), last.BaseOffset()
	s.firstTimestamp = first.MaxTimestamp()
	s.latest.Key = max(s.latest.Key, min(s.firstTimestamp, 0)) // see indexLatest
	return true
}

// hasLater reports whether a batch that starts between two positions may be later than a timestamp.
func (v *View) hasLater(timestamp int64, from, to int) bool {
	if from < to && mapped.Prefetch(v.log[from:to]) != nil {
		return true
	}
	for header := v.header(from); from < to && header != nil; header = v.header(from) {
		if header.MaxTimestamp() > timestamp {
			return true
		}
		from += header.Size()
	}
	return false
}

func (s *Segment) readHeader(position, fileBytes int) batch.Batch {
	header := make(batch.Batch, batch.HeaderBytes)
	if _, err := s.file.ReadAt(header, int64(position)); err != nil || !header.Plausible(fileBytes-position) {
		return nil
	}
	return header
}

func (s *Segment) indexesExact() bool { return s.offsets.Exact() && s.times.Exact() }

func (s *Segment) keepIndexes(below int64) error {
	return errors.Join(
		s.offsets.Keep(s.offsets.Entries().KeysBelow(below-s.base)),
		s.times.Keep(s.times.Entries().ValuesBelow(below-s.base)))
}

// replay takes in batches until one is bad, and returns what was wrong there: at the least, that the
// file ended. It also returns the position of the offset RewriteFrom.
func (s *Segment) replay(recovery Recovery, fileBytes int) (rewriteAt int, _ *DamageError, _ error) {
	batches, rewriteAt := s.scan(s.size, fileBytes), s.size
	defer batches.release()
	for reserved := false; ; {
		b, err := batches.next()
		belongsHere := err == nil && s.continues(b, s.next) && b.LastOffset()-s.base <= math.MaxInt32
		// A checkpoint lies at the end of a batch, so one that leaps over it has moved.
		leapsCheckpoint := belongsHere && s.next < recovery.ReplayFrom && b.LastOffset() >= recovery.ReplayFrom
		if err == nil && (!belongsHere || leapsCheckpoint) {
			// The checksum leaves out the offset, and a batch of an earlier life may lie here.
			err = s.misplaced(s.size, b, s.next)
			if s.gaps.Load() && b.BaseOffset() >= s.base && b.BaseOffset() < recovery.Synced {
				// The batch before may have moved up. The synced records then do not end here, and must not be erased.
				s.next = min(s.next, b.BaseOffset())
			}
		}
		if damage, ok := errors.AsType[*DamageError](err); ok {
			return rewriteAt, damage, nil
		}
		entryIsDue := s.size-s.indexedAt > s.options.IndexIntervalBytes
		if err == nil && entryIsDue && !reserved {
			reserved, err = true, s.reserveIndexes(fileBytes)
		}
		if err == nil {
			err = s.advance(b, 0)
		}
		if err != nil {
			return 0, nil, err
		}
		if s.next <= recovery.RewriteFrom {
			rewriteAt = s.size
		}
		if recovery.Replay != nil && b.BaseOffset() >= recovery.ReplayFrom {
			recovery.Replay(b)
		}
	}
}

// onlyZerosFrom tells untouched reserved room from the remains of writes.
func (s *Segment) onlyZerosFrom(position, fileBytes int) (bool, error) {
	buffer, giveBack := borrowBuffer()
	defer giveBack()
	for position < fileBytes {
		data, err := unix.Seek(s.fd, int64(position), unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		position = max(position, int(data))
		chunk := buffer[:min(scanBufferBytes, fileBytes-position)]
		if _, err := s.file.ReadAt(chunk, int64(position)); err != nil {
			return false, err
		}
		if bytes.Count(chunk, []byte{0}) != len(chunk) {
			return false, nil
		}
		position += len(chunk)
	}
	return true, nil
}

// settle cuts the files to what was recovered. It leaves a sound, sealed segment untouched.
func (s *Segment) settle(sealed bool, fileBytes int) error {
	var err error
	if s.latest.Key > s.latestIndexed {
		err = s.times.Reserve(s.times.Entries().Len() + 1)
		if err == nil && sealed {
			err = s.Finish(0)
		}
	}
	hasSpareRoom := s.size < fileBytes || sealed && !s.indexesExact()
	if err == nil && hasSpareRoom {
		err = s.file.Truncate(int64(s.size))
		s.allocated.Store(int64(s.size))
		if sealed {
			err = errors.Join(err, s.Trim())
		}
	}
	return err
}
