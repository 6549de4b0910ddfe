package index

import (
	"errors"
	"os"
)

// A store into the mapping may wait for the disk. So entries can also be staged in memory, and written by a system call.
// Readers see them from then on.

// Stage is Append without a store.
func (x *Index) Stage(entry Entry) bool {
	if int64((x.Len()+1)*int(x.kind)) > x.fileBytes.Load() {
		return false
	}
	var encoded [Times]byte
	x.kind.encode(encoded[:], entry)
	x.staged = append(x.staged, encoded[:x.kind]...)
	return true
}

// Len counts the staged entries too.
func (x *Index) Len() int {
	if len(x.staged) == 0 {
		return x.count
	}
	return x.count + len(x.staged)/int(x.kind)
}

// Staged is entries on their way to the file. The zero value has none.
type Staged struct {
	index    *Index
	position int64
	bytes    []byte
}

// Staged returns the entries that are not written yet. The owner may stage more, but must not call it again until the Write has ended.
func (x *Index) Staged() Staged { return Staged{x, int64(x.count * int(x.kind)), x.staged} }

// Write is slow, and may run beside the owner. After an error the entries stay staged.
func (s Staged) Write() error {
	if len(s.bytes) == 0 {
		return nil
	}
	file, err := os.OpenFile(s.index.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(s.bytes, s.position)
	return errors.Join(err, file.Close())
}

// Show is the owner's, and follows a Write that has succeeded.
func (s Staged) Show() {
	if x := s.index; len(s.bytes) > 0 {
		x.count += len(s.bytes) / int(x.kind)
		x.staged = append(x.staged[:0], x.staged[len(s.bytes):]...)
	}
}
