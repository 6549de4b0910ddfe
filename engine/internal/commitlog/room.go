package commitlog

import (
	"errors"
	"math/rand/v2"

	"millrace/internal/kafka/batch"
	"millrace/internal/storage/reserve"
	"millrace/internal/storage/slots"
	"millrace/internal/sys/mapped"
	"millrace/segment"
)

const (
	// A file's room doubles, from the first step on, until it grows by the largest.
	firstStepBytes   = 16 << 10
	largestStepBytes = 64 << 20
	// With this many sealed segments still to be synced, the next roll waits for the disk.
	maxUnsyncedSegments = 32
	// After a failure to make room, appends are refused for this long without another try.
	roomRetryMs = 500
)

// roomMaker extends the active segment and rolls to the next, one job at a time. It belongs to the log's handler.
type roomMaker struct {
	log *Log

	working   bool // a job is creating or extending the active segment
	rolling   bool // the active segment is finished
	err       error
	retryAtMs int64
}

// makeRoom starts what a batch lacks, with room for wantedBytes. It returns ErrNotYet, or why there will be no room.
func (r *roomMaker) makeRoom(f *logFile, b batch.Batch, wantedBytes int, roll bool) error {
	l := r.log
	switch {
	case f != nil && f.broken != nil:
		return f.broken
	case r.working:
	case r.backingOff():
		return r.err
	case roll && r.tooManyUnsynced():
		l.Syncer.Checkpoint()
		if l.Syncer.stalled != nil {
			return l.Syncer.stalled
		}
	case roll:
		r.roll(f, wantedBytes, r.sourceFor(b))
	case f.segment != nil:
		if !f.segment.Fits(b) { // it is empty, and was made for a lower segment.bytes than the batch was
			if err := f.segment.Widen(len(b)); err != nil {
				r.finished(err)
				return err
			}
		}
		r.grow(f.segment, f.segment.Size()+wantedBytes, r.sourceFor(b))
	default:
		r.working = true
		l.opener.openFor(slots.ToAppend, f, r.finished)
	}
	return ErrNotYet
}

// backingOff reports whether the last try has failed, and the next is not due yet.
func (r *roomMaker) backingOff() bool { return r.err != nil && r.log.clock.SteadyMs < r.retryAtMs }

func (r *roomMaker) tooManyUnsynced() bool {
	return len(r.log.files.from(r.log.Syncer.checkpointed)) > maxUnsyncedSegments
}

// growAhead extends a file before it runs out, so that a steady producer never waits.
func (r *roomMaker) growAhead(s *segment.Segment) {
	mayTry := !r.working && r.log.clock.SteadyMs >= r.retryAtMs
	if mayTry && !r.log.Folder.reserve.Full() {
		r.grow(s, s.Size(), r.log.Folder.reserve.Take)
	}
}

func (r *roomMaker) grow(s *segment.Segment, needed int, last source) {
	r.working = true
	var err error
	r.log.offload(LaneRoom, func() { err = r.log.Folder.allocate(s.Reserved(), needed, s.MaxBytes(), last, s.Reserve) }, func() { r.finished(err) })
}

// source runs an allocation of so many bytes, or refuses it.
type source func(bytes int64, allocate func() error) error

func (r *roomMaker) sourceFor(b batch.Batch) source {
	if r.log.Folder.essential || b.Control() {
		return func(_ int64, allocate func() error) error { return r.log.Folder.reserve.DrawSparingly(allocate) }
	}
	return r.log.Folder.reserve.Take
}

// seal starts a new segment without an append, unless the log is too busy for that now.
func (r *roomMaker) seal() {
	l := r.log
	f := l.files.active()
	hasRecords := f != nil && f.base != l.end
	if !hasRecords || r.working || l.failure != nil || r.tooManyUnsynced() {
		return
	}
	r.working = true
	l.opener.open(f, func(err error) {
		r.finished(err)
		if err == nil {
			r.roll(f, 0, func(_ int64, allocate func() error) error { return l.Folder.reserve.Draw(allocate) })
		}
	})
}

func (r *roomMaker) roll(previous *logFile, needed int, last source) {
	l := r.log
	if previous != nil && !r.rolling {
		if l.options.Stage != nil {
			previous.segment.StageFinish()
		} else if err := previous.segment.Finish(l.clock.SteadyMs); err != nil {
			l.fail(err)
			l.host.Progressed()
			return
		}
	}
	r.working, r.rolling = true, true
	l.afterWrites(func(err error) {
		if err != nil {
			r.finished(err)
		} else {
			l.opener.withSlot(slots.ToAppend, func(slot *slots.Slot) { r.createSegment(slot, previous, needed, last) })
		}
	})
}

func (r *roomMaker) createSegment(slot *slots.Slot, previous *logFile, needed int, last source) {
	l := r.log
	var created *segment.Segment
	var err error
	base, options := l.end, l.Folder.segmentOptions(true)
	l.offload(LaneRoom, func() {
		err = l.Folder.allocate(0, needed, options.MaxBytes, last, func(length int) (err error) {
			created, err = segment.Create(l.Folder.dir, base, options, length)
			return err
		})
	}, func() {
		r.finished(err)
		if err != nil {
			slot.Release()
			return
		}
		created.Assign(slot)
		f := &logFile{log: l, base: base, end: unsealed, segment: created, modifiedMs: l.clock.WallMs, jitter: rand.Float64()}
		l.files = append(l.files, f)
		r.rolling, l.Syncer.namesChanged = false, true
		if previous != nil {
			previous.end, previous.untrimmed = base, true
			l.Syncer.Checkpoint()
		}
		l.opener.adopt(f)
	})
}

func (r *roomMaker) finished(err error) {
	switch {
	case errors.Is(err, mapped.ErrFault):
		r.log.fail(err)
	case errors.Is(err, reserve.ErrFull):
		err = nil // ensureRoom asks the reserve, and a marker must not be refused with the records
	case err != nil && r.err == nil && !reserve.NoRoom(err):
		r.log.Folder.logger.Error("cannot make room for more records", "error", err.Error())
	}
	r.working, r.err = false, err
	if err != nil {
		r.retryAtMs = r.log.clock.SteadyMs + roomRetryMs
	}
}
