package commitlog

import (
	"errors"
	"os"

	"millrace/internal/state/epochs"
	"millrace/internal/state/producers"
	"millrace/internal/storage/damage"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/mapped"
	"millrace/segment"
)

// busyForMs is how long after an append a file counts as being written.
const busyForMs = 60_000

// Repairer describes a log's files to whoever checks them, and puts in what that has found right. It belongs to the log's handler.
// Each done is called there, at once or later.
type Repairer struct{ log *Log }

// Repairer returns that part of the log.
func (l *Log) Repairer() Repairer { return Repairer{l} }

// suspect asks for a repair of a segment, if an error says that it is damaged.
func (f *Folder) suspect(base int64, err error) {
	if segment.IsDamage(err) && f.damaged != nil {
		f.damaged(base)
	}
}

// Stored is a file, and its log, as they were at one moment. Any goroutine may use it. The file is read by its name,
// so what was read counts only if Repairer.Holds afterwards.
type Stored struct {
	damage.Segment
	// Busy says that it is being written, and Settled that it can be replaced.
	Busy, Settled bool
	// These are the log's.
	Start, LogEnd, Committed, Checkpointed, Cleaned, PurgedBelow int64

	file *logFile
}

// Log returns the log that the file was part of.
func (s *Stored) Log() *Log { return s.file.log }

// FileFrom describes the file that holds an offset, or else the first after it. It returns nil if there is none.
func (r Repairer) FileFrom(offset int64) *Stored {
	l := r.log
	offset = max(offset, l.First())
	if offset >= l.Written() {
		return nil
	}
	f := l.files.from(offset)[0]
	s := &Stored{
		Segment: damage.Segment{
			Dir: l.Folder.dir, Base: f.base, Bytes: int(f.bytes()), Sealed: l.Syncer.settled(f),
			Order: damage.Order{End: min(f.end, l.Written()), Gaps: l.Cleaner.gaps, Epochs: l.epochs.Clone()},
		},
		Start: l.start, LogEnd: l.Written(), Committed: min(l.committed, l.end), Checkpointed: l.Syncer.checkpointed,
		Cleaned: l.Cleaner.Cleaned(), PurgedBelow: l.Cleaner.purge.Below, file: f,
	}
	if f.segment != nil {
		s.Bytes -= f.segment.Unwritten()
	}
	s.Busy = !s.Sealed && l.clock.WallMs-f.modifiedMs < busyForMs
	s.Settled = s.Sealed || f.broken != nil && l.end == l.Syncer.checkpointed // a broken file takes no appends
	return s
}

// Holds returns ErrOvertaken if the file has left the log, or is about to.
func (r Repairer) Holds(s *Stored) error {
	if !r.log.files.holds(s.file) || s.file.pinned {
		return ErrOvertaken
	}
	return nil
}

// Settle starts to make a file one that can be replaced. It may have to be called again.
func (r Repairer) Settle(s *Stored) {
	if !s.file.sealed() && s.file.broken == nil {
		r.log.room.seal()
	}
	r.log.Syncer.Checkpoint()
}

// Patch writes sound batches over damaged ones of the same length. A crash meanwhile leaves no more damage than there was.
func (r Repairer) Patch(s *Stored, position int, batches []byte, done func(error)) {
	l, f := r.log, s.file
	f.pinned = true
	var err error
	sealed, modifiedMs := f.sealed(), f.modifiedMs
	l.offload(LaneCheckpoint, func() {
		err = overwrite(s.Path(logformat.LogSuffix), position, batches)
		if sealed {
			stampSegment(s.Dir, s.Base, modifiedMs)
		}
	}, func() {
		f.pinned = false
		l.Cleaner.repairs++
		r.Reopen(s)
		l.Retention.resumeRemoval()
		done(err)
	})
}

func overwrite(path string, position int, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, int64(position))
	return errors.Join(err, mapped.SyncData(file), file.Close())
}

// Reopen forgets what was learnt from a file while it was damaged.
func (r Repairer) Reopen(s *Stored) {
	f := s.file
	f.broken, f.damageReported = nil, false
	if r.log.Syncer.settled(f) && len(f.waiters) == 0 && !f.pinned {
		r.log.opener.cache.remove(f)
		f.close()
	}
}

// Extent returns the file, as NewDraft wants it.
func (s *Stored) Extent() Extent { return Extent{Base: s.Base, End: s.End, Bytes: int64(s.Bytes)} }

// AdmitCompacted must succeed before the log takes batches from an offset on out of a replica that has compacted differently.
// They may have gaps, and records that this log had removed.
func (r Repairer) AdmitCompacted(from int64, done func(error)) {
	r.log.Cleaner.changeNotes(notesChange{gaps: true, done: done, edit: func(n *logformat.CleanerNotes) { n.Cleaned = min(n.Cleaned, from) }})
}

// Replace is Cleaner.Swap for one Settled file, which may be too damaged to open.
func (r Repairer) Replace(s *Stored, d *Draft, done func(error)) {
	l, f := r.log, s.file
	if min(f.end, l.end) != s.End {
		done(ErrOvertaken)
		return
	}
	l.Aborts.any = l.Aborts.any || len(d.Aborted) > 0
	l.Cleaner.swap([]*logFile{f}, d, func(_ []*logFile, loaded func(error)) {
		l.opener.open(f, func(err error) {
			if f.broken != nil {
				err = nil // then nothing opens it while the names change
			}
			loaded(err)
		})
	}, func(err error) {
		l.Cleaner.repairs++
		done(err)
	})
}

// Outcomes returns what the log remembers of the transactions that reach into a file.
func (r Repairer) Outcomes(s *Stored, done func(damage.Outcomes, error)) {
	l := r.log
	l.Aborts.Warm(s.Base, s.End, func(err error) {
		var aborted []producers.Aborted
		if err == nil {
			aborted, err = l.Aborts.Find(s.Base, s.End)
		}
		done(damage.Outcomes{Aborted: aborted, Producers: l.Producers()}, err)
	})
}

// CorrectEpochs makes the log's history agree with sound batches.
func (r Repairer) CorrectEpochs(spans []epochs.Span) {
	for _, span := range spans {
		r.log.epochs.Correct(span)
	}
	r.log.Syncer.rewriteSummaries()
}

// rewriteSummaries has the epochs and the producers written again.
func (s *Syncer) rewriteSummaries() {
	s.epochsChanged, s.producersForgotten = true, true
	s.Checkpoint()
}
