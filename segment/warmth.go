package segment

const (
	markIntervalMs = 1000
	// Batches this young and this near the end are taken to be cached, without asking the kernel.
	freshForMs = 3000
	freshBytes = 32 << 20
)

// warmth remembers what is known to be in the page cache, so that a tailing reader costs no
// system call.
type warmth struct {
	appendedAtMs    int64
	readSinceAppend bool
	newer, older    mark
	// unread is where the segment ended at its last read, and so where a tailing reader goes on without a search.
	unread           mark
	indexWarmUntilMs int64
}

// mark is where the segment ended just before an append.
type mark struct {
	set               bool
	atMs, offset      int64
	position, entries int
}
