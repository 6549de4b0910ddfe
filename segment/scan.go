package segment

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"

	"millrace/internal/kafka/batch"
	"millrace/internal/sys/mapped"
)

const scanBufferBytes = 256 << 10

// A start after a crash reads thousands of segments, and without these would spend a tenth of its time collecting their buffers.
var (
	readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, scanBufferBytes) }}
	buffers = sync.Pool{New: func() any { return new([folioBytes]byte) }}
)

func borrowBuffer() (buffer []byte, giveBack func()) {
	array := buffers.Get().(*[folioBytes]byte)
	return array[:], func() { buffers.Put(array) }
}

// DamageError says where a log file is not what was written.
type DamageError struct {
	Path     string
	Position int // negative if it is not known
	Problem  string
}

func (e *DamageError) Error() string {
	if e.Position < 0 {
		return fmt.Sprintf("%s is damaged: %s", e.Path, e.Problem)
	}
	return fmt.Sprintf("%s is damaged at byte %d: %s", e.Path, e.Position, e.Problem)
}

// IsDamage reports whether an error is a DamageError.
func IsDamage(err error) bool {
	_, damaged := errors.AsType[*DamageError](err)
	return damaged
}

func (s *Segment) damage(position int, problem string) error {
	if isOpen := s.references.Load() > 0; isOpen && s.options.Damaged != nil {
		s.options.Damaged(s.base)
	}
	return &DamageError{s.file.Name(), position, problem}
}

// IsReadFailure reports whether an error says that the disk cannot return a part of a file.
func IsReadFailure(err error) bool {
	failed, ok := errors.AsType[*os.PathError](err)
	return ok && failed.Op == "read" && errors.Is(failed, syscall.EIO) || errors.Is(err, mapped.ErrFault)
}

const unreadableProblem = "the disk cannot read a part of it or of its indexes"

// blameDisk turns a read that the disk has failed into damage, which a repair cures. A file that has been cut stays a fault.
func (s *Segment) blameDisk(err *error) {
	if *err != nil && IsReadFailure(*err) && s.checkLength(s.file) == nil {
		*err = s.damage(-1, unreadableProblem)
	}
}

// scanner reads and verifies batches by system calls, so that its waits for the disk are no faults.
type scanner struct {
	segment       *Segment
	reader        *bufio.Reader
	position, end int
	buffer        []byte
}

func (s *Segment) scan(from, to int) *scanner {
	section := io.NewSectionReader(s.file, int64(from), int64(to-from))
	reader := readers.Get().(*bufio.Reader)
	reader.Reset(section)
	return &scanner{segment: s, reader: reader, position: from, end: to}
}

// release ends the scanner's use.
func (r *scanner) release() {
	r.reader.Reset(nil)
	readers.Put(r.reader)
}

// next returns the next batch, valid until the call after it.
func (r *scanner) next() (batch.Batch, error) {
	if r.end-r.position < batch.HeaderBytes {
		return nil, r.segment.damage(r.position, "the file ends here")
	}
	header, err := r.reader.Peek(batch.HeaderBytes)
	if err != nil {
		return nil, err
	}
	if !batch.Batch(header).Plausible(r.end - r.position) {
		return nil, r.segment.damage(r.position, "no batch starts here")
	}
	size := batch.Batch(header).Size()
	r.buffer = slices.Grow(r.buffer[:0], size)[:size]
	if _, err := io.ReadFull(r.reader, r.buffer); err != nil {
		return nil, err
	}
	if !batch.Batch(r.buffer).ChecksumHolds() {
		return nil, r.segment.damage(r.position, "the batch does not match its checksum")
	}
	r.position += size
	return r.buffer, nil
}
