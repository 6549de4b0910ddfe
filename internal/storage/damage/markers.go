package damage

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"math"
	"slices"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/producers"
)

// Records that are given up may have had transaction markers among them. Without its abort marker, consumers and compaction
// take a producer's later transactions for aborted too. Without its commit marker, a replica that copies the log keeps the
// transaction open, or hides it with the producer's next abort. So the markers are made again, from what the log remembers.

// Outcomes is what a log remembers of its transactions.
type Outcomes struct {
	Aborted   []producers.Aborted
	Producers []producers.State
}

// Unended are the transactions that may end in a stretch.
type Unended struct {
	last         map[int64]int64 // by producer, the offset of its last batch
	commitsLater map[int64]bool  // by producer, the kind of its first marker after the stretch
	writesLater  map[int64]bool  // by producer, that a batch lies between the stretch and that marker
}

// UnendedAt reads all of a segment, with a new reader. It takes the first offsets of stretches, in order, and has a result for each.
func (r *Reader) UnendedAt(starts []int64) (results []*Unended, _ error) {
	current := Unended{last: make(map[int64]int64)}
	awaitingMarker := make(map[int64][]*Unended) // by producer
	for {
		for len(results) < len(starts) && starts[len(results)] <= r.due {
			u := &Unended{last: maps.Clone(current.last), commitsLater: make(map[int64]bool), writesLater: make(map[int64]bool)}
			results = append(results, u)
			for id := range u.last {
				awaitingMarker[id] = append(awaitingMarker[id], u)
			}
		}
		b, _, err := r.Next()
		switch {
		case errors.Is(err, io.EOF):
			return results, nil
		case err != nil:
			return nil, err
		case b == nil:
			continue
		}
		current.pass(b)
		if marker, isMarker := b.Marker(); isMarker {
			for _, u := range awaitingMarker[marker.ProducerID] {
				u.commitsLater[marker.ProducerID] = marker.Commit
			}
			delete(awaitingMarker, marker.ProducerID)
		} else if b.Transactional() {
			for _, u := range awaitingMarker[b.ProducerID()] {
				u.writesLater[b.ProducerID()] = true
			}
		}
	}
}

func (u *Unended) pass(b batch.Batch) {
	if b.Control() {
		delete(u.last, b.ProducerID())
	} else if b.Transactional() {
		u.last[b.ProducerID()] = b.BaseOffset()
	}
}

// WithMarkers returns the batches that are to replace a stretch, with the lost markers among their stand-ins.
func (s *Segment) WithMarkers(content []byte, u *Unended, known Outcomes) (restored []byte) {
	batches, _ := Split(content)
	for _, b := range batches {
		if !IsStandIn(b) {
			u.pass(b)
			restored = append(restored, b...)
			continue
		}
		from, to := b.BaseOffset(), b.LastOffset()+1
		markers := u.markersOf(from, to, known)
		for _, offset := range slices.Sorted(maps.Keys(markers)) {
			marker := markers[offset].Batch(batch.NoTimestamp)
			marker.Place(offset, b.LeaderEpoch())
			u.pass(marker)
			restored, from = append(s.AppendStandIns(restored, from, offset), marker...), offset+1
		}
		restored = s.AppendStandIns(restored, from, to)
	}
	return restored
}

// markersOf returns them by offset. That of a commit is not known, and any will do that lies before the producer's next records.
func (u *Unended) markersOf(from, to int64, known Outcomes) map[int64]batch.Marker {
	markers := make(map[int64]batch.Marker)
	for _, aborted := range known.Aborted {
		if aborted.LastOffset >= from && aborted.LastOffset < to {
			markers[aborted.LastOffset] = known.marker(aborted.ProducerID, false)
		}
	}
	free := from
	for _, id := range u.committers(to, known) {
		for _, taken := markers[free]; taken; _, taken = markers[free] {
			free++
		}
		if free < to {
			markers[free] = known.marker(id, true)
		}
	}
	return markers
}

// committers returns the producers that need a commit marker in a stretch, in the order in which they are to get its offsets.
// First come those whose next transaction begins there and is aborted, which would otherwise hide the committed one.
// Last come those whose transaction may merely span the stretch.
func (u *Unended) committers(to int64, known Outcomes) (ids []int64) {
	rank := make(map[int64]int64)
	for id, last := range u.last {
		commitsLater, endsLater := u.commitsLater[id]
		switch abortedFrom := known.nextAborted(id, last); {
		case !known.committed(id, last):
		case abortedFrom < to:
			rank[id] = abortedFrom
		case commitsLater:
		case endsLater:
			rank[id] = to
		case !u.writesLater[id]:
			rank[id] = to + 1
		default:
			rank[id] = to + 2
		}
	}
	return slices.SortedFunc(maps.Keys(rank), func(a, b int64) int { return cmp.Or(cmp.Compare(rank[a], rank[b]), cmp.Compare(a, b)) })
}

// nextAborted returns where a producer's first aborted transaction after an offset begins, or the largest offset.
func (o *Outcomes) nextAborted(id, offset int64) int64 {
	first := int64(math.MaxInt64)
	for _, a := range o.Aborted {
		if a.ProducerID == id && a.FirstOffset > offset {
			first = min(first, a.FirstOffset)
		}
	}
	return first
}

// committed is for a producer's transactional batch at an offset.
func (o *Outcomes) committed(id, offset int64) bool {
	isAborted := slices.ContainsFunc(o.Aborted, func(a producers.Aborted) bool {
		return a.ProducerID == id && a.FirstOffset <= offset && offset < a.LastOffset
	})
	isOpen := slices.ContainsFunc(o.Producers, func(p producers.State) bool {
		return p.ID == id && p.TransactionStart >= 0 && p.TransactionStart <= offset
	})
	return !isAborted && !isOpen
}

// marker has the producer's latest epochs. Those are right if it has written nothing since, and are overridden otherwise.
func (o *Outcomes) marker(id int64, commit bool) batch.Marker {
	marker := batch.Marker{ProducerID: id, Commit: commit}
	if i := slices.IndexFunc(o.Producers, func(p producers.State) bool { return p.ID == id }); i >= 0 {
		marker.ProducerEpoch, marker.CoordinatorEpoch = o.Producers[i].Epoch, max(o.Producers[i].CoordinatorEpoch, 0)
	}
	return marker
}
