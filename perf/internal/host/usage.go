package host

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// MachineTime returns how long all CPUs together have worked since boot, for interrupts and kernel threads too, and
// how long those of a virtual machine have waited for their host.
func MachineTime() (worked, stolen time.Duration, err error) {
	const tick = 10 * time.Millisecond // USER_HZ
	line, err := procField("/proc/stat", "cpu ")
	if err != nil {
		return 0, 0, err
	}
	var user, nice, system, idle, waiting, irq, softIRQ time.Duration
	if _, err := fmt.Sscan(line, &user, &nice, &system, &idle, &waiting, &irq, &softIRQ, &stolen); err != nil {
		return 0, 0, fmt.Errorf("read /proc/stat: %w", err)
	}
	return (user + nice + system + irq + softIRQ) * tick, stolen * tick, nil
}

// DiskTime returns how long the block device under dir has had requests under way, or 0 if there is no one such device.
func DiskTime(dir string) time.Duration {
	const busyField = 9
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil {
		return 0
	}
	text, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	fields := strings.Fields(string(text))
	if len(fields) <= busyField {
		return 0
	}
	milliseconds, _ := strconv.ParseInt(fields[busyField], 10, 64)
	return time.Duration(milliseconds) * time.Millisecond
}
