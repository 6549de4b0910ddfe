package journal

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"runtime/pprof"
	"time"

	"millrace/internal/storage/health"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/mapped"
)

const (
	maxRoundBytes = 2 * maxEntryBytes
	// A file grows by zeros behind a round, in steps that double. Only the round that grows it pays for a change of metadata.
	firstGrowthBytes, largestGrowthBytes = 64 << 10, 1 << 20
	// pauseAfterFailure keeps a failing disk from holding up every round.
	pauseAfterFailure = time.Second
)

var errFull = errors.New("every file of the journal is needed")

// writer is the one goroutine that writes a journal. It has no timer: a round begins when the one before has ended.
type writer struct {
	journal *Journal
	reserve *reserve.Reserve
	rounds  *health.Operations
	logger  *slog.Logger

	files     []*file
	current   *file // takes the next round; nil if another must be begun
	reminders reminders

	buffer []byte  // aligned, with room for a round and the zeros behind it; nil until it is needed
	length int     // of the round that is being gathered
	parts  []*Part // in that round

	pausedUntil time.Time // zero unless the last try has failed
}

func (w *writer) run() error {
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("stage", "journal")))
	w.publishUse()
	var next work
	for !next.closing {
		next = w.journal.awaitWork(next.submissions)
		ticket := w.rounds.Begin()
		if next.create {
			w.noteFailure(w.createFiles())
		}
		for _, s := range next.submissions {
			for i := range s.Parts {
				w.add(&s.Parts[i])
			}
		}
		w.writeRound()
		ticket.End()
		for _, s := range next.submissions {
			s.Done()
		}
		clear(next.submissions)
		if next.tidy {
			w.noteFailure(w.emptyUnneeded())
		}
	}
	w.current = nil
	return errors.Join(w.emptyUnneeded(), w.closeFiles(), mapped.Unmap(w.buffer))
}

// createFiles takes no blocks but the folder's.
func (w *writer) createFiles() error {
	dir := filepath.Dir(w.files[0].path)
	if err := makeFolder(dir); err != nil {
		return err
	}
	for _, f := range w.files {
		if err := f.create(); err != nil {
			return err
		}
	}
	return syncFolder(dir)
}

// add copies a part into the round, or refuses it.
func (w *writer) add(part *Part) {
	part.Secured = false
	size, source := entryHeaderBytes+part.Bytes, part.Source
	hasRoom := part.Bytes <= w.journal.MaxPartBytes() && w.makeRoom(size)
	// No entry may follow a hole. Then a recovery that finds one knows that records were lost.
	continuesLog := part.From <= max(source.written, source.synced.Load())
	if !hasRoom || !continuesLog || part.Segment.CopyOut(w.buffer[w.length+entryHeaderBytes:w.length+size], part.Position) != nil {
		w.journal.counters.refusedParts.Add(1)
		return
	}
	encodeEntryHeader(w.buffer[w.length:], part)
	w.length += size
	w.parts, source.written = append(w.parts, part), part.Next
}

// makeRoom reports whether the round can take an entry, perhaps after writing it and beginning another file.
func (w *writer) makeRoom(size int) bool {
	if w.fits(size) {
		return true
	}
	w.writeRound()
	if w.fits(size) {
		return true
	}
	w.current = nil
	if time.Now().Before(w.pausedUntil) {
		return false
	}
	w.noteFailure(w.beginFile())
	return w.fits(size)
}

func (w *writer) fits(size int) bool {
	return w.current != nil && w.length+size <= min(maxRoundBytes, w.journal.fileBytes-w.current.position)
}

// beginFile takes the longest file that is free, so that the journal grows only if it has to.
func (w *writer) beginFile() error {
	var chosen *file
	for _, f := range w.files {
		if !f.needed() && (chosen == nil || f.length > chosen.length) {
			chosen = f
		}
	}
	if chosen == nil {
		return errFull
	}
	block, err := w.spareBlock()
	if err != nil {
		return err
	}
	if err := w.allocate(chosen, blockBytes, func() error { return chosen.begin(block, w.journal.fileBytes) }); err != nil {
		return err
	}
	w.current, w.length = chosen, roundHeaderBytes
	return w.emptyUnneeded()
}

