package inspect

import (
	"fmt"
	"slices"

	"millrace/internal/kafka/batch"
)

// This file has the part of a walk that follows a log from its segments into the journal, as a start does.

// journalMends reports whether a start would end the segments where the walk is, and lose nothing that the log is known to have held.
func (w *Walker) journalMends() bool {
	if w.nextUnknown || w.next < w.log.synced {
		return false
	}
	reach := w.log.journalReach(w.next)
	return reach > w.next && reach >= w.log.heldEnd
}

// leaveSegments is for a flaw that the journal mends. A start erases all that follows it, sound or not.
func (w *Walker) leaveSegments(file string, position int, problem string) error {
	w.leftSegments = true
	detail := fmt.Sprintf("%s; a crash left the segments unfinished from offset %d on, and the journal has what follows", problem, w.next)
	return w.visitor.Finding(Finding{Torn, file, position, detail})
}

// walkJournal reads the batches that only the journal has. It follows the walk of the last segment that counts.
func (w *Walker) walkJournal() error {
	var first *Finding
	from := w.next
	visitor := Visitor{Finding: w.visitor.Finding, Batch: func(e Entry) error {
		if e.BaseOffset() < w.next {
			return nil
		}
		if first == nil {
			first, from = &Finding{Kind: Journaled, File: e.File, Position: e.Position}, e.BaseOffset()
		}
		w.next, w.nextUnknown, e.Standing = e.LastOffset()+1, false, JournalOnly
		return w.visitor.Batch(e)
	}}
	lacking := slices.DeleteFunc(slices.Clone(w.log.journaled), func(e journalEntry) bool { return e.next <= w.next })
	err := withEntries(lacking, func(e journalEntry, batches []byte) error {
		if e.from > w.next && !w.nextUnknown {
			detail := fmt.Sprintf("offsets %d to %d of %s are neither in its segments nor in the journal, which goes on here", w.next, e.from-1, w.log.Dir)
			if err := w.visitor.Finding(Finding{Damage, e.file, e.position, detail}); err != nil {
				return err
			}
		}
		sound, err := walkEntry(e, batches, visitor)
		w.nextUnknown = !sound
		return err
	})
	if err != nil || first == nil {
		return err
	}
	first.Detail = fmt.Sprintf("only the journal has the records of %s from offset %d to %d", w.log.Dir, from, w.next-1)
	return w.visitor.Finding(*first)
}

// withEntries lends the batches of each entry. It maps a file once for a run of entries.
func withEntries(entries []journalEntry, use func(e journalEntry, batches []byte) error) error {
	for len(entries) > 0 {
		file := entries[0].file
		err := withFile(file, func(content []byte) error {
			for ; len(entries) > 0 && entries[0].file == file; entries = entries[1:] {
				e := entries[0]
				if e.position+e.bytes > len(content) {
					return fmt.Errorf("%s cannot be read: a running broker has shortened the file", file)
				}
				if err := use(e, content[e.position:e.position+e.bytes]); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// walkEntry visits an entry's batches, up to the first that is damaged.
func walkEntry(e journalEntry, batches []byte, visitor Visitor) (sound bool, err error) {
	due := e.from
	for done := 0; done < len(batches) && err == nil; {
		b, position := batch.Batch(batches[done:]), e.position+done
		isWhole := b.Plausible(len(b)) && b[:b.Size()].ChecksumHolds()
		if !isWhole || b.BaseOffset() < due || b.LastOffset() >= e.next {
			return false, visitor.Finding(Finding{Damage, e.file, position, fmt.Sprintf("the journal's batches for the offsets %d to %d are damaged", due, e.next-1)})
		}
		err = visitor.Batch(Entry{Batch: b[:b.Size()], File: e.file, Position: position, StoredBytes: b.Size()})
		due, done = b.LastOffset()+1, done+b.Size()
	}
	return true, err
}
