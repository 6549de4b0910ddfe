// Package loopdisk makes real filesystems whose power can be cut, and whose writes can be made to fail or to hang. It takes root.
//
// A disk is an image file behind a loop device. Its filesystem is attached to no mount point: only a descriptor of this
// process holds it, and other processes reach it through /proc. So no mount and no loop device outlives the process,
// however that ends.
package loopdisk

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Filesystem is a type of filesystem, by the kernel's name for it.
type Filesystem string

// The types that have a way to lose power.
const (
	Ext4 Filesystem = "ext4"
	XFS  Filesystem = "xfs"
)

// Filesystems lists them.
var Filesystems = []Filesystem{Ext4, XFS}

// LeastBytes is the smallest disk that every type accepts.
const LeastBytes = 320 << 20

// ErrUnavailable says that this machine or this user cannot have such a disk.
var ErrUnavailable = errors.New("no loop disk can be had here")

// formatOptions leave no work for the background, and keep the image's blocks as they are.
var formatOptions = map[Filesystem][]string{
	Ext4: {"-q", "-b", "4096", "-m", "0", "-E", "nodiscard,lazy_itable_init=0,lazy_journal_init=1"},
	XFS:  {"-q", "-K"},
}

// Disk is one filesystem on a loop device. Its methods are for one goroutine at a time. End it with Close.
type Disk struct {
	Path string // the top folder, the same after each PowerOn

	filesystem Filesystem
	image      *os.File
	device     *os.File // the kernel frees the loop device when this and the mount are closed
	mount      *os.File // nil while the filesystem is not mounted
	store      *os.File // the tmpfs that holds the image of a disk from NewFallible
	below      *Disk    // holds the image of a disk from NewOnDisk
	frozen     *freeze  // or nil
}

// New makes a disk and mounts it. Its sparse image and its Path lie in the given folder, which must be empty.
func New(folder string, filesystem Filesystem, bytes int64) (*Disk, error) {
	d := &Disk{Path: filepath.Join(folder, "disk"), filesystem: filesystem}
	if err := d.assemble(filepath.Join(folder, "image"), bytes); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Disk) assemble(imagePath string, bytes int64) error {
	mkfs, err := exec.LookPath("mkfs." + string(d.filesystem))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if d.image, err = os.OpenFile(imagePath, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return err
	}
	if err := d.image.Truncate(bytes); err != nil {
		return err
	}
	if d.device, err = attach(d.image); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	format := exec.Command(mkfs, append(formatOptions[d.filesystem], d.device.Name())...)
	if output, err := format.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", mkfs, err, output)
	}
	return d.mountFilesystem()
}

// attach puts the image behind a loop device that nobody uses.
func attach(image *os.File) (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close() //nolint:errcheck // nothing was written
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	for range 100 {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, fmt.Errorf("find a free loop device: %w", err)
		}
		device, err := os.OpenFile("/dev/loop"+strconv.Itoa(number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return device, nil
		}
		_ = device.Close()
		if takenMeanwhile := errors.Is(err, unix.EBUSY); !takenMeanwhile {
			return nil, fmt.Errorf("set up %s: %w", device.Name(), err)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil, errors.New("others keep taking the free loop device")
}

func (d *Disk) mountFilesystem() (err error) {
	if d.mount, err = mountDetached(string(d.filesystem), "source", d.device.Name()); err != nil {
		return err
	}
	return os.Symlink(pathOf(d.mount), d.Path)
}

// mountDetached mounts a filesystem, with one option, until the returned file and all the files in it are closed.
func mountDetached(filesystem, option, value string) (*os.File, error) {
	setup, err := unix.Fsopen(filesystem, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("%w: mount %s: %w", ErrUnavailable, filesystem, err)
	}
	defer unix.Close(setup) //nolint:errcheck // nothing was written
	if err := unix.FsconfigSetString(setup, option, value); err != nil {
		return nil, fmt.Errorf("mount %s with %s=%s: %w", filesystem, option, value, err)
	}
	if err := unix.FsconfigCreate(setup); err != nil {
		return nil, fmt.Errorf("mount %s with %s=%s: %w", filesystem, option, value, err)
	}
	mount, err := unix.Fsmount(setup, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", filesystem, err)
	}
	return os.NewFile(uintptr(mount), filesystem), nil
}

// pathOf returns a path by which other processes of this user reach an open file.
func pathOf(file *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()) }

// unmount returns once the kernel has let go of the filesystem, and so of its pages.
func (d *Disk) unmount() error {
	if d.mount == nil {
		return nil
	}
	// The link goes first, as the descriptor's number will soon stand for another file.
	err := errors.Join(os.Remove(d.Path), d.mount.Close())
	d.mount = nil
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		exclusive, err := os.OpenFile(d.device.Name(), os.O_RDONLY|os.O_EXCL, 0)
		if err == nil {
			return exclusive.Close()
		}
		if stillMounted := errors.Is(err, unix.EBUSY); !stillMounted {
			return err
		}
	}
	return fmt.Errorf("some process still uses the filesystem on %s", d.device.Name())
}

// Close unmounts the disk and frees its loop device. The processes that used it must have ended.
func (d *Disk) Close() error {
	var err error
	if d.below != nil {
		err = d.below.Thaw()
	}
	err = errors.Join(err, d.Thaw(), d.unmount())
	for _, file := range []*os.File{d.device, d.image, d.store} {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	d.device, d.image, d.store = nil, nil, nil
	if d.below != nil {
		err = errors.Join(err, d.below.Close())
	}
	return err
}