// spareBlock returns aligned memory that no round uses.
func (w *writer) spareBlock() (_ []byte, err error) {
	if w.buffer == nil {
		if w.buffer, err = mapped.Anonymous(maxRoundBytes + largestGrowthBytes); err != nil {
			return nil, err
		}
	}
	return w.buffer[len(w.buffer)-blockBytes:], nil
}

// allocate runs a write that ends at a position of a file, unless that would take the last of the disk.
func (w *writer) allocate(f *file, end int, write func() error) error {
	if end <= f.length {
		return write()
	}
	return w.reserve.Spare(int64(end-f.length), write)
}

// writeRound puts what has gathered on disk, and gives its parts their outcome.
func (w *writer) writeRound() {
	if len(w.parts) == 0 {
		return
	}
	f, size := w.current, wholeBlocks(w.length)
	sealRound(w.buffer[:w.length], f.lap)
	padded := size
	if f.position+size > f.length {
		growth := min(max(f.length, firstGrowthBytes), largestGrowthBytes)
		padded = max(size, min(f.length+growth, w.journal.fileBytes)-f.position)
	}
	clear(w.buffer[w.length:padded])
	err := w.allocate(f, f.position+padded, func() error { return f.write(w.buffer[:padded], f.position) })
	if err == nil {
		w.noteWritten(f, size)
	} else {
		w.noteRefused(err)
	}
	clear(w.parts)
	w.parts, w.length = w.parts[:0], roundHeaderBytes
}

func (w *writer) noteWritten(f *file, size int) {
	f.position += size
	w.reminders.advance(size, w.journal.fileBytes*fileCount)
	for _, part := range w.parts {
		part.Secured = true
		f.noteEntry(part.Source, part.Next)
		w.reminders.schedule(part.Source)
	}
	w.pausedUntil = time.Time{}
	c := &w.journal.counters
	c.rounds.Add(1)
	c.writtenBytes.Add(int64(size))
	c.usedBytes.Add(int64(size))
}

// noteRefused gives up the file, since a round behind one that may be torn would pass for damage.
func (w *writer) noteRefused(err error) {
	for _, part := range w.parts {
		part.Source.written = min(part.Source.written, part.From)
	}
	w.journal.counters.refusedParts.Add(int64(len(w.parts)))
	w.current = nil
	w.noteFailure(err)
}

// noteFailure has all logs sync, which frees the files.
func (w *writer) noteFailure(err error) {
	if err == nil {
		return
	}
	w.reminders.sendAll()
	if errors.Is(err, errFull) {
		return
	}
	isNews := w.pausedUntil.IsZero() && !reserve.NoRoom(err) // The reserve reports a full disk.
	if isNews {
		w.logger.Warn("cannot write the journal; each partition syncs its own files meanwhile", "error", err.Error())
	}
	w.pausedUntil = time.Now().Add(pauseAfterFailure)
}

func (w *writer) emptyUnneeded() error {
	defer w.publishUse()
	for _, f := range w.files {
		isEmpty := f.lap == noLap && f.recovered == nil && f.length <= w.journal.fileBytes
		if f == w.current || isEmpty || f.needed() {
			continue
		}
		block, err := w.spareBlock()
		if err != nil {
			return err
		}
		if err := f.empty(block, w.journal.fileBytes); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) publishUse() {
	used := 0
	for _, f := range w.files {
		used += f.position
	}
	w.journal.counters.usedBytes.Store(int64(used))
}

func (w *writer) closeFiles() (err error) {
	for _, f := range w.files {
		err = errors.Join(err, f.close())
	}
	return err
}
