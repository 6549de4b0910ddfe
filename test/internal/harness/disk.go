package harness

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"millrace/internal/launch/loopdisk"
)

var onExt4 = flag.Bool("ext4", false, "make the small disks of ext4 images instead of tmpfs, which takes root")

// holdDiskArgument, followed by a folder and a size, makes a test binary mount a tmpfs and keep it.
const holdDiskArgument = "hold-disk"

// Disk is a filesystem that a test may fill.
type Disk struct {
	Path string
	t    *testing.T
}

// SmallDisk mounts a filesystem until the test ends. Where it cannot, it skips the test, or fails it under CI=true.
// A tmpfs is mounted in another process's namespace, which takes no root, and goes with that process.
func SmallDisk(t *testing.T, bytes int) *Disk {
	t.Helper()
	if *onExt4 {
		return Fillable(t, loopdisk.ForTest(t, loopdisk.New, loopdisk.Ext4, int64(bytes)))
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	folder := t.TempDir()
	holder := exec.Command(self, holdDiskArgument, folder, strconv.Itoa(bytes))
	holder.Stderr = t.Output()
	holder.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	stdin, inErr := holder.StdinPipe()
	stdout, outErr := holder.StdoutPipe()
	if err = errors.Join(inErr, outErr); err == nil {
		err = holder.Start()
	}
	if err == nil {
		t.Cleanup(func() { _, _ = stdin.Close(), holder.Wait() })
		_, err = bufio.NewReader(stdout).ReadString('\n')
	}
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("cannot mount a small tmpfs: %v", err)
	} else if err != nil {
		t.Skipf("cannot mount a tmpfs in a user namespace here: %v", err)
	}
	return &Disk{Path: fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, folder), t: t}
}

// Fillable lets a test fill a loop disk.
func Fillable(t *testing.T, disk *loopdisk.Disk) *Disk { return &Disk{Path: disk.Path, t: t} }

// holdDisk prints a line once it has mounted, and returns when its input ends.
func holdDisk(folder, bytes string) error {
	if err := unix.Mount("tmpfs", folder, "tmpfs", 0, "size="+bytes); err != nil {
		return err
	}
	fmt.Println("mounted")
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// Size returns the bytes of the filesystem.
func (d *Disk) Size() int64 {
	var stats unix.Statfs_t
	if err := unix.Statfs(d.Path, &stats); err != nil {
		d.t.Fatal(err)
	}
	return int64(stats.Blocks) * stats.Frsize
}

// Fill takes the disk's last free block, as another program might.
func (d *Disk) Fill() {
	d.t.Helper()
	file, err := os.OpenFile(filepath.Join(d.Path, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		d.t.Fatal(err)
	}
	defer file.Close() //nolint:errcheck // its content is of no use
	d.preallocateMost(file)
	for _, size := range []int{1 << 20, 4 << 10} {
		chunk := make([]byte, size)
		for err = nil; err == nil; {
			_, err = file.Write(chunk)
		}
		if !errors.Is(err, unix.ENOSPC) {
			d.t.Fatal(err)
		}
		_ = file.Sync() // ext4 then gives back what it set aside for delayed writes
	}
}

// preallocateMost extends a file by all but the last of the free room, which is quicker than writing it.
func (d *Disk) preallocateMost(file *os.File) {
	d.t.Helper()
	const leftBytes = 1 << 20
	var stats unix.Statfs_t
	info, err := file.Stat()
	if err = errors.Join(err, unix.Statfs(d.Path, &stats)); err != nil {
		d.t.Fatal(err)
	}
	if bytes := int64(stats.Bavail)*stats.Frsize - leftBytes; bytes > 0 {
		_ = unix.Fallocate(int(file.Fd()), 0, info.Size(), bytes) // Writes take what this leaves.
	}
}

// Free undoes Fill.
func (d *Disk) Free() {
	d.t.Helper()
	if err := os.Remove(filepath.Join(d.Path, "filler")); err != nil {
		d.t.Fatal(err)
	}
}

// Ballast returns the bytes that the ballast of a data folder really takes.
func Ballast(dataDir string) int64 {
	var stat unix.Stat_t
	if unix.Stat(filepath.Join(dataDir, "ballast"), &stat) != nil {
		return 0
	}
	return min(stat.Size, stat.Blocks*512)
}
