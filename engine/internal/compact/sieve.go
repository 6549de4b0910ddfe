package compact

import (
	"maps"
	"math"
	"sort"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/producers"
)

// overrides know which records have a later one of their key.
type overrides interface {
	// overridden is asked about records in the log's order. It may be asked again about any that follow
	// the last overridden one.
	overridden(batch.Record) (bool, error)
	// knownBelow reports whether a record below an offset, and not yet asked about, is sure to be overridden.
	knownBelow(offset int64) bool
	close() error
}

// sieve decides what stays. It is given the log's batches in order.
type sieve struct {
	keys   overrides
	mapped int64 // it knows every key's latest record below this offset, and leaves the rest alone

	cleaned          int64 // earlier rounds have come this far
	mayPurge         bool
	nowMs, horizonMs int64
	producers        map[int64]producers.State
	aborted          abortedByProducer // of the file at hand
	progress

	reader  batch.Reader
	builder batch.Builder
	stays   []bool
}

// progress is what the batches so far have left behind.
type progress struct {
	unmarked      map[int64]bool // producers with a batch that stays and whose marker is yet to come
	leaderEpoch   int32
	keepsNext     bool  // the next batch begins an undated file
	nextHorizonMs int64 // the earliest of the tombstones and markers that stay, or 0
	purgedBelow   int64 // above those that have gone for good
}

func (p progress) cloneProgress() progress {
	p.unmarked = maps.Clone(p.unmarked)
	return p
}

func (p *progress) awaitHorizon(horizonMs int64) {
	if p.nextHorizonMs == 0 || horizonMs < p.nextHorizonMs {
		p.nextHorizonMs = max(horizonMs, 1)
	}
}

func newSieve(keys overrides, mapped int64, r *Round) *sieve {
	s := &sieve{
		keys: keys, mapped: mapped, cleaned: r.Backlog.Cleaned, mayPurge: r.Backlog.MayPurge,
		nowMs: r.NowMs, horizonMs: r.NowMs + min(r.Settings.DeleteRetentionMs, math.MaxInt64/2),
		producers: make(map[int64]producers.State, len(r.Producers)), progress: progress{unmarked: make(map[int64]bool)}, reader: batch.Reader{MaxBytes: math.MaxInt32},
	}
	for _, p := range r.Producers {
		s.producers[p.ID] = p
	}
	return s
}

// abortedByProducer holds each producer's aborted transactions, in order.
type abortedByProducer map[int64][]producers.Aborted

func groupByProducer(all []producers.Aborted) abortedByProducer {
	grouped := make(abortedByProducer)
	for _, a := range all {
		grouped[a.ProducerID] = append(grouped[a.ProducerID], a)
	}
	return grouped
}

// find returns the aborted transaction that a batch or a marker is part of.
func (a abortedByProducer) find(b batch.Batch) (producers.Aborted, bool) {
	list := a[b.ProducerID()]
	i := sort.Search(len(list), func(i int) bool { return list[i].LastOffset >= b.BaseOffset() })
	if !b.Transactional() || i == len(list) || list[i].FirstOffset > b.LastOffset() {
		return producers.Aborted{}, false
	}
	return list[i], true
}

// sift lends what stays of a batch, or returns nil. It adds to aborted what a marker that stays aborts.
//
// A file's last batch leaves a placeholder, so that readers get past the file. So does a leader epoch's
// first, so that a replica which copies the log learns where the epoch begins, and an undated file's.
func (s *sieve) sift(b batch.Batch, fileEnd int64, aborted *[]producers.Aborted) (batch.Batch, error) {
	keepsStart := b.LeaderEpoch() > s.leaderEpoch || s.keepsNext
	s.leaderEpoch, s.keepsNext = max(s.leaderEpoch, b.LeaderEpoch()), false
	kept, err := s.siftContent(b, aborted)
	switch {
	case kept != nil || err != nil:
		return kept, err
	case keepsStart:
		return s.placeholder(b, b.BaseOffset()), nil
	case b.LastOffset() == fileEnd-1:
		return s.placeholder(b, b.LastOffset()), nil
	}
	return nil, nil
}

