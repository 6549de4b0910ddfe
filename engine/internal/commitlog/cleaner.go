package commitlog

import (
	"math/rand/v2"
	"path/filepath"

	"millrace/internal/state/replica"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
)

// Cleaner says when a log is due for compaction, swaps in what that has written, and notes how far it has come.
// It belongs to the log's handler. The records are read and written elsewhere, by the package compact.
type Cleaner struct {
	log *Log

	gaps    bool
	cleaned int64
	notes   logformat.CleanerNotes // as on disk
	purge   replica.Purge          // of the files that readers get now
	repairs int                    // how often a Repairer has changed records

	unsearchedSinceMs int64         // when records beyond notes.Searched were first noticed, or 0
	waiting           []notesChange // the first is being saved
}

func newPurge(below int64) replica.Purge { return replica.Purge{Below: below, ID: rand.Uint64() | 1} }

// notesChange is an edit of the notes. With gaps, it also writes logformat.CompactedFile.
type notesChange struct {
	edit func(*logformat.CleanerNotes)
	gaps bool
	// again writes the files even if nothing has changed, as they are damaged.
	again bool
	done  func(error)
}

// changeNotes calls done on the handler, later. It makes one change at a time, as all use the same temporary files.
func (c *Cleaner) changeNotes(change notesChange) {
	c.waiting = append(c.waiting, change)
	if len(c.waiting) == 1 {
		c.saveNotes()
	}
}

func (c *Cleaner) saveNotes() {
	l := c.log
	change, notes := c.waiting[0], c.notes
	notes.Cleaned = c.cleaned
	change.edit(&notes)
	writesOffset := change.gaps && (!c.gaps || notes.Cleaned != c.cleaned || change.again)
	writesNotes := notes != c.notes || change.again
	save := func() error {
		if writesNotes {
			if err := durable.WriteFile(filepath.Join(l.Folder.dir, logformat.CleanerNotesFile), notes.Format()); err != nil {
				return err
			}
		}
		if writesOffset {
			return logformat.WriteOffset(l.Folder.dir, logformat.CompactedFile, notes.Cleaned)
		}
		return nil
	}
	var err error
	l.offload(LaneRoom, func() { err = l.Folder.reserve.DrawSparingly(save) }, func() {
		if err == nil {
			c.notes, c.cleaned = notes, notes.Cleaned
		}
		if err == nil && writesOffset {
			c.admitGaps()
		}
		c.waiting = c.waiting[1:]
		if len(c.waiting) > 0 {
			c.saveNotes()
		}
		change.done(err)
	})
}

func (c *Cleaner) admitGaps() {
	c.gaps = true
	c.log.Folder.reshape(&c.log.options.Config, c.gaps)
	for _, f := range c.log.files {
		if f.segment != nil {
			f.segment.AllowGaps()
		}
	}
}

// changeNotesForCopy returns as ensureRoom does, but never nil: the next try finds whether the change is made.
func (c *Cleaner) changeNotesForCopy(change notesChange) error {
	l := c.log
	if l.room.backingOff() {
		return l.room.err
	}
	if len(c.waiting) > 0 {
		return ErrNotYet
	}
	done := change.done
	change.done = func(err error) {
		done(err)
		if err != nil {
			l.room.err, l.room.retryAtMs = err, l.clock.SteadyMs+roomRetryMs
		}
	}
	c.changeNotes(change)
	return ErrNotYet
}

func gapsChange(done func(error)) notesChange {
	return notesChange{edit: func(*logformat.CleanerNotes) {}, gaps: true, done: done}
}

// AllowGaps must have succeeded once before the first Swap. done is called on the handler, later.
func (c *Cleaner) AllowGaps(done func(error)) { c.changeNotes(gapsChange(done)) }

// Purged returns which tombstones and markers the log lacks.
func (c *Cleaner) Purged() replica.Purge { return c.purge }

// AdoptPurge starts to give the log its leader's Purge. It returns ErrNotYet or a storage error, as Copy does.
func (c *Cleaner) AdoptPurge(purge replica.Purge) error {
	return c.changeNotesForCopy(notesChange{edit: func(n *logformat.CleanerNotes) { n.Purge = purge }, done: func(err error) {
		if err == nil {
			c.purge = purge
		}
	}})
}

// ConfinePurge is AdoptPurge for a new Purge below the log's end.
func (c *Cleaner) ConfinePurge() error { return c.AdoptPurge(newPurge(c.log.end)) }

// confineLeadersPurge is for a log that leads before it has copied up to its Purge, after an unclean election.
// Nothing waits for the disk: until the notes are there, they only overstate what the log lacks.
func (c *Cleaner) confineLeadersPurge() {
	if c.purge.Below > c.log.end {
		purge := newPurge(c.log.end)
		c.purge = purge
		c.changeNotes(notesChange{edit: func(n *logformat.CleanerNotes) { n.Purge = purge }, done: func(error) {}})
	}
}

// announcePurge notes on disk that a swap is about to purge below an offset, unless that is 0.
func (c *Cleaner) announcePurge(below int64, done func(error)) {
	if below == 0 {
		done(nil)
		return
	}
	c.changeNotes(notesChange{edit: func(n *logformat.CleanerNotes) { n.Purge = replica.Purge{Below: max(n.Purge.Below, below)} }, done: done})
}

// SetCleaned stores the offset below which the log is compacted, and the earliest delete horizon that is
// left there, or 0. done is called on the handler, later.
func (c *Cleaner) SetCleaned(offset, horizonMs int64, done func(error)) {
	dirtySinceMs := c.notes.DirtySinceMs
	if offset > c.cleaned {
		c.unsearchedSinceMs = 0
		if files := c.log.files.from(offset - 1); len(files) > 0 && files[0].end == offset {
			dirtySinceMs = files[0].modifiedMs
		}
	}
	c.changeNotes(notesChange{gaps: true, done: done, edit: func(n *logformat.CleanerNotes) {
		n.Cleaned, n.HorizonMs, n.DirtySinceMs = max(n.Cleaned, offset), horizonMs, dirtySinceMs
	}})
}

// SetSearched stores where a search for tombstones has ended, and whether the batch there has one.
// done is called on the handler, later.
func (c *Cleaner) SetSearched(offset int64, found bool, done func(error)) {
	c.unsearchedSinceMs = 0
	c.changeNotes(notesChange{edit: func(n *logformat.CleanerNotes) { n.Searched, n.TombstoneFound = offset, found }, done: done})
}
