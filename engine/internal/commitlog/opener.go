package commitlog

import (
	"errors"

	"millrace/internal/sys/mapped"
	"millrace/segment"
)

// opener opens a log's segments when they are needed, and tells the cache which it may close. It belongs to the log's handler.
type opener struct {
	log   *Log
	cache *Cache
}

// open calls done on the handler, at once or later. Unless that is with an error, f is open then.
func (o *opener) open(f *logFile, done func(error)) {
	l := o.log
	if f.segment != nil || f.broken != nil {
		o.log.Folder.suspect(f.base, f.broken)
		done(f.broken)
		return
	}
	f.waiters = append(f.waiters, done)
	if len(f.waiters) > 1 {
		return
	}
	var opened *segment.Segment
	var err error
	writable, end := !f.sealed(), min(f.end, l.end)
	l.offload(LaneRead, func() {
		err = l.Folder.reserve.Draw(func() (err error) { // its indexes may have to be mended
			opened, err = l.Folder.reopenSegment(f.base, end, writable)
			return err
		})
	}, func() {
		f.segment = opened
		if err == nil {
			o.adopt(f)
		} else {
			o.readFailed(f, err)
		}
		if segment.IsDamage(err) {
			f.broken = err
		}
		// While an open file has waiters, none of them can have it removed under the next.
		waiters := f.waiters
		if err != nil {
			f.waiters = nil
		}
		for _, waiter := range waiters {
			waiter(err)
		}
		if err == nil {
			f.waiters = nil
			l.Retention.resumeRemoval()
		}
	})
}

// adopt takes in a segment that a job has opened, perhaps before gaps were allowed.
func (o *opener) adopt(f *logFile) {
	if o.log.Cleaner.gaps {
		f.segment.AllowGaps()
	}
	o.cache.add(f)
}

// mayClose reports whether the disk has all of f, and no job is changing it.
func (o *opener) mayClose(f *logFile) bool {
	l := o.log
	if f.sealed() {
		return l.Syncer.settled(f) && !f.pinned
	}
	idle := !l.room.working && !l.room.rolling && !l.Syncer.working
	return idle && l.end == l.Syncer.checkpointed
}

// readFailed reports a file's damage once. A fault in its mapping takes the whole log offline.
func (o *opener) readFailed(f *logFile, err error) {
	o.log.Folder.suspect(f.base, err)
	if errors.Is(err, mapped.ErrFault) {
		o.log.fail(err)
		o.log.host.Progressed()
	} else if !f.damageReported {
		f.damageReported = true
		o.log.Folder.logger.Error("cannot read a segment", "error", err.Error())
	}
}

// findByTimestamp offers each file's largest timestamp to match, opening a file if it must.
func (o *opener) findByTimestamp(from int64, match func(int64) bool, done func(*logFile, error)) {
	for _, f := range o.log.files.from(from) {
		if !f.knowsLargestTimestamp() {
			o.open(f, func(err error) {
				if err != nil {
					done(nil, err)
				} else {
					o.findByTimestamp(f.base, match, done)
				}
			})
			return
		}
		if match(f.largestTimestamp) {
			done(f, nil)
			return
		}
	}
	done(nil, nil)
}
