// Package host reads and steers the machine under a benchmark: its processes, CPUs and disk.
package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Self stands for this process in CPUTime.
const Self = 0

// CPUTime returns the time that the scheduler has given to all of a process's threads, in user and kernel mode.
// That includes threads that have ended and io_uring's workers.
func CPUTime(pid int) (time.Duration, error) {
	const schedulerClock = 2 // the clock id is built as in clock_getcpuclockid(3)
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used); err != nil {
		return 0, fmt.Errorf("read the CPU clock of process %d, which must run on this machine: %w", pid, err)
	}
	return time.Duration(used.Nano()), nil
}

// CompilerTime returns the CPU time of the JIT compiler threads that a JVM has now. For other programs it is zero.
func CompilerTime(pid int) time.Duration {
	var total time.Duration
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid)) // fails only on a malformed pattern
	for _, thread := range threads {
		if isCompiler(thread) {
			stats, _ := os.ReadFile(thread + "/schedstat") // a thread that ends meanwhile reads as empty
			var onCPU time.Duration
			_, _ = fmt.Sscan(string(stats), &onCPU)
			total += onCPU
		}
	}
	return total
}

// ContextSwitches returns how often the threads that the processes have now were put on a CPU.
func ContextSwitches(pids []int) (total int64) {
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid)) // fails only on a malformed pattern
		for _, thread := range threads {
			stats, _ := os.ReadFile(thread) // a thread that ends meanwhile reads as empty
			var onCPU, waiting, timeslices int64
			_, _ = fmt.Sscan(string(stats), &onCPU, &waiting, &timeslices)
			total += timeslices
		}
	}
	return total
}

// ResidentBytes returns a process's resident set, mapped files included.
func ResidentBytes(pid int) (int64, error) {
	kibibytes, err := procNumber(fmt.Sprintf("/proc/%d/status", pid), "VmRSS")
	return kibibytes << 10, err
}

// ProcessMemory returns what a process holds apart from the page cache: its anonymous and shared pages, in memory or
// in swap, and its page tables, which grow with the files that it maps.
func ProcessMemory(pid int) (total int64, err error) {
	for _, name := range []string{"RssAnon", "RssShmem", "VmSwap", "VmPTE"} {
		kibibytes, err := procNumber(fmt.Sprintf("/proc/%d/status", pid), name)
		if err != nil {
			return 0, err
		}
		total += kibibytes << 10
	}
	return total, nil
}

// procField returns the rest of the first line that starts with name.
func procField(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if value, found := strings.CutPrefix(line, name); found {
			return strings.Trim(value, ": \t\n"), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, name)
}

func procNumber(path, name string) (int64, error) {
	value, err := procField(path, name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSuffix(value, " kB"), 10, 64)
}
