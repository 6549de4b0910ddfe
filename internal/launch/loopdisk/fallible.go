package loopdisk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// NewFallible is New for a disk that has FailWrites. Its image takes its whole size in memory, on a tmpfs of its own.
func NewFallible(folder string, filesystem Filesystem, size int64) (*Disk, error) {
	// The spare room leaves FailWrites something to fill in any case.
	store, err := mountDetached("tmpfs", "size", strconv.FormatInt(size+1<<20, 10))
	if err != nil {
		return nil, err
	}
	d := &Disk{Path: filepath.Join(folder, "disk"), filesystem: filesystem, store: store}
	if err = d.assemble(filepath.Join(pathOf(store), "image"), size); err == nil {
		err = unix.Fallocate(int(d.image.Fd()), 0, 0, size)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// FailWrites makes the disk refuse writes to the blocks that these files own and that hold only zeros so far, such as
// their preallocated ends. A program's write still succeeds, in the page cache, and its sync fails. The filesystem's own
// blocks stay sound, so it goes on working. Nothing may be writing to the files during the call.
//
// The blocks become holes in the image, and the tmpfs below is filled, so that it cannot give them room again.
func (d *Disk) FailWrites(paths ...string) error {
	if d.store == nil {
		return errors.New("only a disk from NewFallible can fail writes")
	}
	for _, path := range paths {
		extents, err := d.extentsOf(path)
		if err != nil {
			return err
		}
		for _, e := range extents {
			if err := d.punchZeros(int64(e.physical), int64(e.length)); err != nil {
				return err
			}
		}
	}
	var stats unix.Statfs_t
	if err := unix.Fstatfs(int(d.image.Fd()), &stats); err != nil {
		return err
	}
	filler, err := os.OpenFile(d.fillerPath(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(unix.Fallocate(int(filler.Fd()), 0, 0, int64(stats.Bfree)*stats.Frsize), filler.Close())
}

// Mend undoes FailWrites. What the disk has refused stays unwritten.
func (d *Disk) Mend() error { return os.Remove(d.fillerPath()) }

func (d *Disk) fillerPath() string { return filepath.Join(pathOf(d.store), "filler") }

// punchZeros takes the pages of zeros in a range out of the image, which leaves its content the same.
func (d *Disk) punchZeros(start, length int64) error {
	size := int64(os.Getpagesize())
	page, zeros := make([]byte, size), make([]byte, size)
	for position := (start + size - 1) / size * size; position+size <= start+length; position += size {
		if _, err := d.image.ReadAt(page, position); err != nil {
			return err
		}
		if !bytes.Equal(page, zeros) {
			continue
		}
		if err := unix.Fallocate(int(d.image.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, position, size); err != nil {
			return fmt.Errorf("make a hole in the image: %w", err)
		}
	}
	return nil
}

// extent is the kernel's struct fiemap_extent.
type extent struct {
	logical, physical, length uint64
	_                         [4]uint64
}

// extentsOf returns where a file lies on the disk. It syncs the file first, so that every page has its place.
func (d *Disk) extentsOf(path string) ([]extent, error) {
	const fiemapRequest, syncFirst, most = 0xc020660b, 1, 1024
	file, err := d.openOwn(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // nothing was written
	fiemap := &struct {
		_, length              uint64
		flags, mapped, room, _ uint32
		extents                [most]extent
	}{length: ^uint64(0), flags: syncFirst, room: most}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), fiemapRequest, uintptr(unsafe.Pointer(fiemap))); errno != 0 {
		return nil, fmt.Errorf("find the blocks of %s: %w", path, errno)
	}
	if fiemap.mapped == most {
		return nil, fmt.Errorf("%s has too many extents", path)
	}
	return fiemap.extents[:fiemap.mapped], nil
}