func (s *sieve) siftContent(b batch.Batch, aborted *[]producers.Aborted) (batch.Batch, error) {
	transaction, isAborted := s.aborted.find(b)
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

// horizon returns when a batch's tombstones or marker may go, and whether the batch says so already.
//
// One that this log has not compacted before has its horizon from another replica or from its producer, while the
// records that it hides have been readable here until now. It gets a new one, as does a batch whose horizon
// is further off than delete.retention.ms now allows.
func (s *sieve) horizon(b batch.Batch) (horizonMs int64, stated bool) {
	horizonMs, stated = b.DeleteHorizon()
	if stated && b.LastOffset() < s.cleaned && horizonMs <= s.horizonMs {
		return horizonMs, true
	}
	return s.horizonMs, false
}

func (s *sieve) expired(b batch.Batch) bool {
	horizonMs, stated := s.horizon(b)
	return stated && s.mayPurge && s.nowMs >= horizonMs
}

// siftMarker treats a marker as a tombstone once its transaction's batches are gone.
func (s *sieve) siftMarker(b batch.Batch) (kept batch.Batch, needed bool, err error) {
	needed = s.unmarked[b.ProducerID()]
	delete(s.unmarked, b.ProducerID())
	p, known := s.producers[b.ProducerID()]
	onlyFence := known && p.LastOffset < 0 && p.Epoch == b.ProducerEpoch() // against the producer's earlier epochs
	switch {
	case needed, onlyFence, b.BaseOffset() >= s.mapped:
		return b, needed, nil
	case s.expired(b):
		s.purgedBelow = b.LastOffset() + 1
		return nil, false, nil
	}
	horizonMs, stated := s.horizon(b)
	s.awaitHorizon(horizonMs)
	if stated {
		return b, false, nil
	}
	kept, err = s.rebuild(b, true, func(int) bool { return true })
	return kept, false, err
}

func (s *sieve) siftRecords(b batch.Batch, aborted bool) (batch.Batch, error) {
	if b.BaseOffset() >= s.mapped {
		return b, nil
	}
	s.stays = s.stays[:0]
	count, tombstones, expired := 0, false, s.expired(b)
	if err := s.reader.Each(b, func(r batch.Record) error {
		stays, err := s.isLive(r, aborted)
		if err != nil {
			return err
		}
		if stays && r.Value == nil && expired {
			stays, s.purgedBelow = false, b.LastOffset()+1
		}
		s.stays = append(s.stays, stays)
		if stays {
			count, tombstones = count+1, tombstones || r.Value == nil
		}
		return nil
	}); err != nil {
		return nil, err
	}
	setHorizon := false
	if tombstones && b.LastOffset() < s.mapped {
		horizonMs, stated := s.horizon(b)
		s.awaitHorizon(horizonMs)
		setHorizon = !stated
	}
	// A producer's last batch stays even if it is empty, so that a new replica learns its sequence.
	p, known := s.producers[b.ProducerID()]
	isProducersLast := known && p.LastOffset == b.LastOffset()
	switch {
	case count == 0 && !isProducersLast:
		return nil, nil
	case count == b.Count() && !setHorizon:
		return b, nil
	}
	return s.rebuild(b, setHorizon, func(i int) bool { return s.stays[i] })
}

// isLive reports whether a record is, as far as the round knows, the latest committed one of its key.
func (s *sieve) isLive(r batch.Record, aborted bool) (bool, error) {
	switch {
	case aborted:
		return false, nil
	case r.Offset >= s.mapped:
		return true, nil
	case r.Key == nil:
		return false, nil
	}
	overridden, err := s.keys.overridden(r)
	return !overridden, err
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

// placeholder lends an empty batch that stands in for another, from an offset to its end.
func (s *sieve) placeholder(b batch.Batch, from int64) batch.Batch {
	header := batch.Plain()
	header.BaseOffset, header.LastOffsetDelta = from, int32(b.LastOffset()-from)
	header.LeaderEpoch, header.MaxTimestamp = b.LeaderEpoch(), b.MaxTimestamp()
	s.builder.Begin(header)
	return s.builder.Finish()
}
