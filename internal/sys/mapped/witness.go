package mapped

import (
	"os"

	"golang.org/x/sys/unix"
)

// Witness keeps a file open in the kernel, without a descriptor: it maps one page, which nobody touches. The inode
// stays in memory, and with it any error of write-back that the descriptor would have reported.
type Witness struct {
	path string
	page []byte
}

// NewWitness takes a file that is open for writing, which may then be closed.
func NewWitness(file *os.File) (*Witness, error) {
	page, err := unix.Mmap(int(file.Fd()), 0, pageBytes, unix.PROT_NONE, unix.MAP_SHARED)
	if err != nil {
		return nil, wrap("mmap", file, err)
	}
	return &Witness{file.Name(), page}, nil
}

// Check returns, once, an error that write-back has met anywhere in the file. It syncs only the first page. It is slow.
func (w *Witness) Check() error {
	if err := unix.Msync(w.page, unix.MS_SYNC); err != nil {
		return &os.PathError{Op: "sync", Path: w.path, Err: err}
	}
	return nil
}

// Close lets go of the file.
func (w *Witness) Close() error { return Unmap(w.page) }
