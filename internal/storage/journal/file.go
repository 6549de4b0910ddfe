package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/sys/blocking"
	"millrace/internal/sys/durable"
	"millrace/internal/sys/mapped"
)

const pathCheckInterval = time.Second

// file is one of a journal's. It belongs to the writer.
type file struct {
	path    string
	existed bool      // when the journal was opened
	handle  *os.File  // nil until this run writes to it
	checked time.Time // by checkPath
	length  int       // its blocks have been written up to here, so that writing them again changes no metadata

	lap      lap
	position int // where its rounds end
	claims   []claim

	recovered []byte // the mapping that the sources' recovered entries lie in
}

// load gives the file's entries to their sources.
func (f *file) load(sources *Sources) (damage, err error) {
	if info, err := os.Stat(f.path); err == nil {
		f.existed, f.length = true, int(info.Size())&^(blockBytes-1)
	}
	sources.mu.Lock()
	defer sources.mu.Unlock()
	ends := make(map[*Source]int64)
	var found decoded
	f.recovered, found, err = readFile(f.path, func(owner Owner, e Entry) {
		source := sources.find(owner)
		source.recovered, ends[source] = append(source.recovered, e), max(ends[source], e.Next)
	})
	for source, next := range ends {
		f.claims = append(f.claims, claim{source, next})
	}
	f.lap, f.position = found.lap, found.end
	return found.damage, err
}

// noteEntry has the file kept for an entry that it may hold.
func (f *file) noteEntry(source *Source, next int64) {
	if source.lap == f.lap {
		f.claims[source.claim].next = next
		return
	}
	source.lap, source.claim = f.lap, len(f.claims)
	f.claims = append(f.claims, claim{source, next})
}

// needed reports whether a log still has a claim. The file must take no more entries.
func (f *file) needed() bool {
	for last := len(f.claims) - 1; last >= 0; last-- {
		if !f.claims[last].lapsed() {
			return true
		}
		f.claims[last], f.claims = claim{}, f.claims[:last]
	}
	return false
}

func makeFolder(dir string) error {
	if err := os.Mkdir(dir, 0o755); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// syncFolder puts its own name on disk too.
func syncFolder(dir string) error {
	return errors.Join(durable.Sync(dir), durable.Sync(filepath.Dir(dir)))
}

// create leaves a file that exists as it is.
func (f *file) create() error {
	handle, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	return handle.Close()
}

// open creates the file if it is missing. Its writes bypass the page cache where the filesystem allows that, and are on disk when they return.
func (f *file) open() error {
	if f.handle != nil {
		return nil
	}
	dir := filepath.Dir(f.path)
	if err := makeFolder(dir); err != nil {
		return err
	}
	handle, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|unix.O_DSYNC, 0o644)
	if err != nil {
		return err
	}
	if err := syncFolder(dir); err != nil {
		return errors.Join(err, handle.Close())
	}
	_, _ = unix.FcntlInt(handle.Fd(), unix.F_SETFL, unix.O_DIRECT) // Without it, a write only costs more.
	f.handle = handle
	return nil
}

// write takes whole blocks, in memory that is aligned to one.
func (f *file) write(blocks []byte, position int) error {
	if err := f.checkPath(); err != nil {
		return err
	}
	if err := blocking.WriteAt(int(f.handle.Fd()), blocks, int64(position)); err != nil {
		return &os.PathError{Op: "write", Path: f.path, Err: err}
	}
	f.length = max(f.length, position+len(blocks))
	return nil
}

// empty is for a file that is not needed. It borrows a block of aligned memory.
func (f *file) empty(block []byte, maxBytes int) error {
	if err := f.writeHeader(block, noLap); err != nil {
		return err
	}
	return f.shrink(maxBytes)
}

// begin is empty for a file that is to take rounds.
func (f *file) begin(block []byte, maxBytes int) error {
	if err := f.writeHeader(block, lap(rand.Uint64()|1)); err != nil {
		return err
	}
	f.position = blockBytes
	return f.shrink(maxBytes)
}

// shrink follows writeHeader, for a file that was written under a larger log.journal.bytes.
func (f *file) shrink(maxBytes int) error {
	if f.length <= maxBytes {
		return nil
	}
	f.length = maxBytes
	return f.handle.Truncate(int64(maxBytes))
}

func (f *file) writeHeader(block []byte, l lap) error {
	if err := errors.Join(f.dropRecovered(), f.open()); err != nil {
		return err
	}
	encodeFileHeader(block, l)
	if err := f.write(block, 0); err != nil {
		return err
	}
	f.lap, f.position = l, 0
	return nil
}

// checkPath notices a file that somebody has removed or replaced. Writes to it succeed, and no recovery finds them.
func (f *file) checkPath() error {
	if time.Since(f.checked) < pathCheckInterval {
		return nil
	}
	f.checked = time.Now()
	open, openErr := f.handle.Stat()
	named, namedErr := os.Stat(f.path)
	if openErr == nil && namedErr == nil && os.SameFile(open, named) {
		return nil
	}
	handle := f.handle
	f.handle, f.length = nil, 0
	return errors.Join(fmt.Errorf("%s has been removed or replaced", f.path), handle.Close())
}

func (f *file) dropRecovered() error {
	memory := f.recovered
	f.recovered = nil
	return mapped.Unmap(memory)
}

func (f *file) close() error {
	err := f.dropRecovered()
	if f.handle != nil {
		err = errors.Join(err, f.handle.Close())
	}
	return err
}
