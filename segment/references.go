package segment

import (
	"sync/atomic"

	"millrace/internal/sys/invariants"
	"millrace/internal/sys/tally"
)

// A segment has two kinds of reference. Its log's own are those of Open, Create, Reopen and Retain, and end with Drop or Shelve.
// The others are lent with a Slice or a View, and end with Release. They may outlast the log, as in a socket's queue.

// Retain adds a reference of the log's own, for a job to drop.
func (s *Segment) Retain() {
	if invariants.Enabled {
		s.count(1, 0)
	}
	s.references.Add(1)
}

// Drop ends a reference of the log's own, from any goroutine.
func (s *Segment) Drop() {
	if invariants.Enabled {
		s.count(-1, 0)
	}
	s.unreference()
}

// Lent reports whether a Slice or a View keeps the segment open.
func (s *Segment) Lent() bool { return s.slices.Load() > 0 || s.views.Load() > 0 }

func (s *Segment) lend() {
	if invariants.Enabled {
		s.count(0, 1)
	}
	s.references.Add(1)
}

// lendSlice reports false if responses keep too many other segments open.
func (s *Segment) lendSlice() bool {
	tally.Wrote(&s.slices)
	isFirst, loans := s.slices.Add(1) == 1, s.options.Loans
	if isFirst && loans != nil && !loans.Take() {
		s.slices.Add(-1)
		return false
	}
	s.lend()
	return true
}

// Release ends the reference of a Slice, from any goroutine.
func (s *Segment) Release() {
	tally.Wrote(&s.slices)
	wasLast := s.slices.Add(-1) == 0
	if wasLast && s.options.Loans != nil {
		s.options.Loans.Release()
	}
	s.takeBack()
}

func (s *Segment) takeBack() {
	if invariants.Enabled {
		s.count(0, -1)
	}
	s.unreference()
}

// borrowIfOpen adds a reference for the length of one call, which ends it with unreference.
func (s *Segment) borrowIfOpen() bool {
	for count := s.references.Load(); count > 0; count = s.references.Load() {
		if s.references.CompareAndSwap(count, count+1) {
			return true
		}
	}
	return false
}

// unreference closes the files after the last reference. That can take long, so a segment with a slot closes in the
// background. One without has never left its job, whose share of descriptors it must give back before the job goes on.
func (s *Segment) unreference() {
	switch remaining := s.references.Add(-1); {
	case remaining > 0:
	case s.Slot() != nil:
		go s.closeUnused()
	default:
		s.closeUnused()
	}
}

// Ledger counts the references that a log itself has to its segments. Only a build with invariants keeps it.
type Ledger struct{ own atomic.Int64 }

// CheckOnlyLent panics unless the log has dropped all of its own references. Then the last Release closes each segment.
func (l *Ledger) CheckOnlyLent() {
	own := l.own.Load()
	invariants.Check(own == 0, "a closed log still has %d references to its segments", own)
}

// count keeps the two kinds apart, so that one too many of either shows even while the other keeps the segment open.
func (s *Segment) count(own, lent int32) {
	if s.references.Load() <= 0 { // only then, as the arguments of Check allocate
		invariants.Check(false, "the segment at offset %d is used after its last reference", s.base)
	}
	ownNow, lentNow := s.own.Add(own), s.lent.Add(lent)
	if ownNow < 0 || lentNow < 0 {
		invariants.Check(false, "the segment at offset %d has %d references of its log, and %d lent ones", s.base, ownNow, lentNow)
	}
	if s.options.Ledger != nil {
		s.options.Ledger.own.Add(int64(own))
	}
}

// handOut returns a segment that is ready, with a reference for its owner.
func (s *Segment) handOut() *Segment {
	s.shelf.open = true
	s.references.Add(1)
	if invariants.Enabled {
		s.count(1, 0)
	}
	return s
}
