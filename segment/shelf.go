package segment

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"millrace/internal/storage/slots"
	"millrace/internal/sys/mapped"
)

// A shelved segment has given back its descriptor and its mappings, and remembers all else. Reopen maps the files again, and
// neither reads nor writes them. Sync, Trim, SyncIndexes and CopyOut work on a shelved segment too, so none waits for a slot.
//
// Shelving needs no sync, but must not lose the news of a failed write-back. Linux keeps that in the inode, which it may
// forget once nobody has the file open, and it tells a new descriptor only of an error that nobody else has seen. So a
// segment with unsynced batches keeps a mapped.Witness, and each sync asks that too.

var (
	// ErrCannotOpen marks an error of a slow method that could not open a shelved segment's file. Nothing is lost by it.
	ErrCannotOpen = errors.New("cannot open a segment again")
	// ErrChanged says that somebody else has cut, replaced or removed a file of a shelved segment.
	ErrChanged = fmt.Errorf("%w: it has changed while it was closed", mapped.ErrFault)

	errDropped = errors.New("it has left its log")
)

// shelf is what differs between an open segment and a closed one. Any goroutine may use it.
type shelf struct {
	path     string
	identity fileIdentity

	shelved   atomic.Bool // the owner may come back
	unsynced  atomic.Bool // the owner's word, as of Shelve or MarkSynced
	dropped   atomic.Bool // the owner will not come back, and the path may name another file
	witnessed atomic.Bool
	slot      atomic.Pointer[slots.Slot] // nil while only a job has the segment

	// mu is held while the files are opened or closed. That may wait for the disk, so a handler never takes it.
	mu          sync.Mutex
	open        bool
	mappedBytes int
	witness     *mapped.Witness
	syncErr     error // of a sync that took the place of a witness
}

// Assign gives a segment that a job has opened the slot with which it can go to a handler. Its closing releases the slot.
func (s *Segment) Assign(slot *slots.Slot) { s.shelf.slot.Store(slot) }

// Slot returns that of an open segment.
func (s *Segment) Slot() *slots.Slot { return s.shelf.slot.Load() }

// Shelve is Drop for an owner that may come back. Nothing may be staged. Reopen or Forget must follow.
func (s *Segment) Shelve(unsynced bool) {
	s.shelf.unsynced.Store(unsynced)
	s.shelf.shelved.Store(true)
	s.Drop()
}

// HasWitness reports whether the segment could be shelved with unsynced batches, and take no further mapping for that.
func (s *Segment) HasWitness() bool { return s.shelf.witnessed.Load() }

// Unsynced reports whether a shelved segment has batches that no Sync has covered.
func (s *Segment) Unsynced() bool { return s.shelf.unsynced.Load() }

// MarkSynced says that a Sync has covered all the batches of a shelved segment.
func (s *Segment) MarkSynced() {
	if wasUnsynced := s.shelf.unsynced.Swap(false); wasUnsynced {
		go s.closeUnused()
	}
}

// Forget ends a shelved segment.
func (s *Segment) Forget() {
	s.shelf.dropped.Store(true)
	s.shelf.shelved.Store(false)
	s.MarkSynced()
}

// Reopen undoes Shelve. It is slow. The slot is nil for an owner that is no handler, and stays the caller's after an error.
func (s *Segment) Reopen(slot *slots.Slot) error {
	h := &s.shelf
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.open { // or else a job or a reader has kept it open
		if err := s.mapAgain(); err != nil {
			return errors.Join(err, s.close())
		}
	}
	if slot != nil {
		releaseSlot(h.slot.Swap(slot))
	}
	s.handOut()
	h.shelved.Store(false)
	return nil
}

