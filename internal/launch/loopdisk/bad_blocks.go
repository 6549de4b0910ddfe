package loopdisk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	blockBytes = 4096
	// spareBlocks is how many blocks of one disk can go bad.
	spareBlocks = 16
)

// BadBlocks makes single blocks of files fail each read with EIO, as bad sectors do. It moves them to the end of the disk,
// and shortens the device. End it with Close, before the disk.
type BadBlocks struct {
	disk  *Disk
	spare *os.File // owns the disk's last blocks
	// The next block to give away ends at these bytes of the spare file and of the device.
	spareEnd, deviceEnd int64
	victims             []*os.File // kept open, so that no other file gets their blocks
}

// NewBadBlocks is for an Ext4 disk that nothing uses yet, as it fills the disk for a moment.
func NewBadBlocks(d *Disk) (*BadBlocks, error) {
	info, err := d.image.Stat()
	if err != nil {
		return nil, err
	}
	reserve := filepath.Join("/sys/fs/ext4", filepath.Base(d.device.Name()), "reserved_clusters")
	if err := os.WriteFile(reserve, []byte("0"), 0); err != nil {
		return nil, err
	}
	b := &BadBlocks{disk: d, deviceEnd: info.Size()}
	if b.spare, err = os.Create(filepath.Join(d.Path, "spare-blocks")); err != nil {
		return nil, err
	}
	if err := b.takeLastBlocks(); err != nil {
		return nil, errors.Join(err, b.spare.Close())
	}
	return b, nil
}

func (b *BadBlocks) takeLastBlocks() error {
	const spareBytes = spareBlocks * blockBytes
	fd := int(b.spare.Fd())
	if err := unix.Fallocate(fd, 0, 0, b.deviceEnd); !errors.Is(err, unix.ENOSPC) {
		return errors.Join(errors.New("cannot fill the disk"), err)
	}
	extents, err := b.disk.extentsOf(b.spare.Name())
	if err != nil {
		return err
	}
	last := slices.IndexFunc(extents, func(e extent) bool { return int64(e.physical+e.length) == b.deviceEnd && e.length >= spareBytes })
	if last < 0 {
		return errors.New("the disk's last blocks are taken")
	}
	b.spareEnd = int64(extents[last].logical + extents[last].length)
	if err := b.spare.Truncate(b.spareEnd); err != nil {
		return err
	}
	if err := unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, b.spareEnd-spareBytes); err != nil {
		return err
	}
	return b.spare.Sync()
}

// Add makes the block at a position of a file go bad, and takes the file out of the page cache. No process may have it mapped.
func (b *BadBlocks) Add(path string, position int64) error {
	const moveExtentRequest = 0xc028660f
	if len(b.victims) == spareBlocks {
		return errors.New("no more blocks can go bad")
	}
	own, err := b.disk.openOwn(path)
	if err != nil {
		return err
	}
	defer own.Close() //nolint:errcheck // nothing was written
	file, err := os.OpenFile(pathOf(own), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	b.victims = append(b.victims, file)
	b.spareEnd, b.deviceEnd = b.spareEnd-blockBytes, b.deviceEnd-blockBytes
	move := &struct { // the kernel's struct move_extent
		_, donor                       uint32
		start, donorStart, length, got int64
	}{donor: uint32(b.spare.Fd()), start: position / blockBytes, donorStart: b.spareEnd / blockBytes, length: 1}
	if err := file.Sync(); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), moveExtentRequest, uintptr(unsafe.Pointer(move))); errno != 0 {
		return fmt.Errorf("move a block of %s: %w", path, errno)
	}
	if move.got != 1 {
		return fmt.Errorf("%s has no block at byte %d", path, position)
	}
	return errors.Join(file.Sync(), b.limitDevice(b.deviceEnd), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}

// Mend makes all blocks readable again, with their content, until the next Add.
func (b *BadBlocks) Mend() error { return b.limitDevice(0) }

// limitDevice takes 0 for no limit.
func (b *BadBlocks) limitDevice(bytes int64) error {
	fd := int(b.disk.device.Fd())
	status, err := unix.IoctlLoopGetStatus64(fd)
	if err != nil {
		return err
	}
	status.Sizelimit = uint64(bytes)
	return unix.IoctlLoopSetStatus64(fd, status)
}

// Close mends the disk.
func (b *BadBlocks) Close() error {
	err := errors.Join(b.Mend(), b.spare.Close())
	for _, file := range b.victims {
		err = errors.Join(err, file.Close())
	}
	return err
}
