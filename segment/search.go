package segment

import (
	"math"

	"millrace/internal/kafka/batch"
	"millrace/internal/sys/mapped"
)

// Found is a record that a search by time came upon.
type Found struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// Search finds the first record from an offset on whose timestamp is not before the given one. It is slow.
func (v *View) Search(timestamp, offset int64) (found Found, ok bool, err error) {
	defer v.segment.blameDisk(&err)
	defer mapped.Catch(mapped.Guard(), &err)
	if err := v.times.Prefetch(); err != nil {
		return Found{}, false, err
	}
	from, _ := v.timeBoundary(v.times.KeysBelow(timestamp))
	start, err := v.positionOf(offset)
	if err != nil {
		return Found{}, false, err
	}
	batches := v.scanFrom(max(from, start))
	defer batches.release()
	for batches.position < len(v.log) {
		position := batches.position
		b, err := batches.next()
		if err != nil {
			return Found{}, false, err
		}
		if b.MaxTimestamp() < timestamp {
			continue
		}
		switch record, ok, err := b.FirstAtOrAfter(timestamp, offset); {
		case err != nil:
			return Found{}, false, v.segment.damage(position, err.Error())
		case ok:
			return Found{record.Offset, record.Timestamp, b.LeaderEpoch()}, true, nil
		}
	}
	return Found{}, false, nil
}

// LargestTimestamp returns that of the records from one offset up to another, or -1. It is slow.
func (v *View) LargestTimestamp(from, limit int64) (largest int64, err error) {
	defer v.segment.blameDisk(&err)
	defer mapped.Catch(mapped.Guard(), &err)
	if err := v.times.Prefetch(); err != nil {
		return 0, err
	}
	start, err := v.positionOf(from)
	if err != nil {
		return 0, err
	}
	count := v.times.ValuesBelow(limit - v.segment.base)
	indexed, _ := v.timeBoundary(count)
	largest, err = v.largestFrom(max(indexed, start), from, limit)
	// The index may name a record that has been deleted, or a batch that compaction has emptied.
	if err == nil && indexed > start && largest < v.times.At(count-1).Key {
		return v.largestFrom(start, from, limit)
	}
	return largest, err
}

func (v *View) largestFrom(position int, from, limit int64) (int64, error) {
	largest, reader := int64(batch.NoTimestamp), batch.Reader{MaxBytes: math.MaxInt32}
	batches := v.scanFrom(position)
	defer batches.release()
	for ; position < len(v.log); position = batches.position {
		b, err := batches.next()
		switch {
		case err != nil:
			return 0, err
		case b.BaseOffset() >= limit:
			return largest, nil
		case b.Count() == 0:
		case b.BaseOffset() >= from && b.LastOffset() < limit:
			largest = max(largest, b.MaxTimestamp())
		default:
			err = reader.Each(b, func(r batch.Record) error {
				if r.Offset >= from && r.Offset < limit {
					largest = max(largest, r.Timestamp)
				}
				return nil
			})
		}
		if err != nil {
			return 0, v.segment.damage(position, err.Error())
		}
	}
	return largest, nil
}

// TimestampFrom returns the largest timestamp of the first batch, from an offset up to a limit, that is no marker.
// It inflates nothing, but may wait for the disk.
func (v *View) TimestampFrom(offset, limit int64) (timestamp int64, ok bool, err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	for offset < limit {
		position, err := v.positionOf(offset)
		header := v.header(position)
		if err != nil || header == nil || header.BaseOffset() >= limit {
			return 0, false, err
		}
		if !header.Control() && header.Count() > 0 {
			return header.MaxTimestamp(), true, nil
		}
		offset = header.LastOffset() + 1
	}
	return 0, false, nil
}

// timeBoundary returns the position of the batch that the last of the first count time entries
// names. If the log does not bear that entry out, it returns the start and false.
func (v *View) timeBoundary(count int) (position int, sound bool) {
	if count == 0 {
		return 0, true
	}
	entry := v.times.At(count - 1)
	offset := v.segment.base + int64(entry.Value)
	var header batch.Batch
	err := v.Prefetch(Read{Offset: offset})
	if err == nil {
		position, header, err = v.locate(offset)
	}
	if err != nil || header.LastOffset() != offset || header.MaxTimestamp() != entry.Key {
		return 0, false
	}
	return position, true
}
