package segment

import "millrace/index"

const (
	markIntervalMs = 1000
	// Batches this young and this near the end are taken to be cached, without asking the kernel.
	freshForMs = 3000
	freshBytes = 32 << 20
)

// warmth remembers what is known to be in the page cache, so that a tailing reader costs no
// system call.
type warmth struct {
	older, newer     mark
	indexWarmUntilMs int64
}

// mark is where the segment ended just before an append.
type mark struct {
	set               bool
	atMs, offset      int64
	position, entries int
}

func (w *warmth) beforeAppend(s *Segment, nowMs int64) {
	if !w.newer.set || nowMs-w.newer.atMs > markIntervalMs || s.size-w.newer.position > freshBytes/2 {
		w.older, w.newer = w.newer, mark{true, nowMs, s.next, s.size, s.offsets.Entries().Len()}
	}
}

// narrow reports whether an offset is fresh. If so, it confines the view to the fresh pages.
func (w *warmth) narrow(view *View, offset, nowMs int64) bool {
	m := &w.newer
	if offset < m.offset {
		m = &w.older
	}
	if !m.set || offset < m.offset || nowMs-m.atMs > freshForMs {
		return false
	}
	view.floor, view.floorOffset, view.offsets = m.position, m.offset, view.offsets.From(m.entries)
	return true
}

func (w *warmth) indexResident(entries index.Entries, nowMs int64) bool {
	if nowMs < w.indexWarmUntilMs {
		return true
	}
	if !entries.Resident() {
		return false
	}
	w.indexWarmUntilMs = nowMs + markIntervalMs
	return true
}
