package commitlog

import (
	"errors"
	"os"
	"slices"

	"millrace/internal/storage/logformat"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/durable"
	"millrace/internal/sys/invariants"
	"millrace/segment"
)

// Retention raises a log's start, and removes the files below it. It belongs to the log's handler.
type Retention struct {
	log *Log

	savedStart int64
	saveAgain  bool // the start's file is damaged
	working    bool
	failed     bool    // wait for the next sweep before another try
	leaving    []int64 // the bases of segments that have left the log, and still have their names
	deleted    []deletedFile
}

// deletedFile is a segment that has left the log, and waits out file.delete.delay.ms.
type deletedFile struct{ base, sinceMs int64 }

// RaiseStart deletes the records below a committed offset.
func (r *Retention) RaiseStart(offset int64) {
	if offset > r.log.start {
		r.log.start = offset
		if invariants.Enabled {
			r.log.checkOrder()
		}
		r.resumeRemoval()
	}
}

// SavedStart returns a start that no restart will lower.
func (r *Retention) SavedStart() int64 { return r.savedStart }

// Sweep applies retention and forgets what has expired. done is called on the handler, at once or later.
func (r *Retention) Sweep(done func()) {
	l := r.log
	l.forgetExpiredProducers()
	if l.Syncer.producersForgotten {
		l.Syncer.Checkpoint() // or a recovery would bring them back from the snapshot
	}
	l.Aborts.sweep()
	r.failed = false
	r.retain(done)
}

func (r *Retention) retain(done func()) {
	l := r.log
	settings, start := &l.options.Config, l.start
	excess := l.Size() - settings.RetentionBytes
	for _, f := range l.files {
		end := min(f.end, l.end)
		uncommitted, empty := end > l.committed, end == f.base
		if !settings.Deletes || uncommitted || empty || l.failure != nil {
			break
		}
		excess -= f.bytes()
		onlyAgeCanDelete := end > start && excess < 0
		if onlyAgeCanDelete {
			if settings.RetentionMs == unlimited {
				break
			}
			if !f.knowsLargestTimestamp() && f.broken == nil {
				r.RaiseStart(start)
				l.opener.open(f, func(err error) {
					if err != nil && f.broken == nil {
						done()
					} else {
						r.retain(done)
					}
				})
				return
			}
			if l.clock.WallMs-f.newestMs() <= settings.RetentionMs {
				break
			}
		}
		start = max(start, end)
	}
	r.RaiseStart(start)
	r.resumeRemoval()
	done()
}

// resumeRemoval saves the start, and takes the files below it out of the log. One that is not settled
// waits for a checkpoint, so that the producers outlive their batches.
func (r *Retention) resumeRemoval() {
	l := r.log
	if r.working || r.failed || l.failure != nil {
		return
	}
	if l.start == l.end {
		l.room.seal()
	}
	count := 0
	for _, f := range l.files {
		inUse := f.pinned || len(f.waiters) > 0
		if f.end > l.start || !l.Syncer.settled(f) || inUse {
			break
		}
		l.opener.cache.remove(f)
		f.close()
		r.leaving, count = append(r.leaving, f.base), count+1
	}
	if len(r.leaving) == 0 && r.savedStart == l.start && !r.saveAgain {
		return
	}
	l.files = slices.Delete(l.files, 0, count)
	droppedEpochs := l.epochs.DropBefore(l.First())
	l.Syncer.epochsChanged = l.Syncer.epochsChanged || droppedEpochs
	start, dir, bases := l.start, l.Folder.dir, r.leaving
	var moved int
	var saveErr, moveErr error
	r.working, r.saveAgain = true, false
	l.offload(LaneCheckpoint, func() {
		saveErr = l.Folder.reserve.Draw(func() error { return logformat.WriteOffset(dir, logformat.StartFile, start) })
		for ; moved < len(bases); moved++ { // the oldest first, so that a crash leaves no hole
			moveErr = setAside(dir, bases[moved])
			if moveErr != nil {
				break
			}
		}
	}, func() {
		r.working, r.failed, r.leaving = false, saveErr != nil || moveErr != nil, bases[moved:]
		if saveErr != nil {
			l.Folder.warnOf(saveErr, "cannot save the log's start; trying again later")
		} else {
			r.savedStart = start
		}
		if reserve.Shortage(moveErr) && !durable.SyncFailed(moveErr) {
			l.Folder.warnOf(moveErr, "cannot delete a segment; trying again later")
		} else if moveErr != nil {
			l.fail(moveErr)
		}
		for _, base := range bases[:moved] {
			r.deleted = append(r.deleted, deletedFile{base, l.clock.SteadyMs})
		}
		r.resumeRemoval()
	})
}

// setAside takes a segment out of a folder's log. It may be called again after an error.
func setAside(dir string, base int64) error {
	path := logformat.Path(dir, base, logformat.LogSuffix)
	err := os.Rename(path, logformat.Path(dir, base, logformat.DeletedSuffix))
	if reserve.NoRoom(err) { // not even for the longer name
		err = os.Remove(path)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := durable.Sync(dir); err != nil {
		return err
	}
	return errors.Join(segment.Remove(dir, base), removeFile(logformat.Path(dir, base, logformat.TxnIndexSuffix)))
}

// RemoveDeleted removes the deleted segments whose delay is over, and all on a full disk.
// It returns how long the next has to wait, if there is one.
func (r *Retention) RemoveDeleted() (delayMs int64, more bool) {
	l := r.log
	delayMs = l.options.Config.FileDeleteDelayMs
	if l.Folder.reserve.Full() {
		delayMs = 0
	}
	remaining := func(d deletedFile) int64 { return delayMs - (l.clock.SteadyMs - d.sinceMs) }
	count := 0
	for count < len(r.deleted) && remaining(r.deleted[count]) <= 0 {
		count++
	}
	if due := r.deleted[:count]; count > 0 {
		r.deleted = r.deleted[count:]
		l.offload(LaneCheckpoint, func() {
			for _, d := range due {
				if err := removeFile(logformat.Path(l.Folder.dir, d.base, logformat.DeletedSuffix)); err != nil {
					l.Folder.logger.Warn("cannot remove a deleted segment; the next start tries again", "error", err.Error())
				}
			}
		}, func() {})
	}
	if len(r.deleted) == 0 {
		return 0, false
	}
	return remaining(r.deleted[0]), true
}
