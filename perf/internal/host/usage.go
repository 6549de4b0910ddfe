package host

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// MachineTime returns how long all CPUs together have worked, for interrupts and kernel threads too, and how long those
// of a virtual machine have waited for their host. Only differences mean anything.
//
// Work is what idleness leaves over: the kernel times idleness, but only samples work at its ticks, which a paced load can dodge.
func MachineTime() (worked, stolen time.Duration, err error) {
	const tick = 10 * time.Millisecond // USER_HZ
	text, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, 0, err
	}
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		return 0, 0, err
	}
	var busy, idle, waiting time.Duration
	if _, err := fmt.Sscanf(string(text), "cpu %d %d %d %d %d %d %d %d", &busy, &busy, &busy, &idle, &waiting, &busy, &busy, &stolen); err != nil {
		return 0, 0, fmt.Errorf("read /proc/stat: %w", err)
	}
	cpus := int64(strings.Count(string(text), "\ncpu"))
	return time.Duration(cpus*now.Nano()) - (idle+waiting+stolen)*tick, stolen * tick, nil
}

// DiskTime returns how long the block device under dir has had requests under way, or 0 if there is no one such device.
func DiskTime(dir string) time.Duration {
	const busyField = 9
	milliseconds, _ := diskCounter(dir, busyField)
	return time.Duration(milliseconds) * time.Millisecond
}

// DiskWrites returns the bytes that the block device under dir has written, for any process and for the filesystem itself.
func DiskWrites(dir string) (int64, error) {
	const sectorsField, sectorSize = 6, 512 // whatever the device's own sectors are
	sectors, err := diskCounter(dir, sectorsField)
	return sectors * sectorSize, err
}

func diskCounter(dir string, field int) (int64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return 0, &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	text, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	fields := strings.Fields(string(text))
	if len(fields) <= field {
		return 0, fmt.Errorf("%s is on no single block device; choose a folder on ext4 or XFS", dir)
	}
	return strconv.ParseInt(fields[field], 10, 64)
}
