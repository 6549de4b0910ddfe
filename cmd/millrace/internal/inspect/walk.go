package inspect

import (
	"fmt"
	"math"
	"slices"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/legacy"
)

// searchEffort is how many times over a file may be checksummed in the search for batches behind its damage.
const searchEffort = 16

// Kind says what a Finding means.
type Kind string

// The kinds. Only Damage is a failure.
const (
	Damage       Kind = "damage"
	Torn         Kind = "torn"         // a crash cut the last write short, and a start erases it
	Preallocated Kind = "preallocated" // zeros where the next batch would go
	Journaled    Kind = "journaled"    // records that a crash took from the segments, and that a start restores
	Note         Kind = "note"
)

// Finding is a place in a file that does not hold what a finished log would.
type Finding struct {
	Kind     Kind   `json:"kind"`
	File     string `json:"file"`
	Position int    `json:"position"`
	Detail   string `json:"detail"`
}

func (f Finding) String() string {
	return fmt.Sprintf("%s at byte %d: %s", f.File, f.Position, f.Detail)
}

// Entry is a batch with a sound checksum, lent for one call.
type Entry struct {
	batch.Batch
	File          string
	Position      int
	StoredBytes   int
	FromOldFormat bool // the file holds a message from before Kafka 0.11, of which this is the conversion
	Standing      Standing
	Partition     string // only in the walk of a journal's file
}

// Visitor is told what a walk comes upon. Its first error ends the walk.
type Visitor struct {
	Batch   func(Entry) error
	Finding func(Finding) error
}

// Walker reads a log's segments, and goes on behind any damage. It checks framing, checksums and offsets.
type Walker struct {
	log         *Log
	visitor     Visitor
	converter   *legacy.Converter
	next        int64 // the offset that is due
	epoch       int32
	nextUnknown bool // damage has left the offset that is due unknown
	// leftSegments says that the log goes on in the journal, whatever else the segments hold.
	leftSegments bool
}

// Walker returns a walker, to be given the numbers of Segments in rising order.
func (l *Log) Walker(visitor Visitor) *Walker {
	return &Walker{log: l, visitor: visitor, epoch: -1, converter: legacy.NewConverter(batch.DefaultMaxInflatedBytes)}
}

// WalkFile reads a file of batches that is no part of a log, and was written whole.
func WalkFile(path string, visitor Visitor) error {
	log := &Log{Segments: []Segment{{path, -1}}, folder: &Folder{stoppedCleanly: true}}
	return log.Walker(visitor).Walk(0)
}

// Next returns the offset that follows what has been read.
func (w *Walker) Next() int64 { return w.next }

// Walk reads one segment.
func (w *Walker) Walk(number int) error {
	return withFile(w.log.Segments[number].Path, func(content []byte) error { return w.walk(number, content) })
}

func (w *Walker) walk(number int, content []byte) error {
	s := w.log.Segments[number]
	report := func(kind Kind, position int, detail string) error {
		w.nextUnknown = w.nextUnknown || kind == Damage
		return w.visitor.Finding(Finding{kind, s.Path, position, detail})
	}
	w.next, w.nextUnknown = max(s.Base, 0), false
	position, effort := 0, searchEffort*len(content)
	for position < len(content) {
		entry, problem := w.read(content[position:])
		if problem == "" {
			isOutOfPlace := entry.BaseOffset() < w.next || entry.BaseOffset() > w.next && w.log.gapless // No checksum covers the offset.
			if isOutOfPlace && w.journalMends() {
				return w.leaveSegments(s.Path, position, fmt.Sprintf("the batch has offset %d", entry.BaseOffset()))
			}
			problem = w.place(number, entry)
			if problem != "" {
				if err := report(Damage, position, problem); err != nil {
					return err
				}
			}
			entry.File, entry.Position = s.Path, position
			if err := w.visitor.Batch(entry); err != nil {
				return err
			}
			position += entry.StoredBytes
			continue
		}
		rest := content[position:]
		if allZeros(rest) {
			break
		}
		if w.journalMends() {
			return w.leaveSegments(s.Path, position, problem)
		}
		skip, found := w.search(rest, &effort)
		switch {
		case found:
			problem += fmt.Sprintf("; the next sound batch is at byte %d", position+skip)
		case w.mayEndAt(number) && w.mayBeTorn(rest):
			return report(Torn, position, fmt.Sprintf("%s; a crash cut the last write short, and the log ends at offset %d", problem, w.next))
		default:
			return report(Damage, position, problem+"; no sound batch follows in this file")
		}
		if err := report(Damage, position, problem); err != nil {
			return err
		}
		position += skip
	}
	switch due := w.dueEnd(number); {
	case w.nextUnknown:
	case w.next < due && w.journalMends():
		return w.leaveSegments(s.Path, position, "the segment ends early")
	case w.next < due && w.mayEndAt(number):
		return report(Torn, position, fmt.Sprintf("a crash took the unsynced offsets from %d on", w.next))
	case w.next < due:
		return report(Damage, position, fmt.Sprintf("offsets %d to %d are missing from here on", w.next, due-1))
	}
	if position < len(content) {
		return report(Preallocated, position, fmt.Sprintf("%d bytes of zeros, as in a segment that was still open", len(content)-position))
	}
	return nil
}

