package commitlog

import (
	"math"
	"slices"
)

const (
	// earlyDirtyRatio is the share of a log that must be new for old timestamps alone to bring on a compaction.
	// Records that are overdue when they arrive then cost at most ten times their size.
	earlyDirtyRatio = 0.1
	// A log is quiet once it has taken no record for delete.retention.ms divided by quietDivisor.
	quietDivisor = 10
)

// Extent is a sealed file.
type Extent struct {
	Base, End, Bytes int64
	// Undated says that its first batch has no timestamp, by which retention knows that others may have none.
	// What replaces the file must begin likewise.
	Undated bool
}

// Backlog is what a compaction of the log would work on.
type Backlog struct {
	// Files begin with the log's first, and end before any record that has to stay as it is.
	Files []Extent
	// Cleaned is the offset below which every key is unique.
	Cleaned int64
	// MayPurge lets the tombstones and markers below Cleaned go, if their time has come.
	MayPurge bool
	// Urgency is the share of the files' bytes that is not compacted; above 1 if max.compaction.lag.ms has run out.
	Urgency float64
	// MaxMerged bounds the files that a swap keeps open.
	MaxMerged int

	repairs int // the Cleaner's, when it made the backlog
}

// Outdated reports whether the work on a backlog must stop: the topic is no longer to be compacted, or a
// repair may have brought records which that work has not seen.
func (c *Cleaner) Outdated(b *Backlog) bool {
	wasRepaired := c.repairs != b.repairs
	return wasRepaired || !c.log.options.Config.Compacts
}

// DropDeleted takes the files that now lie below the log's start out of a backlog. It returns ErrOvertaken if that is all.
func (c *Cleaner) DropDeleted(b *Backlog) error {
	if b.end() <= c.log.start {
		return ErrOvertaken
	}
	b.Files = slices.DeleteFunc(b.Files, func(file Extent) bool { return file.End <= c.log.start })
	return nil
}

// Cleaned returns the offset below which every key is unique.
func (c *Cleaner) Cleaned() int64 { return max(c.cleaned, c.log.start) }

// Backlog calls done on the handler, at once or later. It gives nil if no compaction is due.
// It seals the last file if that holds records which are due, so that a later call finds them.
func (c *Cleaner) Backlog(mayPurge bool, done func(*Backlog)) {
	l := c.log
	settings := &l.options.Config
	if !settings.Compacts || l.failure != nil || len(l.files) == 0 {
		done(nil)
		return
	}
	var backlog *Backlog
	var unknown *logFile
	if settings.MinCompactionLagMs > 0 || settings.MaxCompactionLagMs != unlimited {
		unknown = firstWithUnknownTimestamps(c.dirtyFiles())
	}
	if unknown == nil {
		backlog = c.dueBacklog(mayPurge)
	}
	if backlog != nil && settings.Deletes && settings.RetentionMs != unlimited {
		unknown = c.markUndated(backlog)
	}
	if unknown == nil {
		done(backlog)
		return
	}
	l.opener.open(unknown, func(err error) {
		if err != nil {
			done(nil)
		} else {
			c.Backlog(mayPurge, done)
		}
	})
}

func firstWithUnknownTimestamps(files []*logFile) *logFile {
	for _, f := range files {
		if f.broken == nil && !f.knowsLargestTimestamp() {
			return f
		}
	}
	return nil
}

// markUndated returns a file that has to be opened first, or nil.
func (c *Cleaner) markUndated(backlog *Backlog) *logFile {
	files := c.log.files.from(c.log.start)[:len(backlog.Files)]
	if unknown := firstWithUnknownTimestamps(files); unknown != nil {
		return unknown
	}
	for i, f := range files {
		backlog.Files[i].Undated = f.firstTimestamp < 0
	}
	return nil
}

func (c *Cleaner) dueBacklog(mayPurge bool) *Backlog {
	l := c.log
	backlog := &Backlog{Files: c.cleanableFiles(), Cleaned: c.Cleaned(), MayPurge: mayPurge, MaxMerged: l.opener.cache.merged, repairs: c.repairs}
	overdue := c.overdue()
	tombstone, hasTombstone := c.dirtyTombstone()
	last := l.files.active()
	lastIsDue := overdue && c.pastMaxLag(last) || hasTombstone && tombstone >= last.base
	dirtyRatio, end := backlog.dirtyRatio(), backlog.end()
	lastIsNext := max(end, l.start) >= last.base && last.base < l.StableEnd(l.committed)
	if lastIsDue && lastIsNext {
		l.room.seal()
	}
	backlog.Urgency = dirtyRatio
	if overdue {
		backlog.Urgency++
	}
	reachesTombstone := hasTombstone && tombstone < end
	dirtyEnough := backlog.Urgency >= l.options.Config.MinCleanableDirtyRatio
	switch {
	case dirtyRatio > 0 && (dirtyEnough || reachesTombstone):
		return backlog
	case mayPurge && c.horizonPassed() && end >= backlog.Cleaned:
		return backlog.withoutDirtyFiles()
	}
	return nil
}

