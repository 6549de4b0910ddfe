package engine

import "millrace/internal/sys/invariants"

// The purgatory is no place of its own. A fetch waits among the watchers of its partitions, and an append in an appendQueue.

// watchers are the parts of fetches that wait for the same thing to happen to a partition. Waking them empties the list, so
// further changes cost nothing until they have been read again.
//
// A quiet part of a standing fetch is never read unless it is woken. So whatever changes the result of a read must wake the watchers.
type watchers struct{ first *FetchPart }

// watch is a part's place among the watchers. Only the partition's thread uses it, also between the requests of a standing fetch.
type watch struct {
	list           *watchers // or nil
	previous, next *FetchPart
	isWoken        bool  // it is in its task's list of that name
	quietAt        int64 // the part's offset, or notQuiet
	seen           seenOffsets
}

const notQuiet = -1

func (w *watchers) all(yield func(*FetchPart) bool) {
	for part := w.first; part != nil && yield(part); {
		part = part.watch.next
	}
}

// wake acts at once, so that a fetch which follows an acknowledgement finds the records, from whichever thread it comes.
func (w *watchers) wake() {
	for w.first != nil {
		w.first.wake()
	}
}

func (part *FetchPart) wake() {
	part.stopWatching()
	part.task.wake(part)
}

func (p *ownedPartition) wakeWatchers() {
	p.consumers.wake()
	p.followers.wake()
}

func (part *FetchPart) startWatching() {
	p, w := part.Partition.onThread(), &part.watch
	w.quietAt = notQuiet
	if part.isQuiet {
		w.quietAt = part.Offset
	}
	if invariants.Enabled {
		w.seen.note(part)
	}
	if w.list != nil {
		return
	}
	w.list = &p.consumers
	if part.task.request.Follower != nil {
		w.list = &p.followers
	}
	w.previous, w.next = nil, w.list.first
	if w.next != nil {
		w.next.watch.previous = part
	}
	w.list.first = part
	p.hurrySync()
}

func (part *FetchPart) stopWatching() {
	p, w := part.Partition.onThread(), &part.watch
	if w.list == nil {
		return
	}
	if w.list == &p.followers {
		p.asLeader().creditFollower(part)
	}
	if w.next != nil {
		w.next.watch.previous = w.previous
	}
	if w.previous != nil {
		w.previous.watch.next = w.next
	} else {
		w.list.first = w.next
	}
	w.list, w.previous, w.next = nil, nil, nil
}

// seenOffsets is what a quiet part last read. Only a build with invariants keeps it.
type seenOffsets struct{ watermark, stable int64 }

func (s *seenOffsets) note(part *FetchPart) {
	*s = seenOffsets{part.HighWatermark, part.LastStableOffset}
}

// checkWatchers finds a change that has failed to wake a quiet part. The partition must be available.
func (p *ownedPartition) checkWatchers() {
	startIsAnnounced := p.log.Start() == p.published.startOffset.Load()
	if !startIsAnnounced {
		return
	}
	watermark := p.replica.HighWatermark()
	now := seenOffsets{watermark, p.log.StableEnd(watermark)}
	for _, part := range [...]*FetchPart{p.consumers.first, p.followers.first} {
		isQuiet := part != nil && part.watch.quietAt != notQuiet && !part.watch.isWoken
		if isQuiet && part.watch.seen != now {
			invariants.Check(false, "%s has offsets %v, and a fetch that has seen %v sleeps on", p.spec.folderName(), now, part.watch.seen)
		}
	}
}
