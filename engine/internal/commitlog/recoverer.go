package commitlog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
	"millrace/internal/storage/journal"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
	"millrace/segment"
)

// recoverer brings a new Log in line with its folder. It runs on the goroutine that opens the log, and waits for the disk.
type recoverer struct {
	log       *Log
	journaled []journal.Entry // what the journal has for the log

	// held is an offset below which the folder is known to have held the records, synced or not, and the journal cannot replace them.
	held int64
	// onDisk is an offset below which the segments are known to have been synced.
	onDisk int64
	// knownEnd is where the records are known to have reached, with the epoch of the last.
	knownEnd metadata.LogEnd
}

// replay reads the records that follow the last checkpoint, or all if that is of no use.
func (r *recoverer) replay() error {
	l := r.log
	synced := l.Syncer.synced
	replayFrom := synced
	if synced > 0 && slices.Contains(l.Syncer.snapshots, synced) {
		if err := r.restoreState(); err != nil {
			if !errors.Is(err, errUnusable) {
				return err
			}
			l.Folder.logger.Warn("reading the whole log to rebuild its producers and epochs", "reason", err.Error())
			l.producers, l.epochs, replayFrom = producers.Table{}, epochs.History{}, l.First()
			l.Syncer.checkpointed, l.Syncer.checkpointWanted = replayFrom, true
		}
	}
	if len(l.Syncer.snapshots) == 0 && l.First() > 0 {
		l.Folder.logger.Warn("the log's first segments are missing", "log_start", l.First())
	}
	// Rolling waits for checkpoints, so older segments were synced even if the snapshot is gone.
	if oldest := len(l.files) - 1 - maxUnsyncedSegments; oldest > 0 {
		synced = max(synced, l.files[oldest].base)
	}
	l.producers.Limit = l.options.MaxProducers
	r.trimBefore(replayFrom)
	wholeLog, history := replayFrom == l.First(), epochs.Rebuilder{History: &l.epochs}
	for _, f := range l.files.from(replayFrom) {
		if err := r.rewindAborts(f, replayFrom); err != nil {
			return err
		}
		replay := func(b []byte) {
			l.Syncer.checkpointedBytes -= int64(len(b))
			l.record(f, b, r.heardAt(f, b, wholeLog))
			history.Add(batch.Batch(b).LeaderEpoch(), batch.Batch(b).BaseOffset())
		}
		recovery := segment.Recovery{Synced: min(max(synced, r.held), f.end), Replay: replay, ReplayFrom: replayFrom}
		recovery.Rewrite, recovery.RewriteFrom = true, max(synced, r.onDisk)
		err := r.recoverFile(f, recovery)
		checkpointCoversAll := !f.sealed() && !wholeLog && r.held > 0 && r.held <= replayFrom && !r.journalGoesBeyond(replayFrom)
		if segment.IsDamage(err) && checkpointCoversAll {
			f.broken = err // Recovery needs nothing from it, so it can be repaired like any other. OpenExpecting checks its length.
			l.Folder.suspect(f.base, err)
		} else if err != nil {
			return err
		}
		l.forgetExpiredProducers()
		if !f.sealed() {
			break
		}
	}
	history.Finish(r.knownEnd.Epoch, r.knownEnd.Offset)
	return nil
}

func (r *recoverer) journalGoesBeyond(offset int64) bool {
	return len(r.journaled) > 0 && r.journaled[len(r.journaled)-1].Next > offset
}

// heardAt returns the latest time at which a batch that recovery reads may have been stored. Its own
// timestamp is no bound, as a live producer may send old ones. What follows a checkpoint counts as new.
func (r *recoverer) heardAt(f *logFile, b batch.Batch, wholeLog bool) int64 {
	if !wholeLog {
		return r.log.clock.WallMs
	}
	return min(max(f.modifiedMs, b.MaxTimestamp()), r.log.clock.WallMs)
}

// trimBefore takes the reserved room from a file that rolled just at the last checkpoint, and that a
// crash kept from being trimmed. Otherwise it would count as records. Damage is left for a read to find.
func (r *recoverer) trimBefore(checkpoint int64) {
	if files := r.log.files.from(checkpoint - 1); len(files) > 0 && files[0].end == checkpoint {
		f := files[0]
		f.segment, _ = r.log.Folder.reopenSegment(f.base, f.end, false)
		f.close()
	}
}

// restoreState loads the producers and epochs as of the last checkpoint.
func (r *recoverer) restoreState() error {
	l := r.log
	if err := restoreProducers(l, l.Syncer.synced); err != nil {
		return err
	}
	return load(filepath.Join(l.Folder.dir, logformat.EpochsFile), func(content []byte) (err error) {
		l.epochs, err = epochs.Parse(content)
		l.epochs.DropFrom(l.Syncer.synced)
		return err
	})
}

// recoverFile opens f. If the log ends in it, f becomes the last file.
func (r *recoverer) recoverFile(f *logFile, recovery segment.Recovery) (err error) {
	l := r.log
	if f.segment, err = l.Folder.openSegment(f.base, l.Folder.segmentOptions(true), recovery); err != nil {
		return err
	}
	l.end = f.segment.NextOffset()
	switch {
	case !f.sealed():
		return nil
	case l.end > f.end:
		return l.Folder.overrun(f.base, f.segment, f.end)
	case l.end < f.end:
		return r.eraseAfter(f)
	}
	// Sealing it here, rather than in the background, keeps a long recovery to one open file.
	defer f.close()
	return seal(f.segment)
}

