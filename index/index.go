// Package index keeps the sparse, mapped indexes of a log segment, in Kafka's formats.
//
// An index file is a run of big-endian entries in which both fields strictly increase:
//
//	.index      int32 last offset of a batch, less the base    int32 position of that batch
//	.timeindex  int64 largest timestamp so far                 int32 last offset of its batch, less the base
//
// While a segment is being written, zeros follow the entries. There is no checksum: an index is a
// hint, which its user checks against the log.
package index

import (
	"errors"
	"os"
	"sync/atomic"

	"millrace/internal/sys/durable"
	"millrace/internal/sys/mapped"
	"millrace/internal/sys/prefetch"
)

// Kind says which of the two formats a file has. Its value is the size of an entry.
type Kind int

// The formats.
const (
	Offsets Kind = 8
	Times   Kind = 12
)

// Index is an open index file. It holds a mapping but no descriptor.
// One goroutine owns it; the methods that say so may run beside that one.
type Index struct {
	path        string
	kind        Kind
	memory      []byte // nil while it is closed
	mappedBytes int
	count       int    // of the entries in the file
	staged      []byte // the entries that follow those; see Stage
	fileBytes   atomic.Int64
	window      mapped.Window
}

// Open maps the file, creating it if need be, with room to grow to maxBytes.
// The index then holds the entries that come before the first one out of order.
func Open(path string, kind Kind, maxBytes int) (*Index, error) {
	x := &Index{path: path, kind: kind}
	err := x.withFile(func(file *os.File) error {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		x.fileBytes.Store(info.Size())
		x.mappedBytes = max(maxBytes, int(info.Size()), 2*int(kind))
		x.memory, err = mapped.Map(file, x.mappedBytes)
		return err
	})
	if err == nil {
		err = x.countOrdered()
	}
	if err != nil {
		return nil, errors.Join(err, x.Close())
	}
	return x, nil
}

func (x *Index) withFile(use func(*os.File) error) error {
	file, err := mapped.OpenFile(x.path, os.O_CREATE)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

func (x *Index) countOrdered() (err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	stored := Entries{x.memory[:x.fileBytes.Load()], x.kind}
	if err := mapped.Prefetch(stored.bytes); err != nil {
		return err
	}
	for previous := (Entry{-1, -1}); x.count < stored.Len(); x.count++ {
		entry := stored.At(x.count)
		rises := entry.Key > previous.Key && entry.Value > previous.Value
		if !rises || entry == (Entry{}) {
			break
		}
		previous = entry
	}
	return nil
}

// Entries returns the entries so far. They never change, so any goroutine may read them, until
// Keep or Close.
func (x *Index) Entries() Entries { return Entries{x.memory[:x.count*int(x.kind)], x.kind} }

// Exact reports whether the file holds the entries and nothing else.
func (x *Index) Exact() bool { return x.fileBytes.Load() == int64(x.count*int(x.kind)) }

// Room returns how many more entries the index could ever take.
func (x *Index) Room() int { return len(x.memory)/int(x.kind) - x.Len() }

// blockBytes is what a filesystem allocates at a time. Using all of a block spares a young index many changes of length.
const blockBytes = 4096

// Reserve makes the file long enough for at least count entries in all, or for as many as it may hold.
// It may run beside the owner, but not beside another Reserve or Keep.
func (x *Index) Reserve(count int) error {
	entryBytes, from := int(x.kind), x.fileBytes.Load()
	if int64(count*entryBytes) <= from {
		return nil
	}
	wholeBlocks := (count*entryBytes + blockBytes - 1) / blockBytes * blockBytes
	to := int64(min(wholeBlocks, len(x.memory)) / entryBytes * entryBytes)
	if to <= from {
		return nil
	}
	err := x.withFile(func(file *os.File) error { return mapped.Allocate(file, from, to) })
	if err == nil {
		x.fileBytes.Store(to)
	}
	return err
}

// PrefetchEnd hints at the place of the next entry.
func (x *Index) PrefetchEnd() {
	if next := x.count * int(x.kind); next < len(x.memory) {
		prefetch.Value(&x.memory[next])
	}
}

// Append adds an entry that is above the last in both fields. Without room reserved for it, the
// entry is left out, and Append reports false. A fault in the mapping panics.
func (x *Index) Append(entry Entry, nowMs int64) (bool, error) {
	reserved := x.memory[:x.fileBytes.Load()]
	from := x.count * int(x.kind)
	to := from + int(x.kind)
	if to > len(reserved) {
		return false, nil
	}
	if err := x.window.Prepare(reserved, from, to, nowMs); err != nil {
		return false, err
	}
	x.kind.encode(reserved[from:to], entry)
	x.count++
	return true, nil
}

// Keep cuts the file down to its first count entries. None may be staged. Keeping them all only gives
// back the reserved room, and may run beside an owner that appends no more.
func (x *Index) Keep(count int) error {
	if count < x.count {
		x.count = count
	}
	if x.Exact() {
		return nil
	}
	x.window = mapped.Window{}
	length := int64(x.count * int(x.kind))
	if err := os.Truncate(x.path, length); err != nil {
		return err
	}
	x.fileBytes.Store(length)
	return nil
}

// Sync puts the entries on disk. It may run beside the owner.
func (x *Index) Sync() error { return durable.Sync(x.path) }

// Close unmaps the file. Len, Keep and Sync still work, and may run beside it.
func (x *Index) Close() error {
	memory := x.memory
	x.memory = nil
	return mapped.Unmap(memory)
}

// Reopen undoes Close, without reading the file. It reports false if that is gone or has been cut.
func (x *Index) Reopen() (whole bool, err error) {
	file, err := mapped.OpenFile(x.path, 0)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	info, err := file.Stat()
	whole = err == nil && info.Size() >= x.fileBytes.Load()
	if whole {
		x.window = mapped.Window{}
		x.memory, err = mapped.Map(file, x.mappedBytes)
	}
	return whole, errors.Join(err, file.Close())
}