// dirtyFiles returns the files that hold records which are not compacted.
func (c *Cleaner) dirtyFiles() []*logFile {
	files := c.log.files.from(c.Cleaned())
	if len(files) > 0 && max(c.log.files.active().base, c.Cleaned()) >= c.log.end {
		return files[:len(files)-1]
	}
	return files
}

func (c *Cleaner) cleanableFiles() (files []Extent) {
	l := c.log
	stable, cleaned, minLagMs := l.StableEnd(l.committed), c.Cleaned(), l.options.Config.MinCompactionLagMs
	for _, f := range l.files.from(l.start) {
		young := f.end > cleaned && minLagMs > 0 && l.clock.WallMs-min(f.newestMs(), f.modifiedMs) < minLagMs
		mayChange := !l.Syncer.settled(f) || f.end > stable
		if young || mayChange || f.broken != nil {
			break
		}
		files = append(files, Extent{Base: f.base, End: f.end, Bytes: f.bytes()})
	}
	return files
}

func (c *Cleaner) pastMaxLag(f *logFile) bool {
	return f.bytes() > 0 && c.log.clock.WallMs-f.oldestMs() > c.log.options.Config.MaxCompactionLagMs
}

// overdue applies max.compaction.lag.ms. A record that arrives with an old timestamp may wait for that long too.
func (c *Cleaner) overdue() bool {
	maxLagMs := c.log.options.Config.MaxCompactionLagMs
	if maxLagMs == unlimited {
		return false
	}
	var dirtyBytes int64
	hasOldRecord := false
	for _, f := range c.dirtyFiles() {
		dirtyBytes += f.bytes()
		hasOldRecord = hasOldRecord || c.pastMaxLag(f)
	}
	waited := c.log.clock.WallMs-c.notes.DirtySinceMs > maxLagMs
	return hasOldRecord && (waited || float64(dirtyBytes) >= earlyDirtyRatio*float64(c.log.Size()))
}

// dirtyTombstone returns the offset of a batch with a tombstone that compaction has yet to reach, if one is known.
func (c *Cleaner) dirtyTombstone() (offset int64, known bool) {
	notes := &c.notes
	return notes.Searched, notes.TombstoneFound && notes.Searched >= c.Cleaned()
}

// horizonPassed also reports a horizon that is further off than delete.retention.ms now allows.
func (c *Cleaner) horizonPassed() bool {
	horizonMs := c.notes.HorizonMs
	waitMs := horizonMs - c.log.clock.WallMs
	return horizonMs != 0 && (waitMs <= 0 || waitMs > c.log.options.Config.DeleteRetentionMs)
}

// Unsearched returns the offsets that are due to be searched for tombstones, so that Produce need not look for them.
// They are due when the log is quiet, or when they have waited for delete.retention.ms.
func (c *Cleaner) Unsearched() (from, to int64, due bool) {
	l := c.log
	settings := &l.options.Config
	from, to = max(c.notes.Searched, c.Cleaned()), l.StableEnd(min(l.committed, l.end))
	_, found := c.dirtyTombstone()
	if found || from >= to || !settings.Compacts || l.failure != nil {
		return 0, 0, false
	}
	if c.unsearchedSinceMs == 0 {
		c.unsearchedSinceMs = l.clock.WallMs
	}
	lastWriteMs := l.files.from(l.end - 1)[0].modifiedMs
	quiet := l.clock.WallMs-lastWriteMs >= settings.DeleteRetentionMs/quietDivisor
	return from, to, quiet || l.clock.WallMs-c.unsearchedSinceMs >= settings.DeleteRetentionMs
}

// end returns the offset that follows the files, or -1 without any.
func (b *Backlog) end() int64 {
	if len(b.Files) == 0 {
		return -1
	}
	return b.Files[len(b.Files)-1].End
}

func (b *Backlog) dirtyRatio() float64 {
	var dirtyBytes, allBytes int64
	for _, file := range b.Files {
		allBytes += file.Bytes
		if file.End > b.Cleaned {
			dirtyBytes += file.Bytes
		}
	}
	return float64(dirtyBytes) / float64(max(allBytes, 1))
}

// withoutDirtyFiles is for a round that only purges. Were it to reach new tombstones, each such round would bring on another.
func (b *Backlog) withoutDirtyFiles() *Backlog {
	for len(b.Files) > 1 && b.Files[len(b.Files)-1].Base >= b.Cleaned {
		b.Files = b.Files[:len(b.Files)-1]
	}
	return b
}

// Groups splits the files that begin below an offset into runs, each of which fits one segment.
func (b *Backlog) Groups(below int64, segmentBytes int) (groups [][]Extent) {
	var bytes int64
	for _, file := range b.Files {
		if file.Base >= below {
			break
		}
		last := len(groups) - 1
		overflows := bytes+file.Bytes > int64(segmentBytes)
		if last < 0 || overflows || !b.mayJoin(groups[last], file) {
			groups, bytes, last = append(groups, nil), 0, last+1
		}
		groups[last], bytes = append(groups[last], file), bytes+file.Bytes
	}
	return groups
}

func (b *Backlog) mayJoin(group []Extent, file Extent) bool {
	hidesUndated := file.Undated && !group[0].Undated
	return len(group) < b.MaxMerged && file.End-group[0].Base <= math.MaxInt32 && !hidesUndated
}
