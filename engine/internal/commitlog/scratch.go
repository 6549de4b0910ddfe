package commitlog

import (
	"errors"
	"io"
	"os"

	"millrace/internal/storage/logformat"
	"millrace/internal/storage/reserve"
)

// Scratch is a file on a log's disk for what does not fit in a compaction's memory. It has no name, so it is gone
// once it is closed or the process ends. One goroutine uses it, away from the handler. All its methods are slow.
type Scratch struct {
	file    *os.File
	reserve *reserve.Reserve
	written int64
}

// NewScratch returns an empty file. Close must follow.
func (f *Folder) NewScratch() (*Scratch, error) {
	// Not every filesystem has O_TMPFILE. If a crash leaves the name, the next start takes it for a draft and removes it.
	file, err := os.CreateTemp(f.dir, logformat.DraftPrefix)
	if err != nil {
		return nil, err
	}
	if err := removeFile(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Scratch{file: file, reserve: f.reserve}, nil
}

// Write returns reserve.ErrFull rather than leave producers less room than the file has taken.
func (s *Scratch) Write(b []byte, position int64) error {
	s.written += int64(len(b))
	// The write stays outside, since on a tight disk producers' allocations would wait for it.
	if err := s.reserve.Spare(s.written+int64(len(b)), func() error { return nil }); err != nil {
		return err
	}
	_, err := s.file.WriteAt(b, position)
	return err
}

// Read fills b with what was written at a position.
func (s *Scratch) Read(b []byte, position int64) error {
	_, err := s.file.ReadAt(b, position)
	if errors.Is(err, io.EOF) {
		return &os.PathError{Op: "read", Path: s.file.Name(), Err: io.ErrUnexpectedEOF}
	}
	return err
}

// Close frees the file's room.
func (s *Scratch) Close() error { return s.file.Close() }
