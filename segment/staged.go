package segment

import (
	"millrace/index"
	"millrace/internal/kafka/batch"
)

// With Options.Staged an append has three steps, so that the owner never touches the disk: the owner calls Stage, another
// goroutine WriteAt, and the owner Wrote. Size and NextOffset count the batches from the first step on, and reads find
// them from the last. The index entries follow in the same way, but less often, since an index is only a hint.

// indexLagBytes is about how far a read may have to walk beyond the last index entry that is written.
const indexLagBytes = 64 << 10

// staging is what the file still lacks.
type staging struct {
	bytes      int
	nextOffset int64 // of the batches before those
	indexedAt  int   // the position of the offset index's last entry that is written
}

// Stage is Append without the write. The caller keeps a copy of the batches, for the position that Size had before.
func (s *Segment) Stage(batches batch.Batch, nowMs int64) {
	s.warmth.beforeAppend(s, nowMs)
	if s.staging.bytes == 0 {
		s.staging.nextOffset = s.next
	}
	s.staging.bytes += len(batches)
	for ; len(batches) > 0; batches = batches[batches.Size():] {
		_ = s.advance(batches, nowMs) // Only a store can fail.
	}
}

// StageFinish is Finish without the write.
func (s *Segment) StageFinish() {
	_, _ = s.indexLatest(0) // Only a store can fail.
}

// Unwritten returns how many bytes are staged and not yet written.
func (s *Segment) Unwritten() int { return s.staging.bytes }

// Wrote says that the oldest of the staged bytes are in the file, and at which offset they end.
func (s *Segment) Wrote(bytes int, nextOffset int64) {
	s.staging.bytes -= bytes
	s.staging.nextOffset = nextOffset
}

// StagedEntries are those of both indexes. The zero value has none.
type StagedEntries struct {
	segment        *Segment
	offsets, times index.Staged
	indexedAt      int
}

// HasStagedEntries reports whether the indexes' files lack anything.
func (s *Segment) HasStagedEntries() bool {
	return s.offsets.Len() > s.offsets.Entries().Len() || s.times.Len() > s.times.Entries().Len()
}

// IndexesLag reports whether so many entries are staged that they are worth a write.
func (s *Segment) IndexesLag() bool { return s.indexedAt-s.staging.indexedAt >= indexLagBytes }

// StagedEntries returns those to write once all staged batches are written. It must not be called again until that has ended.
func (s *Segment) StagedEntries() StagedEntries {
	return StagedEntries{s, s.offsets.Staged(), s.times.Staged(), s.indexedAt}
}

// Write is slow. It begins with the time index, which recovery takes to be complete up to the offset index's last entry.
func (e *StagedEntries) Write() error {
	if err := e.times.Write(); err != nil {
		return err
	}
	return e.offsets.Write()
}

// Show is the owner's, and follows a Write that has succeeded.
func (e *StagedEntries) Show() {
	if e.segment != nil {
		e.times.Show()
		e.offsets.Show()
		e.segment.staging.indexedAt = e.indexedAt
	}
}

// WriteEntries writes the staged entries, for an owner that may wait for the disk.
func (s *Segment) WriteEntries() error {
	entries := s.StagedEntries()
	if err := entries.Write(); err != nil {
		return err
	}
	entries.Show()
	return nil
}

// addEntry stores or stages an entry, unless no room is reserved for it.
func (s *Segment) addEntry(to *index.Index, entry index.Entry, nowMs int64) (added bool, err error) {
	if s.options.Staged {
		return to.Stage(entry), nil
	}
	return to.Append(entry, nowMs)
}
