// Package segment keeps one file of a log: record batches back to back, in Kafka's format, with
// their two sparse indexes. The file is preallocated and mapped while it is being written, and
// trimmed when it is sealed.
//
// One goroutine at a time owns a Segment, and none of the owner's methods waits for a disk read.
// The slow methods say so, and run elsewhere beside the owner.
//
// A Produce passes through append.go, and a Fetch through read.go. shelf.go closes a segment for a while.
package segment

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"sync/atomic"

	"millrace/index"
	"millrace/internal/kafka/batch"
	"millrace/internal/storage/logformat"
	"millrace/internal/storage/slots"
	"millrace/internal/sys/mapped"
)

// Options shape a segment.
type Options struct {
	// MaxBytes is how long the file may grow. Zero is for a segment that takes no appends.
	MaxBytes           int
	MaxIndexBytes      int
	IndexIntervalBytes int
	// Synced says that most appends are synced at once, which is dearer for stores than for writes.
	Synced bool
	// Staged forbids stores into the mappings, and allows Stage. A store that waits for a disk holds up the whole process.
	Staged bool
	// Gaps lets offsets be missing between batches, as they are after compaction.
	Gaps bool
	// IndexGaps gives the batches on both sides of each gap an entry in the index. No checksum covers their offsets, and no
	// neighbour would contradict them. Only the owner may then call Reserve.
	IndexGaps bool
	// Damaged, unless it is nil, is told when a read of the open segment meets damage. Any thread may call it.
	Damaged func(base int64)
	// Pool and Loans are those of the segment's disk and handler. Without the one, shelving an unsynced segment syncs it.
	// Without the other, any number may be lent.
	Pool  *slots.Pool
	Loans *slots.Loans
	// Ledger is that of the segment's log, or nil.
	Ledger *Ledger
}

// Segment is an open log file. It stays open until its last reference is released.
type Segment struct {
	base    int64
	options Options
	file    *os.File
	fd      int
	memory  []byte
	offsets *index.Index
	times   *index.Index
	// readsMayWait says that another thread may hold the file locked while it waits for the disk.
	readsMayWait bool
	// faultsMayWait says that a page cannot be made writable while the file is extended.
	faultsMayWait bool

	references    atomic.Int32
	slices, views atomic.Int32 // the references that are lent
	allocated     atomic.Int64
	gaps          atomic.Bool
	justSynced    atomic.Bool // the window's pages are no longer writable, and the owner has yet to hear of it

	size           int
	next           int64
	firstTimestamp int64
	latest         index.Entry // the largest timestamp, and the relative last offset of its batch
	latestIndexed  int64       // the timestamp of the time index's last entry
	indexedAt      int         // the position of the offset index's last entry
	lastAt         int         // the position of the last batch

	window  mapped.Window
	staging staging
	// extending is held while Reserve has the file locked in the kernel, where it may wait for the disk. The owner only tries it.
	extending sync.Mutex
	warmth    warmth

	checks checks
	shelf  shelf

	own, lent atomic.Int32 // the references by kind, in a build with invariants
}

func openFiles(dir string, base int64, options Options, flags int) (_ *Segment, err error) {
	s := &Segment{base: base, options: options}
	s.gaps.Store(options.Gaps)
	s.rewind()
	if s.file, err = mapped.OpenFile(logformat.Path(dir, base, logformat.LogSuffix), flags); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	s.fd = int(s.file.Fd())
	s.readsMayWait = options.Staged && options.MaxBytes > 0 && mapped.ReadsWaitForWrites(s.file)
	s.faultsMayWait = !options.Staged && options.MaxBytes > 0 && mapped.FaultsWaitForAllocate(s.file)
	info, err := s.file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > math.MaxInt32 {
		return nil, &DamageError{s.file.Name(), math.MaxInt32, "the file is longer than a segment can be"}
	}
	s.allocated.Store(info.Size())
	s.shelf.path, s.shelf.identity = s.file.Name(), identityOf(info)
	if s.memory, err = mapped.Map(s.file, max(options.MaxBytes, int(info.Size()))); err != nil {
		return nil, err
	}
	if s.offsets, err = index.Open(logformat.Path(dir, base, logformat.IndexSuffix), index.Offsets, options.MaxIndexBytes); err != nil {
		return nil, err
	}
	s.times, err = index.Open(logformat.Path(dir, base, logformat.TimeIndexSuffix), index.Times, options.MaxIndexBytes)
	return s, err
}

