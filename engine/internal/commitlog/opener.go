package commitlog

import (
	"errors"

	"millrace/internal/storage/slots"
	"millrace/internal/sys/mapped"
	"millrace/segment"
)

// opener opens a log's segments when they are needed. It belongs to the log's handler.
type opener struct {
	log   *Log
	cache *Cache
}

// withSlot calls start on the handler, at once or later, when one more segment may be open. The log is Busy meanwhile.
func (o *opener) withSlot(purpose slots.Purpose, start func(*slots.Slot)) {
	o.log.jobs++
	o.cache.holder.Acquire(purpose, func(slot *slots.Slot) {
		o.log.jobs--
		start(slot)
	})
}

// open calls done on the handler, at once or later. Unless that is with an error, f is open then.
func (o *opener) open(f *logFile, done func(error)) { o.openFor(slots.ToRead, f, done) }

func (o *opener) openFor(purpose slots.Purpose, f *logFile, done func(error)) {
	if f.segment != nil || f.broken != nil {
		o.log.Folder.suspect(f.base, f.broken)
		done(f.broken)
		return
	}
	f.waiters = append(f.waiters, done)
	if len(f.waiters) == 1 {
		o.withSlot(purpose, func(slot *slots.Slot) { o.openWith(slot, f) })
	}
}

func (o *opener) openWith(slot *slots.Slot, f *logFile) {
	l := o.log
	var opened *segment.Segment
	var err error
	shelved, writable, end := f.shelved, !f.sealed(), min(f.end, l.end)
	l.offload(LaneRead, func() { opened, err = l.Folder.openClosed(shelved, slot, f.base, end, writable) }, func() {
		if err == nil {
			f.take(opened)
			o.adopt(f)
		} else {
			o.readFailed(f, err)
		}
		if segment.IsDamage(err) {
			f.broken = err
			f.close() // What was shelved no longer describes the file.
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
