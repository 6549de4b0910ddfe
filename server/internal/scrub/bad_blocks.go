package scrub

import (
	"errors"
	"maps"
	"sync"
	"time"

	"millrace/engine"
)

// badBlockPatience is how long read errors have to last before records count as unreadable. A cable or a controller
// may recover. A sector does not, and its readers must not wait for ever.
const badBlockPatience = time.Minute

var errBadBlocks = errors.New("the disk cannot read some blocks")

// badBlocks remembers for how long the reads of segments have been failing. It is safe for concurrent use.
type badBlocks struct {
	mu      sync.Mutex
	failing map[suspect]failures
}

type failures struct{ first, last time.Time }

// mayPass notes that a read of a segment has failed, and reports whether it is too early to give up.
func (b *badBlocks) mayPass(p *engine.Partition, base int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failing == nil {
		b.failing = make(map[suspect]failures)
	}
	now, key := time.Now(), suspect{partition: p, base: base}
	const forgottenAfter = time.Hour // as its segment has been deleted
	maps.DeleteFunc(b.failing, func(_ suspect, f failures) bool { return now.Sub(f.last) > forgottenAfter })
	f, known := b.failing[key]
	if !known {
		f.first = now
	}
	f.last = now
	b.failing[key] = f
	return now.Sub(f.first) < badBlockPatience
}

// forget is for a segment that has been read without an error.
func (b *badBlocks) forget(p *engine.Partition, base int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.failing, suspect{partition: p, base: base})
}
