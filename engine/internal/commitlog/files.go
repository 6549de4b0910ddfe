package commitlog

import (
	"cmp"
	"sort"

	"millrace/segment"
)

// logFile is a segment, which is open only while it is in use.
type logFile struct {
	log  *Log
	base int64
	end  int64 // the next file's base; math.MaxInt64 for the last

	segment   *segment.Segment // nil while closed
	shelved   *segment.Segment // in its place, if the cache has closed it before it was settled
	waiters   []func(error)    // for the opening that is under way
	cacheNode cacheNode

	broken         error // damage that opening it came upon
	damageReported bool

	aborts aborts
	pinned bool // compaction is replacing it, so it stays open and in the log

	wasOpen                          bool // so the timestamps are valid while it is closed
	firstTimestamp, largestTimestamp int64
	size                             int     // while it is closed
	firstWriteMs                     int64   // when it was first written or, if that was before this start, last
	modifiedMs                       int64   // when it was last written
	jitter                           float64 // its share of segment.jitter.ms
	untrimmed                        bool    // sealed, but still with its reserved room
}

func (f *logFile) sealed() bool { return f.end != unsealed }

func (f *logFile) bytes() int64 {
	if f.segment != nil {
		return int64(f.segment.Size())
	}
	return int64(f.size)
}

// knowsLargestTimestamp brings both timestamps up to date, or reports that the file must be opened first.
func (f *logFile) knowsLargestTimestamp() bool {
	if f.segment != nil {
		f.firstTimestamp, f.largestTimestamp = f.segment.Timestamps()
	}
	return f.segment != nil || f.wasOpen
}

// openOrShelved returns the segment for a job that needs no mapping, or nil if the disk has all of it.
func (f *logFile) openOrShelved() *segment.Segment { return cmp.Or(f.segment, f.shelved) }

func (f *logFile) unsynced() bool { return min(f.end, f.log.end) > f.log.Syncer.synced }

func (f *logFile) hasStaged() bool {
	return f.segment != nil && (f.segment.Unwritten() > 0 || f.segment.HasStagedEntries())
}

// inUse reports whether an open file must stay so for now. One that is finished need not, or rolls could hold all slots and wait for more.
func (f *logFile) inUse() bool {
	room := &f.log.room
	takesRoom := !f.sealed() && room.working && !room.rolling
	return takesRoom || f.pinned || f.segment.Lent()
}

// take makes a segment that has been opened the file's.
func (f *logFile) take(opened *segment.Segment) {
	if f.shelved != nil && f.shelved != opened {
		f.shelved.Forget()
	}
	f.segment, f.shelved = opened, nil
}

// openNow is for a log without a handler. It is slow.
func (f *logFile) openNow() error {
	if f.segment != nil {
		return nil
	}
	opened, err := f.log.Folder.openClosed(f.shelved, nil, f.base, min(f.end, f.log.end), !f.sealed())
	if err == nil {
		f.take(opened)
	}
	return err
}

// putAway closes an open file that stays in the log.
func (f *logFile) putAway() {
	if f.log.Syncer.settled(f) {
		f.close()
		return
	}
	f.shelved = f.letGo()
	f.shelved.Shelve(f.unsynced())
}

// close is for a file that the disk has all of, or that is given up.
func (f *logFile) close() {
	if f.segment != nil {
		f.letGo().Drop()
	} else if f.shelved != nil {
		f.shelved.Forget()
		f.shelved = nil
	}
}

func (f *logFile) letGo() *segment.Segment {
	s := f.segment
	f.firstTimestamp, f.largestTimestamp = s.Timestamps()
	f.wasOpen, f.size, f.segment = true, s.Size(), nil
	return s
}

// fileList is a log's files, by base offset.
type fileList []*logFile

// active returns the file that takes the appends, or nil if there is none yet.
func (files fileList) active() *logFile {
	if len(files) == 0 {
		return nil
	}
	return files[len(files)-1]
}

// from returns the file that holds an offset, and those after it.
func (files fileList) from(offset int64) fileList {
	return files[sort.Search(len(files), func(i int) bool { return files[i].end > offset }):]
}

func (files fileList) holds(f *logFile) bool {
	found := files.from(f.base)
	return len(found) > 0 && found[0] == f
}
