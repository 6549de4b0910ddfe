package commitlog

import (
	"errors"
	"fmt"

	"millrace/internal/kafka/batch"
	"millrace/internal/storage/damage"
	"millrace/internal/storage/journal"
	"millrace/internal/storage/logformat"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/mapped"
	"millrace/segment"
)

// This file has the part of a recovery that takes from the journal what the log's own files have lost.

// ErrNoRoomToRestore marks an error of Open that passes once the disk has room. The journal keeps the records meanwhile.
var ErrNoRoomToRestore = errors.New("cannot restore records from the journal")

// findJournalEntries looks under the folder's key. A folder has two keys only if a copy of it was laid over it,
// and then the one with the latest entry is the right one.
func (r *recoverer) findJournalEntries(keys []logformat.JournalKey) {
	l := r.log
	sources, latest := l.options.Journal.Sources, int64(-1)
	if sources == nil {
		return
	}
	for _, key := range keys {
		entries, next := sources.Recovered(journal.Owner{PartitionID: l.options.partitionID(), Key: key}), int64(0)
		if len(entries) > 0 {
			next = entries[len(entries)-1].Next
		}
		if next > latest {
			l.journalKey, r.journaled, latest = key, entries, next
		}
	}
}

// replayJournal appends the journal's batches that lie beyond the log's end.
func (r *recoverer) replayJournal() (err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	l := r.log
	if f := l.files.active(); f != nil {
		f.firstWriteMs = l.clock.WallMs // Only the batches' own timestamps say how old it is.
	}
	remainingBytes, from := 0, l.end
	for _, entry := range r.journaled {
		if entry.Next > l.end {
			remainingBytes += len(entry.Batches)
		}
	}
	for _, entry := range r.journaled {
		if entry.From > l.end {
			return fmt.Errorf("%w: %s ends at offset %d, and the journal goes on only from offset %d", ErrLost, l.Folder.dir, l.end, entry.From)
		}
		// The journal's checksum is of the batches as they were copied, and so vouches for any damage that they had by then.
		order, due := damage.Order{End: entry.Next, Gaps: l.Cleaner.gaps}, entry.From
		for rest := batch.Batch(entry.Batches); len(rest) > 0 && entry.Next > l.end; rest = rest[rest.Size():] {
			intact := rest.Plausible(len(rest)) && rest[:rest.Size()].ChecksumHolds()
			if !intact || order.Judge(rest, damage.Place{Due: due, Rest: rest[rest.Size():], Indexed: damage.NotIndexed}) != damage.None {
				return fmt.Errorf("%w: the journal's batches for %s are damaged from offset %d on", ErrLost, l.Folder.dir, l.end)
			}
			due = rest.LastOffset() + 1
			if rest.BaseOffset() >= l.end {
				if err := r.restore(rest[:rest.Size()], remainingBytes); err != nil {
					return err
				}
			}
			remainingBytes -= rest.Size()
		}
	}
	if l.end > from {
		l.Folder.logger.Info("restored records from the journal", "from", from, "to", l.end)
	}
	return nil
}

// restore appends a batch, and makes room for wantedBytes if it has to make any.
func (r *recoverer) restore(b batch.Batch, wantedBytes int) error {
	l := r.log
	f := l.files.active()
	if f == nil || l.mustRoll(f, b) {
		if err := r.roll(); err != nil {
			return err
		}
		f = l.files.active()
	}
	if !f.segment.Fits(b) { // segment.bytes has been lowered
		if err := f.segment.Widen(len(b)); err != nil {
			return err
		}
	}
	if f.segment.Size()+len(b) > f.segment.Reserved() {
		// The journal may hold more than the ballast, whose last part is needed to delete and to restart.
		err := l.Folder.reserve.DrawIfEnough(int64(wantedBytes), func() error { return f.segment.Reserve(f.segment.Size() + wantedBytes) })
		if reserve.NoRoom(err) {
			return fmt.Errorf("%w (%d bytes): %w", ErrNoRoomToRestore, wantedBytes, err)
		} else if err != nil {
			return err
		}
	}
	if err := f.segment.Append(b, 0); err != nil {
		return err
	}
	l.end, f.modifiedMs = f.segment.NextOffset(), l.clock.WallMs
	l.record(f, b, l.clock.WallMs)
	l.epochs.Begin(b.LeaderEpoch(), b.BaseOffset())
	return nil
}

// roll is roomMaker.roll for a log that may wait for the disk.
func (r *recoverer) roll() error {
	l := r.log
	if previous := l.files.active(); previous != nil {
		if err := seal(previous.segment); err != nil {
			return err
		}
		previous.end = l.end
		previous.close()
	}
	created, err := segment.Create(l.Folder.dir, l.end, l.Folder.segmentOptions(true), 0)
	if err != nil {
		return err
	}
	l.files = append(l.files, &logFile{log: l, base: l.end, end: unsealed, segment: created, firstWriteMs: l.clock.WallMs})
	l.Syncer.namesChanged = true
	return nil
}

// secure syncs what the journal was keeping, and what consumers may have been shown as safe.
func (r *recoverer) secure() error {
	l := r.log
	settings, unsynced := &l.options.Config, l.end-l.Syncer.synced
	wasPromised := !settings.WriteCaching || len(r.journaled) > 0 || unsynced >= settings.FlushMessages
	if unsynced > 0 && wasPromised {
		job := l.Syncer.plan(false)
		job.run()
		if !job.synced {
			return errors.Join(job.fatal, job.passing)
		}
		l.Syncer.apply(job)
	}
	l.Securer.reach(mark{offset: l.Syncer.synced})
	return nil
}

// takeOverEntries lets the journal free what it held for the log. A log that has an unsynced tail gets its
// source only with its next sync, since nothing says where in its segments that tail begins.
func (r *recoverer) takeOverEntries() error {
	l := r.log
	options := &l.options.Journal
	switch {
	case options.Sources == nil:
	case l.journalKey == logformat.NoJournalKey:
		options.Sources.Release(l.options.partitionID())
	default:
		source := options.Sources.Adopt(journal.Owner{PartitionID: l.options.partitionID(), Key: l.journalKey}, options.Remind)
		source.Synced(l.Syncer.synced)
		if l.Syncer.synced == l.end && !l.Syncer.folderIsNew {
			l.Securer.source = source
		}
	}
	return nil
}
