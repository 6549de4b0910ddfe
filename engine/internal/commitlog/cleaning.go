package commitlog

import (
	"math"

	"millrace/internal/producers"
	"millrace/segment"
)

// The methods here are the handler's side of compaction. Package compact drives them.

const (
	// cleanedFile holds the offset below which the log is compacted. Without it, a gap in the offsets is damage.
	cleanedFile = "compacted-offset"
	// maxMergedFiles bounds the files that a swap keeps open.
	maxMergedFiles = 64
)

type cleaningState struct {
	gaps    bool
	cleaned int64
	waiting []cleanedChange // the first is being saved
}

func (l *Log) restoreCleaning() (err error) {
	l.cleaning.cleaned, l.cleaning.gaps, err = readOffset(l.options.Dir, cleanedFile)
	l.reshape()
	return err
}

// confineCleaning keeps the records that follow a truncation from counting as compacted.
func (l *Log) confineCleaning() error {
	limit := l.end
	if f := l.active(); f != nil {
		limit = f.base
	}
	if l.cleaning.cleaned <= limit {
		return nil
	}
	l.cleaning.cleaned = limit
	return writeOffset(l.options.Dir, cleanedFile, limit)
}

// allowGaps returns as ensureRoom does.
func (l *Log) allowGaps() error {
	if l.room.err != nil && l.clock.SteadyMs < l.room.retryAtMs {
		return l.room.err
	}
	if len(l.cleaning.waiting) == 0 {
		l.SetCleaned(0, func(error) {})
	}
	return ErrNotYet
}

// SetCleaned stores the offset below which the log is compacted. It must have succeeded once before
// the first Swap. done is called on the handler, at once or later.
func (l *Log) SetCleaned(offset int64, done func(error)) {
	c := &l.cleaning
	if c.waiting = append(c.waiting, cleanedChange{offset, done}); len(c.waiting) == 1 {
		l.saveCleaned()
	}
}

type cleanedChange struct {
	offset int64
	done   func(error)
}

// saveCleaned makes one change at a time, as all use the same temporary file.
func (l *Log) saveCleaned() {
	c := &l.cleaning
	offset := max(c.cleaned, c.waiting[0].offset)
	var err error
	l.offload(LaneRoom, func() {
		err = l.options.Reserve.DrawSparingly(func() error { return writeOffset(l.options.Dir, cleanedFile, offset) })
	}, func() {
		if err != nil {
			l.room.err, l.room.retryAtMs = err, l.clock.SteadyMs+roomRetryMs
		} else {
			c.cleaned, c.gaps = offset, true
			l.reshape()
			for _, f := range l.files {
				if f.segment != nil {
					f.segment.AllowGaps()
				}
			}
		}
		done := c.waiting[0].done
		if c.waiting = c.waiting[1:]; len(c.waiting) > 0 {
			l.saveCleaned()
		}
		done(err)
	})
}

// Extent is a sealed file.
type Extent struct{ Base, End, Bytes int64 }

// Backlog is what a compaction of the log would work on.
type Backlog struct {
	// Files begin with the log's first, and end before any record that has to stay as it is.
	Files []Extent
	// Cleaned is the offset below which every key is unique.
	Cleaned int64
	// Urgency is the share of the files' bytes that is not compacted; above 1 if max.compaction.lag.ms has run out.
	Urgency float64
}

// Backlog calls done on the handler, at once or later. It gives nil if no compaction is due.
func (l *Log) Backlog(done func(*Backlog)) {
	settings := &l.options.Config
	if !settings.Compacts || l.failure != nil || len(l.files) == 0 {
		done(nil)
		return
	}
	backlog := Backlog{Cleaned: max(l.cleaning.cleaned, l.start)}
	timed := settings.MinCompactionLagMs > 0 || settings.MaxCompactionLagMs != unlimited
	stable, overdue := l.StableEnd(l.disk.committed), false
	var dirtyBytes, allBytes int64
	for _, f := range l.filesFrom(l.start) {
		dirty := min(f.end, l.end) > backlog.Cleaned
		if dirty && timed && f.broken == nil && !f.knowsLargestTimestamp() {
			l.open(f, func(err error) {
				if err != nil {
					done(nil)
				} else {
					l.Backlog(done)
				}
			})
			return
		}
		if dirty && timed && l.clock.WallMs-f.oldestMs() > settings.MaxCompactionLagMs {
			if overdue = true; !f.sealed() {
				l.seal()
			}
		}
		young := dirty && settings.MinCompactionLagMs > 0 && l.clock.WallMs-f.newestMs() < settings.MinCompactionLagMs
		if young || !l.settled(f) || f.end > stable || f.broken != nil {
			break
		}
		backlog.Files, allBytes = append(backlog.Files, Extent{f.base, f.end, f.bytes()}), allBytes+f.bytes()
		if dirty {
			dirtyBytes += f.bytes()
		}
	}
	if backlog.Urgency = float64(dirtyBytes) / float64(max(allBytes, 1)); overdue {
		backlog.Urgency++
	}
	if dirtyBytes == 0 || backlog.Urgency < settings.MinCleanableDirtyRatio {
		done(nil)
		return
	}
	done(&backlog)
}

// oldestMs returns the time of a file's first batch, once it has been open.
func (f *logFile) oldestMs() int64 {
	if f.firstTimestamp >= 0 {
		return f.firstTimestamp
	}
	return f.startedMs
}

// Groups splits the files that begin below an offset into runs, each of which fits one segment.
func (b *Backlog) Groups(below int64, segmentBytes int) (groups [][]Extent) {
	var bytes int64
	for _, file := range b.Files {
		if file.Base >= below {
			break
		}
		last := len(groups) - 1
		if last < 0 || len(groups[last]) == maxMergedFiles || bytes+file.Bytes > int64(segmentBytes) || file.End-groups[last][0].Base > math.MaxInt32 {
			groups, bytes, last = append(groups, nil), 0, last+1
		}
		groups[last], bytes = append(groups[last], file), bytes+file.Bytes
	}
	return groups
}

// Input is a file that is being compacted. Any goroutine may read it, and then releases the view.
type Input struct {
	View segment.View
	// Aborted are the transactions that reach into the file.
	Aborted []producers.Aborted
}

// Input opens a file of a Backlog. done is called on the handler, at once or later.
func (l *Log) Input(file Extent, done func(*Input, error)) {
	files := l.filesFrom(file.Base)
	if len(files) == 0 || files[0].base != file.Base || files[0].end != file.End {
		done(nil, ErrOvertaken)
		return
	}
	f := files[0]
	again := func(err error) {
		if err != nil {
			done(nil, err)
		} else {
			l.Input(file, done)
		}
	}
	switch aborted, missing := l.findAborted(file.Base, file.End); {
	case missing != nil:
		l.readAborts(missing, again)
	case f.segment == nil:
		l.open(f, again)
	default:
		done(&Input{f.segment.View(), aborted}, nil)
	}
}
