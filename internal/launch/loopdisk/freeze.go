package loopdisk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// FIFREEZE and FITHAW.
const (
	freezeRequest = 0xc0045877
	thawRequest   = 0xc0045878
)

// freeze is a frozen filesystem, and the process that thaws it if this one dies. Nothing else could: the filesystem
// has no mount point, and no signal ends a program that waits for it.
type freeze struct {
	top      *os.File
	guard    *exec.Cmd
	lifeline io.Closer
}

// NewOnDisk is New for a disk whose device can hang. Its image lies on a second disk, which Below returns.
func NewOnDisk(folder string, filesystem Filesystem, bytes int64) (*Disk, error) {
	belowFolder := filepath.Join(folder, "below")
	if err := os.Mkdir(belowFolder, 0o755); err != nil {
		return nil, err
	}
	below, err := New(belowFolder, Ext4, bytes+bytes/4+LeastBytes)
	if err != nil {
		return nil, err
	}
	d := &Disk{Path: filepath.Join(folder, "disk"), filesystem: filesystem, below: below}
	if err := d.assemble(filepath.Join(below.Path, "image"), bytes); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Below returns the disk that holds the image of one from NewOnDisk. While that is frozen, this one's device
// completes no write, as when a controller or a cable has failed.
func (d *Disk) Below() *Disk { return d.below }

// Freeze does what fsfreeze does: every change to the filesystem waits until Thaw, and no signal ends that wait.
// A program on the disk may not end before then, so thaw before waiting for one.
func (d *Disk) Freeze() (err error) {
	f := &freeze{guard: exec.Command("sh", "-c", "read -r line; exec fsfreeze --unfreeze /proc/self/fd/3")}
	if f.top, err = d.openOwn(d.Path); err != nil {
		return err
	}
	f.guard.ExtraFiles, f.guard.SysProcAttr = []*os.File{f.top}, &syscall.SysProcAttr{Setsid: true}
	if f.lifeline, err = f.guard.StdinPipe(); err == nil {
		err = f.guard.Start()
	}
	if err != nil {
		return errors.Join(err, f.top.Close())
	}
	if err := unix.IoctlSetInt(int(f.top.Fd()), freezeRequest, 0); err != nil {
		return errors.Join(fmt.Errorf("freeze the filesystem on %s: %w", d.device.Name(), err), f.end())
	}
	d.frozen = f
	return nil
}

// Thaw undoes Freeze. It does nothing to a disk that is not frozen.
func (d *Disk) Thaw() error {
	f := d.frozen
	if f == nil {
		return nil
	}
	if err := unix.IoctlSetInt(int(f.top.Fd()), thawRequest, 0); err != nil {
		return fmt.Errorf("thaw the filesystem on %s: %w", d.device.Name(), err)
	}
	d.frozen = nil
	return f.end()
}

func (f *freeze) end() error {
	err := f.guard.Process.Kill()
	_ = f.guard.Wait() // It reports the kill, and closes the lifeline.
	return errors.Join(err, f.top.Close())
}
