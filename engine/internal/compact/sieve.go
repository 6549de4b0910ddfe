package compact

import (
	"errors"
	"math"
	"sort"

	"millrace/internal/batch"
	"millrace/internal/producers"
)

var errMapFull = errors.New("the map of keys is full")

// sieve decides what stays. It learns the keys first, and is then given the log's batches in order.
type sieve struct {
	keys   *keyMap
	mapped int64 // it knows every key's latest record below this offset, and leaves the rest alone

	nowMs, horizonMs int64
	producers        map[int64]producers.State
	aborted          map[int64][]producers.Aborted // of the file at hand, by producer
	unmarked         map[int64]bool                // producers with a batch that stays and whose marker is yet to come

	reader  batch.Reader
	builder batch.Builder
	stays   []bool
}

func newSieve(keys *keyMap, r *Round) *sieve {
	s := &sieve{
		keys: keys, mapped: r.Backlog.Cleaned, nowMs: r.NowMs, horizonMs: r.NowMs + min(r.Settings.DeleteRetentionMs, math.MaxInt64/2),
		producers: make(map[int64]producers.State, len(r.Producers)), unmarked: make(map[int64]bool), reader: batch.Reader{MaxBytes: math.MaxInt32},
	}
	for _, p := range r.Producers {
		s.producers[p.ID] = p
	}
	return s
}

func (s *sieve) setAborted(all []producers.Aborted) {
	s.aborted = make(map[int64][]producers.Aborted)
	for _, a := range all {
		s.aborted[a.ProducerID] = append(s.aborted[a.ProducerID], a)
	}
}

// abortedWith returns the aborted transaction that a batch or a marker is part of.
func (s *sieve) abortedWith(b batch.Batch) (producers.Aborted, bool) {
	list := s.aborted[b.ProducerID()]
	i := sort.Search(len(list), func(i int) bool { return list[i].LastOffset >= b.BaseOffset() })
	if !b.Transactional() || i == len(list) || list[i].FirstOffset > b.LastOffset() {
		return producers.Aborted{}, false
	}
	return list[i], true
}

func (s *sieve) learn(b batch.Batch) error {
	if _, aborted := s.abortedWith(b); !aborted && !b.Control() {
		if err := s.reader.Each(b, func(r batch.Record) error {
			if r.Offset >= s.mapped && r.Key != nil && !s.keys.put(r.Key, r.Offset) {
				s.mapped = r.Offset
				return errMapFull
			}
			return nil
		}); err != nil {
			return err
		}
	}
	s.mapped = b.LastOffset() + 1
	return nil
}

// sift lends what stays of a batch, or returns nil. It adds to aborted what a marker that stays aborts.
func (s *sieve) sift(b batch.Batch, aborted *[]producers.Aborted) (batch.Batch, error) {
	transaction, isAborted := s.abortedWith(b)
	if b.Control() {
		kept, needed, err := s.siftMarker(b)
		if needed && isAborted {
			*aborted = append(*aborted, transaction)
		}
		return kept, err
	}
	kept, err := s.siftRecords(b, isAborted)
	if kept != nil && b.Transactional() {
		s.unmarked[b.ProducerID()] = true
	}
	return kept, err
}

func (s *sieve) expired(b batch.Batch) bool {
	horizon, set := b.DeleteHorizon()
	return set && s.nowMs >= horizon
}

// siftMarker treats a marker as a tombstone once its transaction's batches are gone.
func (s *sieve) siftMarker(b batch.Batch) (kept batch.Batch, needed bool, err error) {
	needed = s.unmarked[b.ProducerID()]
	delete(s.unmarked, b.ProducerID())
	p, known := s.producers[b.ProducerID()]
	_, hasHorizon := b.DeleteHorizon()
	switch {
	case needed, b.BaseOffset() >= s.mapped, hasHorizon && !s.expired(b),
		known && p.LastOffset < 0 && p.Epoch == b.ProducerEpoch(): // it is all that fences the earlier epochs
		return b, needed, nil
	case hasHorizon:
		return nil, false, nil
	}
	kept, err = s.rebuild(b, true, func(int) bool { return true })
	return kept, false, err
}

func (s *sieve) siftRecords(b batch.Batch, aborted bool) (batch.Batch, error) {
	if b.BaseOffset() >= s.mapped {
		return b, nil
	}
	s.stays = s.stays[:0]
	count, tombstones := 0, false
	if err := s.reader.Each(b, func(r batch.Record) error {
		stays := !aborted && (r.Offset >= s.mapped || r.Key != nil && s.keys.latest(r.Key) <= r.Offset && (r.Value != nil || !s.expired(b)))
		if s.stays = append(s.stays, stays); stays {
			count, tombstones = count+1, tombstones || r.Value == nil
		}
		return nil
	}); err != nil {
		return nil, err
	}
	_, hasHorizon := b.DeleteHorizon()
	setHorizon := tombstones && !hasHorizon && b.LastOffset() < s.mapped
	// A producer's last batch stays even if it is empty, so that a new replica learns its sequence.
	switch p, known := s.producers[b.ProducerID()]; {
	case count == 0 && (!known || p.LastOffset != b.LastOffset()):
		return nil, nil
	case count == b.Count() && !setHorizon:
		return b, nil
	}
	return s.rebuild(b, setHorizon, func(i int) bool { return s.stays[i] })
}

func (s *sieve) rebuild(b batch.Batch, setHorizon bool, stays func(record int) bool) (batch.Batch, error) {
	header, i := b.Header(), 0
	if setHorizon {
		header.DeleteHorizon, header.HasDeleteHorizon = s.horizonMs, true
	}
	s.builder.Begin(header)
	err := s.reader.Each(b, func(r batch.Record) error {
		if stays(i) {
			s.builder.Add(r)
		}
		i++
		return nil
	})
	return s.builder.Finish(), err
}

// placeholder lends an empty batch that stands in for a file's last, so that readers get past the file.
func (s *sieve) placeholder(last batch.Batch) batch.Batch {
	header := batch.Plain()
	header.BaseOffset, header.LeaderEpoch, header.MaxTimestamp = last.LastOffset(), last.LeaderEpoch(), last.MaxTimestamp()
	s.builder.Begin(header)
	return s.builder.Finish()
}
