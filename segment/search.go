package segment

import (
	"millrace/internal/batch"
	"millrace/internal/mapped"
)

// Found is a record that a search by time came upon.
type Found struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// Search finds the first record from an offset on whose timestamp is not before the given one. It is slow.
func (v *View) Search(timestamp, offset int64) (found Found, ok bool, err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	if err := v.times.Prefetch(); err != nil {
		return Found{}, false, err
	}
	from, _ := v.timeBoundary(v.times.KeysBelow(timestamp))
	start, _, err := v.positionOf(offset)
	if err != nil {
		return Found{}, false, err
	}
	for batches := v.segment.scan(max(from, start), len(v.log)); batches.position < len(v.log); {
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

// TimestampFrom returns the largest timestamp of the first batch, from an offset up to a limit, that is no marker.
// It inflates nothing, but may wait for the disk.
func (v *View) TimestampFrom(offset, limit int64) (timestamp int64, ok bool, err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	for offset < limit {
		position, _, err := v.positionOf(offset)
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
