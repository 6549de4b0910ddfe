package journal

import (
	"math"
	"sync"
	"sync/atomic"

	"millrace/internal/state/metadata"
)

// Source is a log under one key, as the journals see it. Its entries are needed until the log has synced their records itself.
//
// Under one key a log only grows, so an entry stays true for ever. A log that is to lose records gives up its key first.
type Source struct {
	owner  Owner
	synced atomic.Int64
	remind func() // asks the log to sync

	recovered []Entry // guarded by Sources.mu

	// These belong to the writer of the journal that the log submits to.
	written   int64 // the end of its last entry
	lap       lap   // of the file that has that entry
	claim     int   // its place among that file's claims
	scheduled bool  // a reminder is waiting for its time
}

// Synced notes that the log's own files have the records below an offset on disk. One goroutine at a time may call it.
func (s *Source) Synced(offset int64) {
	if offset > s.synced.Load() {
		s.synced.Store(offset)
	}
}

func (s *Source) release() { s.synced.Store(math.MaxInt64) }

// claim is a log's need of a file.
type claim struct {
	source *Source
	next   int64
}

func (c claim) lapsed() bool { return c.source.synced.Load() >= c.next }

// Sources are those of all of a broker's journals, since a partition's folder may have been moved to another disk.
// The zero value is ready. Any goroutine but a handler's may use it.
type Sources struct {
	mu          sync.Mutex
	byPartition map[metadata.PartitionID][]*Source
}

// find returns an owner's source, which it makes if there is none. The caller holds mu.
func (s *Sources) find(owner Owner) *Source {
	for _, source := range s.byPartition[owner.PartitionID] {
		if source.owner.Key == owner.Key {
			return source
		}
	}
	if s.byPartition == nil {
		s.byPartition = make(map[metadata.PartitionID][]*Source)
	}
	source := &Source{owner: owner}
	s.byPartition[owner.PartitionID] = append(s.byPartition[owner.PartitionID], source)
	return source
}

// Recovered returns the entries that the journals held for a log when they were opened, in the order of their offsets.
// They are valid until the partition's next Adopt or Release.
func (s *Sources) Recovered(owner Owner) []Entry {
	s.mu.Lock()
	entries := s.find(owner).recovered
	s.mu.Unlock()
	sortEntries(entries)
	return entries
}

// Adopt returns the source of a log that is open, and releases the partition's entries under other keys.
// A journal's writer calls remind when it wants the log to sync.
func (s *Sources) Adopt(owner Owner, remind func()) *Source {
	s.mu.Lock()
	defer s.mu.Unlock()
	source := s.find(owner)
	for _, other := range s.byPartition[owner.PartitionID] {
		if other != source {
			other.release()
		}
	}
	s.byPartition[owner.PartitionID], source.recovered = []*Source{source}, nil
	if source.remind == nil { // or else a writer may be calling it
		source.remind = remind
	}
	return source
}

// Release gives up a partition's entries, once its folder has no key or is gone.
func (s *Sources) Release(id metadata.PartitionID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, source := range s.byPartition[id] {
		source.release()
	}
	delete(s.byPartition, id)
}

// Has reports whether a partition has a source.
func (s *Sources) Has(id metadata.PartitionID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.byPartition[id]) > 0
}

// Partitions returns those that have a source.
func (s *Sources) Partitions() (ids []metadata.PartitionID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.byPartition {
		ids = append(ids, id)
	}
	return ids
}