// read returns the batch that data begins with, or what is wrong.
func (w *Walker) read(data []byte) (Entry, string) {
	b := batch.Batch(data)
	switch {
	case b.Plausible(len(b)):
		b = b[:b.Size()]
		if !b.ChecksumHolds() {
			return Entry{}, "the batch does not match its checksum"
		}
		return Entry{Batch: b, StoredBytes: len(b)}, ""
	case b.Plausible(math.MaxInt32):
		return Entry{}, "the batch runs past the end of the file"
	case legacy.IsMessageSet(data) && !w.log.folder.isMillrace:
		if converted, size, refusal := w.converter.StoredToBatch(data); refusal == nil {
			return Entry{Batch: converted, StoredBytes: size, FromOldFormat: true}, ""
		}
	}
	return Entry{}, "no batch starts here"
}

// place checks the fields that the checksum leaves out. After a wrong one, the next batch is taken at its word.
func (w *Walker) place(number int, e Entry) (problem string) {
	segments := w.log.Segments
	base, first, last := segments[number].Base, e.BaseOffset(), e.LastOffset()
	tooHigh := first > math.MaxInt64/2 || base >= 0 && last-base > math.MaxInt32
	inNextSegment := number+1 < len(segments) && last >= segments[number+1].Base && !w.log.Swapping
	switch {
	case first < max(base, 0), tooHigh, inNextSegment:
		return fmt.Sprintf("the batch's offset, %d, does not belong in this segment", first)
	case w.nextUnknown:
	case first < w.next, first > w.next && w.log.gapless:
		problem = fmt.Sprintf("the batch has offset %d, where %d is due", first, w.next)
	case e.LeaderEpoch() < w.epoch && w.log.folder.isMillrace:
		problem = fmt.Sprintf("the batch has leader epoch %d, after one of %d", e.LeaderEpoch(), w.epoch)
	}
	w.next, w.epoch, w.nextUnknown = last+1, e.LeaderEpoch(), false
	return problem
}

// search finds a later batch of the log in what begins with a bad one.
func (w *Walker) search(data []byte, effort *int) (position int, found bool) {
	for position = 1; position < len(data) && *effort > 0; position++ {
		// A batch has a length in its first 12 bytes.
		position += max(countZeros(data[position:])-12, 0)
		b := batch.Batch(data[position:])
		if b.Plausible(len(b)) && b.BaseOffset() >= w.next {
			if b[:b.Size()].ChecksumHolds() {
				return position, true
			}
			*effort -= b.Size()
			continue
		}
		size, whole := legacy.StoredSize(b)
		mayBeOldMessage := whole && !w.log.folder.isMillrace
		if mayBeOldMessage && b.BaseOffset()-w.next >= 0 && b.BaseOffset()-w.next <= math.MaxInt32 {
			if _, problem := w.read(b); problem == "" {
				return position, true
			}
			*effort -= size
		}
	}
	return 0, false
}

// mayBeTorn reports whether a write that was cut short could have left a bad batch: it leaves the file shorter than
// the batch, or zeros behind it. In a folder that does not say what was synced, the batch's header must be there too.
func (w *Walker) mayBeTorn(rest batch.Batch) bool {
	endsWithFile := len(rest) >= batch.HeaderBytes && rest.Size() == len(rest)
	return !endsWithFile && (rest.Plausible(math.MaxInt32) || !w.log.folder.isUnknown())
}

// mayEndAt reports whether a crash can explain a log that ends where the walk is.
func (w *Walker) mayEndAt(number int) bool {
	return !w.log.folder.stoppedCleanly && w.next >= w.log.synced && !slices.ContainsFunc(w.log.Segments[number+1:], func(later Segment) bool {
		empty := false
		return withFile(later.Path, func(content []byte) error { empty = allZeros(content); return nil }) != nil || !empty
	})
}

// dueEnd returns the offset that a segment must reach. Kafka's compaction may drop a sealed one's last batches.
func (w *Walker) dueEnd(number int) int64 {
	switch l := w.log; {
	case number == len(l.Segments)-1:
		return l.synced
	case l.folder.isMillrace && !l.Swapping:
		return l.Segments[number+1].Base
	}
	return 0
}