// eraseAfter removes the segments beyond a hole, the newest first.
func (r *recoverer) eraseAfter(last *logFile) error {
	l := r.log
	for f := l.files.active(); f != last; f = l.files.active() {
		l.Folder.logger.Warn("erasing an unsynced segment that does not continue the log",
			"file", logformat.Path(l.Folder.dir, f.base, logformat.LogSuffix), "log_end", l.end)
		if err := removeSegment(l.Folder.dir, f.base); err != nil {
			return err
		}
		l.files = l.files[:len(l.files)-1]
	}
	last.end = unsealed
	return nil
}

// rewindAborts prepares a file for recovery, which finds again the entries from an offset on.
func (r *recoverer) rewindAborts(f *logFile, offset int64) error {
	if !f.aborts.unread {
		return nil
	}
	entries, err := readAborts(r.log.Folder.dir, f.base, offset, true)
	if err != nil {
		return err
	}
	f.aborts = aborts{entries: entries, saved: len(entries)}
	if info, err := os.Stat(logformat.Path(r.log.Folder.dir, f.base, logformat.TxnIndexSuffix)); err != nil || info.Size() == int64(len(entries)*logformat.AbortBytes) {
		return err
	}
	// What is cut off may be no torn write but damage, with sound entries behind it. A repair finds those again in the log.
	if damaged := r.log.Folder.damaged; damaged != nil {
		damaged(f.base)
	}
	return abortsWrite{file: f, position: len(entries)}.run(r.log.Folder.dir)
}

// restoreStart lowers a start whose records a power cut has taken, or it would hide those that follow.
func (r *recoverer) restoreStart() error {
	l := r.log
	saved, _, err := logformat.ReadOffset(l.Folder.dir, logformat.StartFile)
	if err == nil && saved > l.end {
		saved, err = l.end, logformat.WriteOffset(l.Folder.dir, logformat.StartFile, l.end)
	}
	l.start = max(saved, l.First())
	l.Retention.savedStart = l.start
	return err
}

func (r *recoverer) restoreCleaning() (err error) {
	l := r.log
	if l.Cleaner.cleaned, l.Cleaner.gaps, err = logformat.ReadOffset(l.Folder.dir, logformat.CompactedFile); err != nil {
		return err
	}
	l.Folder.reshape(&l.options.Config, l.Cleaner.gaps)
	content, err := os.ReadFile(filepath.Join(l.Folder.dir, logformat.CleanerNotesFile))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	l.Cleaner.notes, _ = logformat.ParseCleanerNotes(content) // damaged notes count as missing ones
	if l.Cleaner.notes.Cleaned < l.Cleaner.cleaned {
		// Anything below the compacted offset may have been purged, or be due for it.
		const longAgoMs = 1
		l.Cleaner.notes = logformat.CleanerNotes{Cleaned: l.Cleaner.cleaned, Purge: replica.Purge{Below: max(l.Cleaner.cleaned, l.Cleaner.notes.Purge.Below)}, HorizonMs: longAgoMs}
	}
	l.Cleaner.purge = l.Cleaner.notes.Purge
	if l.Cleaner.purge.Below > 0 && l.Cleaner.purge.ID == 0 {
		l.Cleaner.purge = newPurge(l.Cleaner.purge.Below)
	}
	return nil
}

// confineCleaning keeps the records that follow a truncation from counting as compacted or searched.
func (r *recoverer) confineCleaning() error {
	l := r.log
	if l.Cleaner.notes.Searched > l.end {
		l.Cleaner.notes.Searched, l.Cleaner.notes.TombstoneFound = 0, false
		if err := durable.WriteFile(filepath.Join(l.Folder.dir, logformat.CleanerNotesFile), l.Cleaner.notes.Format()); err != nil {
			return err
		}
	}
	limit := l.end
	if f := l.files.active(); f != nil {
		limit = f.base
	}
	if l.Cleaner.cleaned <= limit {
		return nil
	}
	l.Cleaner.cleaned = limit
	return logformat.WriteOffset(l.Folder.dir, logformat.CompactedFile, limit)
}

var errUnusable = errors.New("cannot be used")

// load parses a file that can be rebuilt from the log. If it is missing or damaged, the error is errUnusable.
func load(path string, parse func([]byte) error) error {
	content, err := os.ReadFile(path)
	if segment.IsReadFailure(err) {
		return fmt.Errorf("%s %w: %w", path, errUnusable, err)
	} else if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := parse(content); err != nil {
		return fmt.Errorf("%s %w: %w", path, errUnusable, err)
	}
	return nil
}

// restoredProducerGrace is the least time that a producer has to come back after a restart.
const restoredProducerGrace = 10 * time.Minute

// restoreProducers loads a log's snapshot of an offset. It is slow.
func restoreProducers(l *Log, offset int64) error {
	return load(logformat.Path(l.Folder.dir, offset, logformat.SnapshotSuffix), func(content []byte) (err error) {
		nowMs := l.clock.WallMs
		l.producers, err = producers.Restore(content, nowMs+(restoredProducerGrace-l.options.ProducerExpiration).Milliseconds(), nowMs)
		return err
	})
}
