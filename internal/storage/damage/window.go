package damage

import (
	"errors"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Source says which copy of a file is read.
type Source uint8

// The sources.
const (
	// Cache is what consumers get.
	Cache Source = iota
	// Disk goes past the page cache, where the filesystem allows that. A write to the file waits for such a read.
	Disk
	// Gentle is for a file that is being written. It reads the cache, and from Linux 6.14 on adds nothing to it.
	Gentle
)

const (
	blockBytes = 4096
	// windowBytes keeps a read short enough not to hold up a sync on the same disk.
	windowBytes = 128 << 10
	// dontCache is RWF_DONTCACHE.
	dontCache = 0x80
)

// window reads a file in whole blocks. A block that the disk cannot read comes as zeros.
type window struct {
	file  *os.File
	size  int // nothing is read from here on
	flags int
	pace  func(bytes int) error

	memory, content []byte
	start           int   // of the content
	badBlocks       []int // their positions
}

func openWindow(path string, source Source, pace func(int) error) (w *window, err error) {
	w = &window{pace: pace}
	if source == Disk {
		w.file, err = os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
	}
	if source != Disk || errors.Is(err, unix.EINVAL) {
		w.file, err = os.Open(path)
	}
	if source != Cache {
		w.flags = dontCache
	}
	if err != nil {
		return nil, err
	}
	info, err := w.file.Stat()
	if err != nil {
		return nil, errors.Join(err, w.file.Close())
	}
	w.size = int(info.Size())
	return w, nil
}

// at lends the bytes from a position on, until the next call. They are fewer than count only at the end.
func (w *window) at(position, count int) ([]byte, error) {
	end := min(position+count, w.size)
	if end <= position {
		return nil, nil
	}
	if position < w.start || end > w.start+len(w.content) {
		if err := w.move(position&^(blockBytes-1), end); err != nil {
			return nil, err
		}
	}
	return w.content[position-w.start : end-w.start], nil
}

// move keeps the blocks that it has already.
func (w *window) move(start, end int) error {
	var kept []byte
	if start >= w.start && start < w.start+len(w.content) {
		kept = w.content[start-w.start:]
	}
	length := wholeBlocks(min(max(end, start+len(kept)+windowBytes), w.size) - start)
	if length > len(w.memory) {
		w.memory = aligned(min(length+windowBytes, wholeBlocks(w.size)))
	}
	w.start, w.content = start, w.memory[:copy(w.memory, kept)]
	for len(w.content) < length {
		part := w.memory[len(w.content):min(len(w.content)+windowBytes, length)]
		if w.pace != nil {
			if err := w.pace(len(part)); err != nil {
				return err
			}
		}
		if err := w.fill(part, start+len(w.content)); err != nil {
			return err
		}
		w.content = w.memory[:len(w.content)+len(part)]
	}
	return nil
}

func (w *window) fill(part []byte, position int) error {
	err := w.read(part, position)
	switch {
	case !errors.Is(err, unix.EIO):
		return err
	case len(part) == blockBytes:
		if !w.readPastCache(part, position) {
			clear(part)
			w.badBlocks = append(w.badBlocks, position)
		}
		return nil
	}
	for at := 0; at < len(part); at += blockBytes {
		if err := w.fill(part[at:at+blockBytes], position+at); err != nil {
			return err
		}
	}
	return nil
}

// readPastCache tries a block once more. The cache reads several blocks as one, and fails them all for one that is bad.
func (w *window) readPastCache(block []byte, position int) (succeeded bool) {
	fd := w.file.Fd()
	flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0)
	if err != nil || flags&unix.O_DIRECT != 0 {
		return false
	}
	if _, err := unix.FcntlInt(fd, unix.F_SETFL, flags|unix.O_DIRECT); err != nil {
		return false
	}
	defer unix.FcntlInt(fd, unix.F_SETFL, flags) //nolint:errcheck // reads work either way
	return w.read(block, position) == nil
}

func (w *window) read(part []byte, position int) error {
	for len(part) > 0 && position < w.size {
		count, err := unix.Preadv2(int(w.file.Fd()), [][]byte{part}, int64(position), w.flags)
		switch {
		case errors.Is(err, unix.EOPNOTSUPP) && w.flags != 0:
			w.flags = 0
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return &os.PathError{Op: "read", Path: w.file.Name(), Err: err}
		case count == 0:
			return &os.PathError{Op: "read", Path: w.file.Name(), Err: io.ErrUnexpectedEOF}
		default:
			part, position = part[count:], position+count
		}
	}
	return nil
}

func wholeBlocks(bytes int) int { return (bytes + blockBytes - 1) &^ (blockBytes - 1) }

// aligned returns memory that begins at a block, as direct I/O needs it.
func aligned(length int) []byte {
	memory := make([]byte, length+blockBytes)
	skip := -int(uintptr(unsafe.Pointer(&memory[0]))) & (blockBytes - 1)
	return memory[skip : skip+length]
}

// ReadFile returns a whole file, or nothing if it does not exist. pace is as for Open.
func ReadFile(path string, source Source, pace func(bytes int) error) ([]byte, error) {
	content, _, err := readFile(path, source, pace)
	return content, err
}

func readFile(path string, source Source, pace func(bytes int) error) (content []byte, hasBadBlocks bool, err error) {
	w, err := openWindow(path, source, pace)
	if errors.Is(err, os.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	defer w.file.Close() //nolint:errcheck // it is only read
	content, err = w.at(0, w.size)
	return content, len(w.badBlocks) > 0, err
}
