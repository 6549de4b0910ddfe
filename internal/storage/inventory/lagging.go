package inventory

import (
	"errors"
	"slices"
	"sync"
	"time"
)

// A store into the mapping may wait for a disk that hangs. So a lagging inventory has no mapping. Slot.Store only notes the
// entry, and a goroutine writes it a moment later. After kill -9 such an entry may lack the last acknowledgements.

const (
	lagTime   = 50 * time.Millisecond
	pageBytes = 4096
)

// lagging is the state of an inventory that is written in the background.
type lagging struct {
	mu      sync.Mutex // never held across a wait for the disk
	changed []*Slot
	timer   *time.Timer
	failure error // of a write in the background, until a Store has returned it

	// Inventory.writing guards these.
	content    []byte // the file as it is to be
	dirtyPages []int
	closed     bool
}

// pending is a slot's entry on its way to the file.
type pending struct {
	mu      sync.Mutex
	entry   Entry
	changed bool // the slot is in the list of that name
}

// note does not wait for the disk.
func (s *Slot) note() (earlierFailure error) {
	p := &s.pending
	p.mu.Lock()
	wasChanged := p.changed
	p.entry, p.changed = s.entry, true
	p.mu.Unlock()
	if wasChanged {
		return nil
	}
	l := s.inventory.lagging
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.changed) == 0 {
		l.timer.Reset(lagTime)
	}
	l.changed = append(l.changed, s)
	earlierFailure, l.failure = l.failure, nil
	return earlierFailure
}

func (inv *Inventory) beginLagging(content []byte) {
	inv.lagging = &lagging{content: content}
	inv.lagging.timer = time.AfterFunc(lagTime, func() {
		inv.writing.Lock()
		defer inv.writing.Unlock()
		if err := inv.catchUp(); err != nil {
			inv.lagging.mu.Lock()
			defer inv.lagging.mu.Unlock()
			inv.lagging.failure = err
		}
	})
}

// catchUp writes the entries that have changed. The caller holds inv.writing.
func (inv *Inventory) catchUp() error {
	l := inv.lagging
	if l == nil || l.closed {
		return nil
	}
	l.mu.Lock()
	changed := l.changed
	l.changed = make([]*Slot, 0, len(changed))
	l.mu.Unlock()
	for _, s := range changed {
		s.pending.mu.Lock()
		encode(l.content[s.position:s.position+slotBytes], s.id, &s.pending.entry)
		s.pending.changed = false
		s.pending.mu.Unlock()
		l.dirtyPages = append(l.dirtyPages, s.position/pageBytes)
	}
	slices.Sort(l.dirtyPages)
	l.dirtyPages = slices.Compact(l.dirtyPages)
	for _, page := range l.dirtyPages {
		from := page * pageBytes
		if _, err := inv.file.WriteAt(l.content[from:min(from+pageBytes, len(l.content))], int64(from)); err != nil {
			return err
		}
	}
	l.dirtyPages = l.dirtyPages[:0]
	return nil
}

func (inv *Inventory) closeLagging() error {
	inv.writing.Lock()
	defer inv.writing.Unlock()
	err := inv.catchUp()
	inv.lagging.closed = true
	inv.lagging.timer.Stop()
	return errors.Join(err, inv.file.Close())
}