func (s *Segment) mapAgain() (err error) {
	s.file, err = s.openAgain()
	if err != nil {
		return err
	}
	s.fd = int(s.file.Fd())
	s.window.Close()
	if err := s.checkLength(s.file); err != nil {
		return errors.Join(err, ErrChanged)
	}
	s.memory, err = mapped.Map(s.file, s.shelf.mappedBytes)
	if err != nil {
		return err
	}
	offsetsAreWhole, offsetsErr := s.offsets.Reopen()
	timesAreWhole, timesErr := s.times.Reopen()
	err = errors.Join(offsetsErr, timesErr)
	if err == nil && (!offsetsAreWhole || !timesAreWhole) {
		return fmt.Errorf("an index of %s: %w", s.shelf.path, ErrChanged)
	}
	return err
}

func (s *Segment) openAgain() (*os.File, error) {
	h := &s.shelf
	file, err := mapped.OpenFile(h.path, 0)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCannotOpen, err)
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case h.dropped.Load():
		err = fmt.Errorf("%w: %s: %w", ErrCannotOpen, h.path, errDropped)
	case identityOf(info) != h.identity:
		err = fmt.Errorf("%s: %w", h.path, ErrChanged)
	default:
		return file, nil
	}
	return nil, errors.Join(err, file.Close())
}

// withFile lends the log file to a slow method. It also says whether that is the segment's own descriptor.
func (s *Segment) withFile(use func(file *os.File, isOwn bool) error) error {
	h := &s.shelf
	h.mu.Lock()
	isOpen := h.open
	if isOpen {
		s.references.Add(1)
	}
	h.mu.Unlock()
	if isOpen {
		defer s.unreference()
		return use(s.file, true)
	}
	file, err := s.openAgain()
	if err != nil {
		return err
	}
	return errors.Join(use(file, false), file.Close())
}

func (s *Segment) copyFromShelf(to []byte, position int) error {
	file, err := s.openAgain()
	if err != nil {
		return err
	}
	_, err = file.ReadAt(to, int64(position))
	return errors.Join(err, file.Close())
}

// askWitness follows a sync, and returns what write-back has met under earlier descriptors. If the
// sync went through the segment's own, that one sees all later errors, and the witness can go.
func (s *Segment) askWitness(release bool) error {
	h := &s.shelf
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.witness != nil && h.syncErr == nil {
		h.syncErr = h.witness.Check()
	}
	if release {
		s.releaseWitness()
	}
	return h.syncErr
}

// closeUnused gives back whatever the segment no longer needs. It is slow, and may be called at any time.
func (s *Segment) closeUnused() {
	h := &s.shelf
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.references.Load() > 0 {
		return
	}
	if !h.shelved.Load() {
		h.dropped.Store(true)
	}
	needsWitness := h.unsynced.Load() && !h.dropped.Load()
	switch {
	case !needsWitness:
		s.releaseWitness()
	case h.open && h.witness == nil:
		s.keepWitness()
	}
	if h.open {
		h.open, h.mappedBytes = false, len(s.memory)
		_ = s.close() // Only a sync can tell of lost writes.
		releaseSlot(h.slot.Swap(nil))
	}
}

// keepWitness syncs the file if there is no mapping to spare. The caller holds mu.
func (s *Segment) keepWitness() {
	h, pool := &s.shelf, s.options.Pool
	if pool != nil && pool.TakeWitness() {
		witness, err := mapped.NewWitness(s.file)
		if err == nil {
			h.witness = witness
			h.witnessed.Store(true)
			return
		}
		pool.ReleaseWitness()
	}
	h.syncErr = errors.Join(h.syncErr, mapped.SyncData(s.file))
}

func (s *Segment) releaseWitness() {
	if h := &s.shelf; h.witness != nil {
		_ = h.witness.Close() // It has no writes of its own.
		h.witness = nil
		h.witnessed.Store(false)
		s.options.Pool.ReleaseWitness()
	}
}

func releaseSlot(slot *slots.Slot) {
	if slot != nil {
		slot.Release()
	}
}

// fileIdentity tells a file from another that has taken its name.
type fileIdentity struct{ device, inode uint64 }

func identityOf(info os.FileInfo) fileIdentity {
	stat := info.Sys().(*syscall.Stat_t)
	return fileIdentity{stat.Dev, stat.Ino}
}
