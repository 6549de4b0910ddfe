package commitlog

import (
	"errors"
	"math/rand/v2"

	"millrace/internal/storage/reserve"
	"millrace/internal/sys/invariants"
)

// Detached is a log that no handler has: one that has just been opened, or that is to be cut or closed.
// One goroutine at a time may use it. It may wait for the disk, so on a handler it is only asked for its offsets and attached.
type Detached struct {
	log *Log
	// cutUnsealed says that a truncation has shortened the last file, and not yet started another.
	cutUnsealed bool
}

// Start returns the first offset that consumers may read.
func (d *Detached) Start() int64 { return d.log.start }

// End returns the offset of the next record.
func (d *Detached) End() int64 { return d.log.end }

// Failure returns why the log went offline, or nil.
func (d *Detached) Failure() error { return d.log.failure }

// SetCommitted is Log.SetCommitted, for the checkpoint that Attach may start.
func (d *Detached) SetCommitted(offset int64) { d.log.SetCommitted(offset) }

// Attach hands the log to a handler thread, on which it must be called. The Detached is then used up.
func (d *Detached) Attach(host Host, clock *Clock) *Log {
	l := d.log
	d.log = nil
	l.host, l.opener.cache, l.clock = host, l.options.Cache, clock
	l.producers.ChargeTo(l.options.ProducerBudget)
	for _, f := range l.files {
		f.firstWriteMs, f.jitter = min(f.modifiedMs, clock.WallMs), rand.Float64()
		if f.segment != nil {
			l.opener.cache.add(f)
		}
	}
	l.Syncer.resume()
	l.Retention.resumeRemoval()
	if invariants.Enabled {
		l.checkOrder()
	}
	return l
}

// Detach takes the log from its handler, on whose thread it must be called, once it is not Busy.
func (l *Log) Detach() *Detached {
	if invariants.Enabled {
		l.checkOrder()
	}
	for _, f := range l.files {
		l.opener.cache.remove(f)
	}
	l.producers.ChargeTo(nil)
	clock := *l.clock
	l.host, l.opener.cache, l.clock = nil, nil, &clock
	return &Detached{log: l}
}

// Close trims the files and puts everything on disk. It is slow.
func (d *Detached) Close() error {
	l := d.log
	defer d.Discard()
	if l.failure != nil {
		return nil // already reported, and what the disk holds is for recovery to judge
	}
	err := d.trimActive()
	l.forgetExpiredProducers()
	if l.Syncer.NeedsCheckpoint() {
		job := l.Syncer.plan(true)
		job.run()
		if job.synced && reserve.NoRoom(job.passing) {
			job.passing = nil // the records are on disk, and the next start reads more of them
		}
		err = errors.Join(err, job.fatal, job.passing)
	}
	return err
}

func (d *Detached) trimActive() error {
	l := d.log
	f := l.files.active()
	if f == nil || f.broken != nil {
		return nil // the damage is reported, and the file stays as it is
	}
	if err := f.openNow(); err != nil { // The cache may have closed it with its reserved room.
		return err
	}
	if err := f.segment.Finish(l.clock.SteadyMs); err != nil {
		return err
	}
	defer stampSegment(l.Folder.dir, f.base, f.modifiedMs)
	return f.segment.Trim()
}

// Discard closes the files as they are. A segment that a socket or a compaction still reads stays open until that is done.
func (d *Detached) Discard() {
	for _, f := range d.log.files {
		f.close()
	}
	if invariants.Enabled {
		d.log.Folder.ledger.CheckOnlyLent()
	}
}
