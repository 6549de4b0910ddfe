package commitlog

import (
	"cmp"
	"errors"

	"millrace/segment"
)

// Slice serves a read of an offset from First up to Written, out of one segment.
// It also reports whether a later segment has more. After segment.ErrCold, call Warm.
func (l *Log) Slice(read segment.Read) (slice segment.Slice, moreLater bool, err error) {
	f := l.files.active()
	if read.Offset < f.base {
		f = l.files.from(read.Offset)[0]
	}
	if f.segment == nil {
		l.Folder.suspect(f.base, f.broken)
		return segment.Slice{}, false, cmp.Or(f.broken, segment.ErrCold)
	}
	f.cacheNode.usedMs, read.Epochs = l.clock.SteadyMs, &l.epochs
	slice, err = f.segment.Slice(read, l.clock.SteadyMs)
	if err != nil && !errors.Is(err, segment.ErrCold) {
		l.opener.readFailed(f, err)
	}
	return slice, f.end < read.Limit, err
}

// StableEnd returns the last stable offset.
func (l *Log) StableEnd(highWatermark int64) int64 {
	return max(l.producers.StableEnd(highWatermark), l.start)
}

// Warm opens the segment of a read, brings its pages in and checks its batches. done is called later, on the handler.
func (l *Log) Warm(read segment.Read, done func(error)) {
	f := l.files.from(read.Offset)[0]
	l.opener.open(f, func(err error) {
		if err != nil {
			done(err)
			return
		}
		opened, view := f.segment, f.segment.View()
		var checked segment.Checked
		read.Epochs = l.epochs.Clone()
		l.offload(LaneRead, func() {
			if err = view.Prefetch(read); err == nil {
				checked, err = view.Check(read)
			}
		}, func() {
			view.Release() // only now, so that the segment is still open for the read
			opened.Remember(checked, l.clock.SteadyMs)
			if err != nil {
				l.opener.readFailed(f, err)
			}
			done(err)
		})
	})
}

// ViewFrom finds the first segment, from the one that holds an offset, that has a timestamp at or after
// the given one. done is called on the handler, with a view to release or with nil.
func (l *Log) ViewFrom(offset, timestamp int64, done func(*segment.View, error)) {
	if offset >= l.end {
		done(nil, nil)
		return
	}
	if offset >= l.Written() {
		l.afterWrites(func(error) {
			if l.failure != nil {
				done(nil, l.failure)
			} else {
				l.ViewFrom(offset, timestamp, done)
			}
		})
		return
	}
	l.opener.findByTimestamp(offset, func(largest int64) bool { return largest >= timestamp }, func(f *logFile, err error) {
		if f == nil {
			done(nil, err)
			return
		}
		l.opener.open(f, func(err error) {
			if err != nil {
				done(nil, err)
				return
			}
			view := l.viewOf(f)
			done(&view, nil)
		})
	})
}

// viewOf returns a view of an open file, whose replays check the leader epochs.
func (l *Log) viewOf(f *logFile) segment.View {
	view := f.segment.View()
	view.Epochs = l.epochs.Clone()
	return view
}
