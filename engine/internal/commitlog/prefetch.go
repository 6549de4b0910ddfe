package commitlog

import (
	"millrace/internal/kafka/batch"
	"millrace/internal/sys/prefetch"
)

// PrefetchStep is a link in the chain of pointers from a log to the place of its next batch.
type PrefetchStep int

// The steps, in their order.
const (
	prefetchLog PrefetchStep = iota
	prefetchLists
	prefetchFile
	prefetchSegment
	prefetchIndexes
	prefetchEnds
	PrefetchSteps
)

// Prefetch hints at one link for the append of a batch, which may be nil, and reads only the links before it. It changes nothing.
func (l *Log) Prefetch(step PrefetchStep, b batch.Batch) {
	if step == prefetchLog {
		prefetch.Fields(&l.clock, &l.options.Config.RetentionMs)
		prefetch.Fields(&l.Folder.reserve, &l.Folder.journal)
		return
	}
	if len(l.files) == 0 {
		return
	}
	active := &l.files[len(l.files)-1]
	switch {
	case step == prefetchLists:
		prefetch.Value(active)
		l.epochs.Prefetch()
	case step == prefetchFile:
		prefetch.Value(*active)
		if len(b) > 0 {
			l.producers.Prefetch(b)
		}
	case (*active).segment == nil:
	case step == prefetchSegment:
		(*active).segment.PrefetchState()
	case len(b) == 0:
	case step == prefetchIndexes:
		(*active).segment.PrefetchIndexes()
	case step == prefetchEnds:
		(*active).segment.PrefetchEnds(len(b))
	}
}
