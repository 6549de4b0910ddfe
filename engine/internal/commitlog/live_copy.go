package commitlog

import "millrace/internal/storage/logformat"

// This file has the steps of a recovery that differ for an Expected.LiveCopy. Between the copying of its segments and that
// of the journal, the log may have synced records itself, and gone on in the journal. That leaves a hole, and no damage.

func (r *recoverer) replayJournalUpToHole() error {
	end := r.log.end
	for i, entry := range r.journaled {
		if entry.From > end {
			r.journaled = r.journaled[:i]
			break
		}
		end = max(end, entry.Next)
	}
	return r.replayJournal()
}

// voidJournal follows secure. Other records will take the offsets beyond the hole, so the entries there must never count again.
func (r *recoverer) voidJournal() error {
	l := r.log
	if l.journalKey == logformat.NoJournalKey {
		return r.takeOverEntries()
	}
	l.journalKey = logformat.NoJournalKey
	return dropJournalKey(&l.options)
}
