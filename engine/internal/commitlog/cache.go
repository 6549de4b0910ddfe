package commitlog

import (
	"math/rand/v2"

	"millrace/internal/storage/slots"
	"millrace/internal/sys/invariants"
)

const (
	// evictionTries bounds the segments that are looked at to close one.
	evictionTries = 16
	// A segment that has gone unused for staleMs is closed before the others.
	staleMs = 10_000
)

// Cache is the open segments of one handler on one disk. It closes some when the disk's pool of slots asks for that.
// It belongs to the handler.
//
// Among those in recent use it chooses by chance. Clients go round their partitions, so the one that has gone
// longest unused is the next to be needed, and a cache that is a little too small would miss every time.
type Cache struct {
	holder *slots.Holder
	merged int // how many files a compaction may keep open
	open   []*logFile
}

type cacheNode struct {
	place  int // in Cache.open, counting from 1, or 0
	usedMs int64
	// draining holds up appends until what is staged has been written, so that the segment can close.
	draining bool
}

// NewCache returns an empty one. A compaction replaces up to merged files together.
func NewCache(holder *slots.Holder, merged int) *Cache { return &Cache{holder: holder, merged: merged} }

// CheckEmpty is for a handler that has stopped. It panics if a log was never detached, and so has kept segments open.
func (c *Cache) CheckEmpty() {
	invariants.Check(len(c.open) == 0, "a stopped handler still has %d open segments", len(c.open))
}

// Due reports whether Tend has anything to do.
func (c *Cache) Due() bool { return c.holder.Due() }

// Tend starts the openings that have got their slots, and closes segments for others. It belongs at the end
// of a turn, when those who waited for a segment have used it. It may leave something in the Stage.
func (c *Cache) Tend() { c.holder.Serve(c.evictOne) }

func (c *Cache) add(f *logFile) {
	c.open = append(c.open, f)
	f.cacheNode = cacheNode{place: len(c.open), usedMs: f.log.clock.SteadyMs}
	f.segment.Slot().Opened()
}

func (c *Cache) remove(f *logFile) {
	place := f.cacheNode.place
	if place == 0 {
		return
	}
	last := len(c.open) - 1
	c.open[place-1] = c.open[last]
	c.open[place-1].cacheNode.place = place
	c.open[last], c.open = nil, c.open[:last]
	f.cacheNode = cacheNode{}
}

// loss is what closing a segment costs.
type loss int

const (
	lossNone     loss = iota
	lossOpening       // it will soon be needed again
	lossSync          // it has unsynced records, and there is no mapping for a witness
	lossTooGreat      // it is in use
)

func (c *Cache) evictOne() bool {
	var chosen *logFile
	least, first := lossTooGreat, rand.IntN(max(len(c.open), 1))
	for i := 0; i < min(len(c.open), evictionTries) && least != lossNone; i++ {
		f := c.open[(first+i)%len(c.open)]
		if cost := c.lossOf(f); cost < least {
			chosen, least = f, cost
		}
	}
	if chosen != nil {
		c.evict(chosen)
	}
	return chosen != nil
}

func (c *Cache) lossOf(f *logFile) loss {
	switch {
	case f.cacheNode.draining || f.inUse():
		return lossTooGreat
	case f.unsynced() && !f.segment.HasWitness() && !c.holder.Pool().HasRoomForWitness():
		return lossSync
	case f.log.clock.SteadyMs-f.cacheNode.usedMs < staleMs:
		return lossOpening
	}
	return lossNone
}

func (c *Cache) evict(f *logFile) {
	l, slot := f.log, f.segment.Slot()
	slot.Closing()
	if f.sealed() || l.failure != nil {
		c.remove(f)
		f.putAway()
		return
	}
	f.cacheNode.draining = true
	l.afterWrites(func(err error) {
		f.cacheNode.draining = false
		leftTheLog := f.cacheNode.place == 0
		if err != nil || leftTheLog || f.inUse() || f.hasStaged() {
			slot.Opened()
			return
		}
		c.remove(f)
		f.putAway()
	})
}
