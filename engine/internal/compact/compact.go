// Package compact removes from a log the records that a later one of their key overrides.
//
// A round reads the keys of the dirty part, which is not yet compacted, into a map (in_memory.go). If the map
// has no room for them, it sorts them out in scratch files instead (spill.go).
// It then copies the log, a run of files at a time, and swaps each copy in. Going from
// the oldest to the newest, it never removes a tombstone or a marker before what that hides. So it
// can be cut off anywhere. Records keep their offsets, and batches their producers and sequences.
package compact

import (
	"bytes"
	"cmp"
	"errors"
	"math"

	"millrace/engine/internal/commitlog"
	"millrace/internal/config"
	"millrace/internal/kafka/batch"
	"millrace/internal/state/producers"
	"millrace/internal/storage/reserve"
)

// Access is a log, as a goroutine away from its handler uses it.
type Access struct {
	Log *commitlog.Log
	// OnHandler runs a function on the log's thread, and returns what that gives to done. If the log is
	// no longer attached, it returns commitlog.ErrOvertaken instead.
	OnHandler func(run func(done func(error))) error
	// Pace is told of the bytes that have been read or written. It may wait, and its error ends the work.
	Pace func(bytes int) error
}

// Round is one compaction of a log.
type Round struct {
	Access
	Backlog   *commitlog.Backlog
	Settings  config.Topic
	Producers []producers.State
	NowMs     int64
	// MapBytes bounds the memory for keys.
	MapBytes int64
}

// Run is slow, and for a goroutine of its own.
func (r *Round) Run() error {
	keys, reached, err := r.mapKeys()
	if err != nil {
		return err
	}
	if reached == r.end() {
		return r.compact(keys, reached)
	}
	if err := keys.close(); err != nil {
		return err
	}
	if err := r.compactWithScratch(); !reserve.NoRoom(err) {
		return err
	}
	// A disk that is too full for scratch files needs compaction the most. So go as far as the map reaches.
	if keys, reached, err = r.mapKeys(); err != nil {
		return err
	}
	return r.compact(keys, reached)
}

func (r *Round) compactWithScratch() error {
	keys, reached, err := r.spillKeys()
	if err != nil {
		return err
	}
	return r.compact(keys, reached)
}

// end returns the offset up to which the round is to compact.
func (r *Round) end() int64 {
	return max(r.Backlog.Files[len(r.Backlog.Files)-1].End, r.Backlog.Cleaned)
}

// dirtyOffsets bounds the number of dirty keys.
func (r *Round) dirtyOffsets() int64 { return r.end() - r.Backlog.Cleaned }

// compact goes through the log up to an offset, and closes the overrides.
func (r *Round) compact(keys overrides, below int64) (err error) {
	defer func() { err = errors.Join(err, keys.close()) }()
	if err := r.step(r.Log.Cleaner.AllowGaps); err != nil {
		return err
	}
	if err := r.dropDeletedFiles(); err != nil {
		return err
	}
	s := newSieve(keys, below, r)
	for _, group := range r.Backlog.Groups(below, r.Settings.SegmentBytes) {
		if err := r.compactGroup(s, group); err != nil {
			return err
		}
	}
	return r.step(func(done func(error)) { r.Log.Cleaner.SetCleaned(below, s.nextHorizonMs, done) })
}

// step is OnHandler, but ends a round whose backlog is outdated.
func (r *Round) step(run func(done func(error))) error {
	return r.OnHandler(func(done func(error)) {
		if r.Log.Cleaner.Outdated(r.Backlog) {
			done(commitlog.ErrOvertaken)
		} else {
			run(done)
		}
	})
}

// dropDeletedFiles comes before each pass over the log. A pass can take longer than retention takes
// to delete its next file, and then no round would get to its last.
func (r *Round) dropDeletedFiles() error {
	return r.step(func(done func(error)) { done(r.Log.Cleaner.DropDeleted(r.Backlog)) })
}

// read lends visit a file's batches, from the one that holds an offset. It first sets aborted to the file's.
func (r *Round) read(file commitlog.Extent, from int64, aborted *abortedByProducer, visit func(batch.Batch) error) error {
	var input *commitlog.Input
	if err := r.step(func(done func(error)) {
		r.Log.Cleaner.Input(file, func(opened *commitlog.Input, err error) {
			input = opened
			done(err)
		})
	}); err != nil {
		return err
	}
	defer input.View.Release()
	*aborted = groupByProducer(input.Aborted)
	return input.View.Replay(max(from, file.Base), file.End, func(b []byte) error { return cmp.Or(r.Pace(len(b)), visit(b)) })
}

// eachKey lends visit the keys from an offset on, but for those of markers and of aborted transactions.
func (r *Round) eachKey(from int64, visit func(key []byte, offset int64) error) error {
	if err := r.dropDeletedFiles(); err != nil {
		return err
	}
	var aborted abortedByProducer
	reader := batch.Reader{MaxBytes: math.MaxInt32}
	visitBatch := func(b batch.Batch) error {
		if _, isAborted := aborted.find(b); isAborted || b.Control() {
			return nil
		}
		return reader.Each(b, func(record batch.Record) error {
			if record.Offset < from || record.Key == nil {
				return nil
			}
			return visit(record.Key, record.Offset)
		})
	}
	for _, file := range r.Backlog.Files {
		if file.End <= from {
			continue
		}
		if err := r.read(file, from, &aborted, visitBatch); err != nil {
			return err
		}
	}
	return nil
}

var errChanged = errors.New("the file would change")

// compactGroup leaves a single file as it is if it has nothing to lose.
func (r *Round) compactGroup(s *sieve, group []commitlog.Extent) error {
	s.keepsNext = group[0].Undated
	if len(group) > 1 || s.keys.knownBelow(min(group[0].End, s.mapped)) {
		return r.rewrite(s, group)
	}
	before := s.cloneProgress()
	var aborted []producers.Aborted
	err := r.read(group[0], group[0].Base, &s.aborted, func(b batch.Batch) error {
		kept, err := s.sift(b, group[0].End, &aborted)
		if err == nil && !bytes.Equal(kept, b) {
			return errChanged
		}
		return err
	})
	if !errors.Is(err, errChanged) {
		return err
	}
	s.progress = before
	return r.rewrite(s, group)
}

func (r *Round) rewrite(s *sieve, group []commitlog.Extent) (err error) {
	draft, err := r.Log.Folder.NewDraft(group)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, draft.Discard()) }()
	end := group[len(group)-1].End
	for _, file := range group {
		if err := r.read(file, file.Base, &s.aborted, func(b batch.Batch) error {
			kept, err := s.sift(b, end, &draft.Aborted)
			if err != nil || kept == nil {
				return err
			}
			return cmp.Or(r.Pace(len(kept)), draft.Append(kept))
		}); err != nil {
			return err
		}
	}
	draft.PurgedBelow, s.purgedBelow = s.purgedBelow, 0
	if err := draft.Finish(); err != nil {
		return err
	}
	return r.step(func(done func(error)) { r.Log.Cleaner.Swap(draft, done) })
}
