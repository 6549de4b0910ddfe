package commitlog

import (
	"fmt"
	"os"
	"slices"

	"millrace/internal/storage/journal"
	"millrace/internal/sys/durable"
)

// Open creates or recovers a partition's folder. It is slow, and may run on any goroutine.
//
// Recovery reads what follows the last checkpoint, stops at the first bad batch and erases all
// that comes after it. Damage before the checkpoint is an error, and nothing is erased. Then it appends what only the journal has.
func Open(options Options) (*Detached, error) { return openKeeping(options, Expected{}) }

// openKeeping is Open for a folder that is known to have held certain records, synced or not. It erases none of those.
func openKeeping(options Options, expected Expected) (opened *Detached, err error) {
	claim := func() error { return claimFolder(options.Dir, options.TopicID) }
	if _, missing := os.Stat(options.Dir); missing != nil && !options.Essential {
		if err := options.Reserve.Take(0, claim); err != nil {
			return nil, err
		}
	}
	err = options.Reserve.Draw(func() (err error) {
		err = claim()
		if err == nil {
			opened, err = openClaimed(options, expected)
		}
		return err
	})
	return opened, err
}

func openClaimed(options Options, expected Expected) (*Detached, error) {
	if err := finishSwaps(options.Dir); err != nil {
		return nil, err
	}
	found, err := listFolder(options.Dir)
	if err != nil {
		return nil, err
	}
	l := newLog(options)
	l.Syncer.snapshots, l.Syncer.epochsChanged = found.snapshots, true
	r, opened := recoverer{log: l, knownEnd: expected.End}, &Detached{log: l}
	r.findJournalEntries(found.journalKeys)
	l.Syncer.folderIsNew = len(found.snapshots) == 0 && len(r.journaled) == 0 // Either comes only after a sync.
	r.held, r.onDisk = journal.CoveredFrom(r.journaled, expected.End.Offset), journal.CoveredFrom(r.journaled, expected.Secured)
	if len(found.segments) > 0 {
		// If a killed process had removed a segment, a power cut must not bring it back among new records.
		if err := durable.Sync(options.Dir); err != nil {
			return nil, err
		}
	}
	for i, listed := range found.segments {
		f := &logFile{log: l, base: listed.base, end: unsealed, size: int(listed.size), modifiedMs: listed.modifiedMs}
		f.aborts.unread, l.Aborts.any = listed.hasAborts, l.Aborts.any || listed.hasAborts
		l.files = append(l.files, f)
		if i > 0 {
			l.files[i-1].end = f.base
		}
	}
	if err := r.restoreCleaning(); err != nil {
		return nil, err
	}
	l.end = l.First()
	if len(found.snapshots) > 0 {
		l.end = max(l.end, slices.Max(found.snapshots))
	}
	l.Syncer.synced, l.Syncer.checkpointed = l.end, l.end
	if len(l.files) == 0 && l.end > 0 {
		return nil, fmt.Errorf("%w: %s has no segment, though it was synced up to offset %d", ErrLost, options.Dir, l.end)
	}
	steps := []func() error{r.replay, r.replayJournal, r.restoreStart, r.confineCleaning, r.secure, r.takeOverEntries}
	if expected.LiveCopy {
		steps = []func() error{r.replay, r.replayJournalUpToHole, r.restoreStart, r.confineCleaning, r.secure, r.voidJournal}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			opened.Discard()
			return nil, err
		}
	}
	opened.fitIntoCache()
	return opened, nil
}

// fitIntoCache shelves the last segment, unless a slot is to spare. Until now it counted among the files of a job.
func (d *Detached) fitIntoCache() {
	f, cache := d.log.files.active(), d.log.options.Cache
	if f == nil || f.segment == nil || cache == nil {
		return
	}
	if slot := cache.holder.Spare(); slot != nil {
		f.segment.Assign(slot)
		slot.Opened()
	} else {
		f.putAway()
	}
}
