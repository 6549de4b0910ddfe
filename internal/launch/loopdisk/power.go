package loopdisk

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// EXT4_IOC_SHUTDOWN and XFS_IOC_GOINGDOWN are the same request, and have the same flag for writing nothing more.
const (
	shutdownRequest = 0x8004587d
	noLogFlush      = 2
)

// CutPower drops all that the kernel has not sent to the disk: dirty pages, and changes to the filesystem that it has
// not logged. Every later write and sync fails. Writes that the disk has been sent stay, as if it had no cache.
//
// Send SIGKILL to the programs on the disk just before, and wait for them only afterwards. A killed program runs no more
// of its code, so it cannot answer anybody after the cut, while a sync that it had begun is still cut off midway.
func (d *Disk) CutPower() error {
	top, err := d.openOwn(d.Path)
	if err != nil {
		return err
	}
	defer top.Close() //nolint:errcheck // nothing was written
	if err := unix.IoctlSetPointerInt(int(top.Fd()), shutdownRequest, noLogFlush); err != nil {
		return fmt.Errorf("shut down the filesystem on %s: %w", d.device.Name(), err)
	}
	return nil
}

// openOwn opens a file or folder, and makes sure that the descriptor is of this disk and of no other.
func (d *Disk) openOwn(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var opened, device unix.Stat_t
	err = errors.Join(unix.Fstat(int(file.Fd()), &opened), unix.Fstat(int(d.device.Fd()), &device))
	if err == nil && opened.Dev != device.Rdev {
		err = fmt.Errorf("%s is not on %s", path, d.device.Name())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// PowerOn mounts the disk anew, with an empty page cache. The processes that used it must have ended.
func (d *Disk) PowerOn() error {
	if err := d.unmount(); err != nil {
		return err
	}
	return d.mountFilesystem()
}

// WriteBackSome sends a random part of the dirty pages to the disk, as the kernel may at any time, and has the filesystem
// log its changes. A cut then leaves files with holes and torn ends. The processes that used the disk must have ended.
func (d *Disk) WriteBackSome(random *rand.Rand) error {
	err := filepath.WalkDir(d.Path+"/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		return d.writeBackSomeOf(path, random)
	})
	if err != nil {
		return err
	}
	// The sync of a new file commits the filesystem's log, and writes the pages of no other file.
	marker, err := os.CreateTemp(d.Path, "commit")
	if err != nil {
		return err
	}
	return errors.Join(marker.Sync(), marker.Close(), os.Remove(marker.Name()))
}

func (d *Disk) writeBackSomeOf(path string, random *rand.Rand) error {
	file, err := d.openOwn(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // nothing was written
	info, err := file.Stat()
	if err != nil {
		return err
	}
	const writeAndWait = unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WRITE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	for position, length := int64(0), int64(0); position < info.Size(); position += length {
		length = int64(os.Getpagesize()) << random.IntN(7)
		if random.IntN(2) == 0 {
			continue
		}
		if err := unix.SyncFileRange(int(file.Fd()), position, length, writeAndWait); err != nil {
			return fmt.Errorf("write back %s: %w", path, err)
		}
	}
	return nil
}

// FakeReboot makes the next broker in a data folder believe that the machine has started anew since the last one ran.
// Call it after PowerOn. A folder that records no run, or one that ended, stays as it is.
func FakeReboot(dataDir string) error {
	path := filepath.Join(dataDir, "run.json")
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var run map[string]json.RawMessage
	if err := json.Unmarshal(content, &run); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	bootID, present := run["boot_id"]
	if !present {
		return fmt.Errorf("%s has no boot_id", path)
	}
	if string(bootID) == `""` {
		return nil
	}
	run["boot_id"] = json.RawMessage(`"before the power cut"`)
	length := len(content)
	if content, err = json.Marshal(run); err != nil {
		return err
	}
	// It is written in place, since the disk may be full, and synced, so that it is not what the next cut loses.
	content = append(content, bytes.Repeat([]byte{' '}, max(length-len(content), 0))...)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Sync(), file.Close())
}
