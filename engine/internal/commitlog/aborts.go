package commitlog

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"sort"

	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
	"millrace/segment"
)

// AbortIndex finds the aborted transactions that a read_committed consumer must skip. It belongs to the log's handler.
type AbortIndex struct {
	log *Log
	any bool // some file has entries, or once had
}

// aborts are the aborted transactions whose markers lie in one file. Checkpoints write them, and
// recovery finds again those that came later.
type aborts struct {
	entries []producers.Aborted // by marker
	saved   int                 // how many of them are on disk
	unread  bool                // they are on disk only
	used    bool                // since the last sweep

	// Once the entries have been dropped from memory, none of them begins below this offset.
	earliest int64
}

// Find returns the aborted transactions that reach into a span of offsets below StableEnd.
// After segment.ErrCold, call Warm.
func (x *AbortIndex) Find(from, to int64) ([]producers.Aborted, error) {
	found, missing := x.search(from, to)
	if missing != nil {
		return nil, segment.ErrCold
	}
	return found, nil
}

func (x *AbortIndex) search(from, to int64) (found []producers.Aborted, missing *logFile) {
	if !x.any {
		return nil, nil
	}
	for _, f := range x.log.files.from(from) {
		a := &f.aborts
		if a.unread && a.earliest < to {
			return nil, f
		}
		for _, entry := range a.entries[a.below(from):] {
			if entry.FirstOffset < to {
				found, a.used = append(found, entry), true
			}
			if entry.StableEnd >= to {
				return found, nil
			}
		}
	}
	return found, nil
}

// below returns how many entries have their marker below an offset.
func (a *aborts) below(offset int64) int {
	return sort.Search(len(a.entries), func(i int) bool { return a.entries[i].LastOffset >= offset })
}

// Warm reads what Find needs. done is called on the handler, at once or later.
func (x *AbortIndex) Warm(from, to int64, done func(error)) {
	_, f := x.search(from, to)
	if f == nil {
		done(nil)
		return
	}
	x.read(f, func(err error) {
		if err != nil {
			done(err)
		} else {
			x.Warm(from, to, done)
		}
	})
}

func (x *AbortIndex) read(f *logFile, done func(error)) {
	l := x.log
	if !f.aborts.unread {
		done(nil)
		return
	}
	var entries []producers.Aborted
	var err error
	end := f.end
	l.offload(LaneRead, func() { entries, err = readAborts(l.Folder.dir, f.base, end, false) }, func() {
		switch {
		case !f.aborts.unread || !l.files.holds(f): // then the file may have changed under the read
			err = nil
		case err != nil:
			l.opener.readFailed(f, err)
		default:
			f.aborts = aborts{entries: entries, saved: len(entries), used: true}
		}
		done(err)
	})
}

// sweep drops from memory the entries of old files that nobody has needed since the last sweep.
func (x *AbortIndex) sweep() {
	for _, f := range x.log.files {
		a := &f.aborts
		idle := len(a.entries) > 0 && !a.used
		if idle && x.log.Syncer.settled(f) && !f.pinned {
			first := slices.MinFunc(a.entries, func(a, b producers.Aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
			*a = aborts{unread: true, earliest: first.FirstOffset}
		}
		f.aborts.used = false
	}
}

// readAborts returns a file's entries below an offset. Others may follow, from before a truncation.
// If the file may have been in the middle of a write, they may be garbage too.
func readAborts(dir string, base, below int64, mayBeTorn bool) (entries []producers.Aborted, err error) {
	path := logformat.Path(dir, base, logformat.TxnIndexSuffix)
	content, err := os.ReadFile(path)
	if segment.IsReadFailure(err) {
		return nil, &segment.DamageError{Path: path, Position: len(content), Problem: "the disk cannot read it"}
	} else if err != nil {
		return nil, err
	}
	for position, previous := 0, base-1; position < len(content); position += logformat.AbortBytes {
		entry, parsed := logformat.ParseAbort(content[position:])
		sound := parsed && entry.LastOffset > max(previous, entry.FirstOffset) && entry.StableEnd >= 0
		if !sound && !mayBeTorn {
			return nil, &segment.DamageError{Path: path, Position: position, Problem: "no aborted transaction is stored here"}
		}
		if !sound || entry.LastOffset >= below {
			break
		}
		entries, previous = append(entries, entry), entry.LastOffset
	}
	return entries, nil
}

// abortsWrite makes a .txnindex end with some entries.
type abortsWrite struct {
	file     *logFile // only its base is for the job
	position int      // in entries
	entries  []producers.Aborted
}

func (f *logFile) unsavedAborts() (abortsWrite, bool) {
	a := &f.aborts
	count := a.below(f.log.end) // a truncation may have lowered that
	if count <= a.saved {
		return abortsWrite{}, false
	}
	return abortsWrite{f, a.saved, a.entries[a.saved:count]}, true
}

func (w abortsWrite) run(dir string) error {
	content := logformat.AppendAborts(make([]byte, 0, len(w.entries)*logformat.AbortBytes), w.entries...)
	file, err := os.OpenFile(logformat.Path(dir, w.file.base, logformat.TxnIndexSuffix), os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, int64(w.position*logformat.AbortBytes))
	err = errors.Join(err, file.Truncate(int64(w.position*logformat.AbortBytes+len(content))), file.Sync(), file.Close())
	if err != nil || w.position > 0 {
		return err
	}
	return durable.Sync(dir)
}
