package commitlog

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/epochs"
	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
)

// Truncate durably cuts the log at the batch boundary at or below an offset, and returns it as
// Open would, but mindful of SetCommitted. It is slow. The receiver is used up, even after an error.
//
// A crash at any point leaves a sound log that ends between the cut and the old end.
func (d *Detached) Truncate(offset int64) (*Detached, error) {
	if err := d.closeAt(max(offset, d.log.First())); err != nil {
		return nil, err
	}
	return d.Reopen()
}

// Reopen opens a log again that Truncate or Reset has used up. After an error of theirs, it finds
// what a crash would have left. It is slow, and may be called again if it fails.
func (d *Detached) Reopen() (*Detached, error) {
	if d.cutUnsealed {
		t := truncation{Detached: d}
		if err := t.sealLastSegment(); err != nil {
			return nil, err
		}
		if err := t.startSegment(); err != nil {
			return nil, err
		}
	}
	opened, err := Open(d.log.options)
	if err == nil && d.log.committed != unlimited {
		opened.SetCommitted(min(d.log.committed, opened.End()))
	}
	return opened, err
}

func (d *Detached) closeAt(offset int64) error {
	defer d.Discard()
	if d.log.failure != nil {
		return d.log.failure
	}
	if offset >= d.log.end {
		return d.Close()
	}
	for _, step := range (&truncation{Detached: d, offset: offset}).steps() {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// truncation cuts a log at or below an offset from its First up to its End.
type truncation struct {
	*Detached
	offset int64
	uncut  producers.Table // as of the old end; it knows who has expired
}

// steps are in the order that a crash demands. Each is on disk before the next begins.
func (t *truncation) steps() []func() error {
	steps := []func() error{t.rewind, t.checkpoint, t.voidJournal, t.lowerSyncedPoint}
	for range t.log.files.from(t.offset)[1:] {
		steps = append(steps, t.removeLastSegment)
	}
	return append(steps, t.cutLastSegment, t.sealLastSegment, t.startSegment)
}

// rewind takes the log's end and its producers back to the cut, in memory only.
func (t *truncation) rewind() error {
	l := t.log
	// The folder may hold a snapshot that a failed checkpoint left, and none above the cut may stay.
	found, err := listFolder(l.Folder.dir)
	if err != nil {
		return err
	}
	l.Syncer.snapshots, t.uncut = found.snapshots, l.producers
	for ceiling := t.offset; ; {
		from, err := t.restoreNearestSnapshot(ceiling)
		if err != nil {
			return err
		}
		l.producers.AgreeWith(&t.uncut)
		cut, err := t.replay(from)
		// A snapshot is no place to cut if compaction has since removed the batch before it.
		mayFollowGap := err == nil && cut <= from && l.Cleaner.gaps && from != l.files.from(from)[0].base
		if !mayFollowGap {
			l.end = cut
			return err
		}
		ceiling = from - 1
	}
}

// replay takes the producers from one offset to the cut, and returns where that is.
func (t *truncation) replay(from int64) (int64, error) {
	l := t.log
	cut := from
	record := func(b []byte) {
		l.producers.RecordAgain(b, &t.uncut, l.clock.WallMs)
		cut = batch.Batch(b).LastOffset() + 1
	}
	for _, f := range l.files.from(from) {
		if f.base > t.offset {
			break
		}
		wasClosed := f.segment == nil
		if err := f.openNow(); err != nil {
			return 0, err
		}
		if err := f.segment.Replay(max(from, f.base), t.offset, record); err != nil {
			return 0, err
		}
		if wasClosed && f.end <= t.offset { // the one to be cut stays open
			f.putAway()
		}
	}
	return cut, nil
}

// restoreNearestSnapshot returns the offset that the producers are then at.
func (t *truncation) restoreNearestSnapshot(ceiling int64) (int64, error) {
	l := t.log
	for _, offset := range slices.Backward(l.Syncer.snapshots) {
		// A replay from below a purged marker would leave its transaction open.
		if offset > ceiling || offset < max(l.First(), min(l.Cleaner.purge.Below, l.Cleaner.cleaned)) {
			continue
		}
		err := restoreProducers(l, offset)
		if !errors.Is(err, errUnusable) {
			return offset, err
		}
		l.Folder.logger.Warn("reading more of the log to rebuild its producers", "reason", err.Error())
	}
	l.producers = producers.Table{}
	return l.First(), nil
}

// checkpoint writes a snapshot at the cut, so that the synced point falls no further than that. The
// epochs beyond the cut stay in their file, where later snapshots need them and recovery ignores them.
func (t *truncation) checkpoint() error {
	if last := t.log.files.active().segment; last != nil {
		if err := last.WriteEntries(); err != nil {
			return err
		}
	}
	job := t.log.Syncer.plan(true)
	job.run()
	return errors.Join(job.fatal, job.passing)
}

// voidJournal follows the checkpoint, since the journal may have the only synced copy of records that stay.
func (t *truncation) voidJournal() error { return dropJournalKey(&t.log.options) }

// lowerSyncedPoint comes before any cutting, which recovery would otherwise take for damage.
func (t *truncation) lowerSyncedPoint() error {
	l := t.log
	for _, offset := range l.Syncer.snapshots {
		if offset > l.end {
			if err := os.Remove(logformat.Path(l.Folder.dir, offset, logformat.SnapshotSuffix)); err != nil {
				return err
			}
		}
	}
	return durable.Sync(l.Folder.dir)
}

// removeLastSegment syncs each removal, so that a power cut leaves no hole.
func (t *truncation) removeLastSegment() error {
	l := t.log
	f := l.files.active()
	f.close()
	l.files = l.files[:len(l.files)-1]
	return removeSegment(l.Folder.dir, f.base)
}

// cutLastSegment spares committed records, which may be on their way to a consumer. Others go only to followers,
// which test every checksum, and are cut at many a change of leader, where a copy of the segment would cost too much.
func (t *truncation) cutLastSegment() error {
	f := t.log.files.active()
	defer f.close()
	cut := f.segment.Cut
	if t.log.end < t.log.committed {
		cut = f.segment.CutAside
	}
	err := cut(t.log.end)
	t.cutUnsealed = err == nil
	return err
}

func (t *truncation) sealLastSegment() error {
	s, err := t.log.Folder.reopenSegment(t.log.files.active().base, t.log.end, true)
	if err != nil {
		return err
	}
	defer s.Drop()
	return seal(s)
}

// startSegment gives later records a new file, which replaces one that was cut down to nothing. Slices
// may still be on their way out of the old one, and must fail rather than carry other records.
func (t *truncation) startSegment() error {
	err := durable.WriteFile(logformat.Path(t.log.Folder.dir, t.log.end, logformat.LogSuffix), nil)
	t.cutUnsealed = err != nil
	return err
}

// Reset empties the log and has it begin at an offset, as Truncate cuts one. A crash at any
// point leaves a sound log: a beginning of the old one, an empty one or the new.
func (d *Detached) Reset(offset int64) (*Detached, error) {
	d.Discard()
	if d.log.failure != nil {
		return nil, d.log.failure
	}
	for _, step := range resetSteps(&d.log.options, offset) {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return Open(d.log.options)
}

func resetSteps(options *Options, offset int64) []func() error {
	var found contents
	dir := options.Dir
	return []func() error{
		func() error { return dropJournalKey(options) },
		func() (err error) {
			found, err = listFolder(dir)
			return err
		},
		func() (err error) {
			for _, snapshot := range found.snapshots {
				err = errors.Join(err, removeFile(logformat.Path(dir, snapshot, logformat.SnapshotSuffix)))
			}
			return errors.Join(err, durable.Sync(dir))
		},
		func() error {
			for _, listed := range slices.Backward(found.segments) {
				if err := removeSegment(dir, listed.base); err != nil {
					return err
				}
			}
			return nil
		},
		func() error {
			return durable.WriteFile(filepath.Join(dir, logformat.EpochsFile), new(epochs.History).Format())
		},
		func() error {
			remove := func(name string) error { return removeFile(filepath.Join(dir, name)) }
			return errors.Join(remove(logformat.StartFile), remove(logformat.CompactedFile), remove(logformat.CleanerNotesFile))
		},
		func() error { return durable.WriteFile(logformat.Path(dir, offset, logformat.LogSuffix), nil) },
		func() error {
			return durable.WriteFile(logformat.Path(dir, offset, logformat.SnapshotSuffix), new(producers.Table).Snapshot())
		},
	}
}
