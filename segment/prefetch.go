package segment

import "millrace/internal/sys/prefetch"

// maxPrefetchedBytes begin a longer store, whose rest the CPU foresees by itself.
const maxPrefetchedBytes = 1 << 10

// PrefetchState hints at the fields that an append uses.
func (s *Segment) PrefetchState() { prefetch.Fields(&s.base, &s.warmth.older) }

// PrefetchIndexes follows PrefetchState.
func (s *Segment) PrefetchIndexes() {
	prefetch.Value(s.offsets)
	prefetch.Value(s.times)
}

// PrefetchEnds follows PrefetchIndexes, and hints at the places in the mappings that an append stores to.
func (s *Segment) PrefetchEnds(appendBytes int) {
	if s.options.Staged {
		return
	}
	room := s.memory[s.size:]
	prefetch.Bytes(room[:min(appendBytes, maxPrefetchedBytes, len(room))])
	if entriesAreDue := s.size-s.indexedAt > s.options.IndexIntervalBytes; entriesAreDue {
		s.offsets.PrefetchEnd()
		s.times.PrefetchEnd()
	}
}