// rewind sets the state to that of an empty segment.
func (s *Segment) rewind() {
	s.size, s.next, s.indexedAt = 0, s.base, 0
	s.firstTimestamp, s.latestIndexed = batch.NoTimestamp, batch.NoTimestamp
	s.latest = index.Entry{Key: batch.NoTimestamp}
}

// Create makes an empty segment with room for reserveBytes, or leaves no file behind. It is slow.
// Making the names durable is left to the caller.
func Create(dir string, base int64, options Options, reserveBytes int) (*Segment, error) {
	if _, err := os.Lstat(logformat.Path(dir, base, logformat.LogSuffix)); err == nil {
		return nil, &os.PathError{Op: "create", Path: logformat.Path(dir, base, logformat.LogSuffix), Err: os.ErrExist}
	}
	s, err := openFiles(dir, base, options, os.O_CREATE)
	if err == nil {
		// A crash may have left indexes of this name.
		err = errors.Join(s.offsets.Keep(0), s.times.Keep(0), s.Reserve(reserveBytes))
		if err == nil {
			return s.handOut(), nil
		}
		err = errors.Join(err, s.close())
	}
	return nil, errors.Join(err, Remove(dir, base))
}

// Remove deletes a segment's files. It is slow.
func Remove(dir string, base int64) error {
	for _, suffix := range []string{logformat.IndexSuffix, logformat.TimeIndexSuffix, logformat.LogSuffix} {
		if err := os.Remove(logformat.Path(dir, base, suffix)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Size returns the length of the batches.
func (s *Segment) Size() int { return s.size }

// NextOffset returns the offset that follows the last batch.
func (s *Segment) NextOffset() int64 { return s.next }

// Timestamps returns the largest timestamp of the first batch and of all, each -1 if there is none.
func (s *Segment) Timestamps() (first, largest int64) { return s.firstTimestamp, s.latest.Key }

// Reserved returns the length up to which batches can be appended now.
func (s *Segment) Reserved() int { return int(s.allocated.Load()) }

// MaxBytes returns the length that the file may reach.
func (s *Segment) MaxBytes() int { return s.options.MaxBytes }

// AllowGaps sets Options.Gaps.
func (s *Segment) AllowGaps() { s.gaps.Store(true) }

// continues reports whether a batch may lie where an offset is due.
func (s *Segment) continues(b batch.Batch, due int64) bool {
	return b.BaseOffset() == due || b.BaseOffset() > due && s.gaps.Load()
}

// Widen raises MaxBytes of an empty segment, for a batch that is larger. It must not run beside Reserve.
func (s *Segment) Widen(maxBytes int) error {
	wider, err := mapped.Map(s.file, max(maxBytes, len(s.memory)))
	if err != nil {
		return err
	}
	narrow := s.memory
	s.memory, s.options.MaxBytes = wider, maxBytes
	return mapped.Unmap(narrow)
}

// Reserve allocates disk blocks up to a length, and index room to match. It is slow, and must not
// run beside another Reserve or Trim.
func (s *Segment) Reserve(length int) error {
	if err := s.checkLength(s.file); err != nil {
		return err
	}
	from, to := s.allocated.Load(), int64(min(length, s.options.MaxBytes))
	if err := s.reserveIndexes(int(to)); err != nil || to <= from {
		return err
	}
	s.extending.Lock()
	defer s.extending.Unlock()
	if err := mapped.Allocate(s.file, from, to); err != nil {
		return err
	}
	s.allocated.Store(to)
	return nil
}

// checkLength notices a file that somebody else has cut short. A write beyond the cut succeeds, and
// a later change of length would hide the hole for good.
func (s *Segment) checkLength(file *os.File) error {
	allocated := s.allocated.Load()
	info, err := file.Stat()
	if err == nil && info.Size() < allocated {
		return fmt.Errorf("%w: %s was cut from %d bytes to %d", mapped.ErrFault, file.Name(), allocated, info.Size())
	}
	return err
}

func (s *Segment) reserveIndexes(logBytes int) error {
	entries := logBytes/max(s.options.IndexIntervalBytes, batch.HeaderBytes) + 2
	if s.options.IndexGaps {
		entries = s.offsets.Len() + (logBytes-s.size)/batch.HeaderBytes + 3
	}
	return errors.Join(s.offsets.Reserve(entries), s.times.Reserve(entries))
}

// Finish completes the time index. No append may follow.
func (s *Segment) Finish(nowMs int64) (err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	if _, err := s.indexLatest(nowMs); err != nil {
		return err
	}
	// Open rebuilds an index whose last entry the log contradicts. The last batch alone could not have moved unnoticed then.
	if s.options.IndexGaps && s.offsets.Len() > 0 {
		if err := s.indexBatch(s.next-1-s.base, s.lastAt, nowMs); err != nil {
			return err
		}
	}
	return s.WriteEntries()
}

// Trim gives back the room that a finished segment did not use. It is slow.
func (s *Segment) Trim() error {
	return s.withFile(func(file *os.File, _ bool) error {
		s.shelf.mu.Lock() // or Reopen could take the new lengths for somebody else's cut
		defer s.shelf.mu.Unlock()
		if err := s.checkLength(file); err != nil {
			return err
		}
		s.allocated.Store(int64(s.size))
		return errors.Join(file.Truncate(int64(s.size)), s.offsets.Keep(s.offsets.Len()), s.times.Keep(s.times.Len()))
	})
}

// Sync puts on disk the batches that were appended before the call. It is slow, and must not run
// beside Trim or another Sync.
func (s *Segment) Sync() error {
	return s.withFile(func(file *os.File, isOwn bool) error {
		syncErr := mapped.SyncData(file)
		s.justSynced.Store(true)
		return errors.Join(syncErr, s.askWitness(isOwn), s.checkLength(file))
	})
}

// SyncIndexes does the same for the indexes. It is slow.
func (s *Segment) SyncIndexes() error {
	if err := s.offsets.Sync(); err != nil {
		return err
	}
	return s.times.Sync()
}

// CopyOut copies batches that were just appended. Any goroutine may call it. It may wait for the disk.
func (s *Segment) CopyOut(to []byte, position int) (err error) {
	if !s.borrowIfOpen() {
		return s.copyFromShelf(to, position)
	}
	defer s.unreference()
	if len(to) > maxStoredBytes { // Their pages may not be mapped, and a fault for each costs more than a read.
		_, err = s.file.ReadAt(to, int64(position))
		return err
	}
	defer mapped.Catch(mapped.Guard(), &err)
	copy(to, s.memory[position:position+len(to)])
	return nil
}

// Fd returns the log file's descriptor, for sendfile. Any holder of a reference may call it.
func (s *Segment) Fd() int { return s.fd }

// Mapping returns the log file's bytes if a pinned thread must read those rather than Fd, or else nil.
// Any holder of a reference may call it.
func (s *Segment) Mapping() []byte {
	if s.readsMayWait {
		return s.memory
	}
	return nil
}

func (s *Segment) close() error {
	if s.file == nil {
		return nil
	}
	err := errors.Join(mapped.Unmap(s.memory), s.file.Close())
	s.memory, s.file = nil, nil
	for _, x := range []*index.Index{s.offsets, s.times} {
		if x != nil {
			err = errors.Join(err, x.Close())
		}
	}
	return err
}
