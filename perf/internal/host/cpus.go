package host

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// AllowedCPUs lists the CPUs that this process may run on, in order.
func AllowedCPUs() ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	var cpus []int
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

// CountCPUs returns on how many CPUs any thread of the given processes may run.
func CountCPUs(pids []int) int {
	var union unix.CPUSet
	for _, pid := range pids {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid)) // a process that has ended runs on none
		for _, thread := range threads {
			var set unix.CPUSet
			id, err := strconv.Atoi(thread.Name())
			if err != nil {
				continue
			}
			if err := unix.SchedGetaffinity(id, &set); err == nil {
				for i := range set {
					union[i] |= set[i]
				}
			}
		}
	}
	return union.Count()
}

// CheckCPUs refuses a CPU that this process may not run on, which the kernel would drop in silence.
func CheckCPUs(cpus []int) error {
	allowed, err := AllowedCPUs()
	if err != nil {
		return err
	}
	for _, cpu := range cpus {
		if !slices.Contains(allowed, cpu) {
			return fmt.Errorf("CPU %d is not available; choose among %v", cpu, allowed)
		}
	}
	return nil
}

// Pinned runs work with every thread of this process confined to cpus. With none given it just runs it.
func Pinned(cpus []int, work func() error) error {
	if len(cpus) == 0 {
		return work()
	}
	before, err := AllowedCPUs()
	if err != nil {
		return err
	}
	err = confine(cpus)
	if err == nil {
		err = work()
	}
	return errors.Join(err, confine(before))
}

func cpuSet(cpus []int) (set unix.CPUSet) {
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return set
}

func confine(cpus []int) error {
	set := cpuSet(cpus)
	if err := eachThread(os.Getpid(), func(id int) error { return unix.SchedSetaffinity(id, &set) }); err != nil {
		return fmt.Errorf("move to CPUs %v: %w", cpus, err)
	}
	return nil
}

// eachThread goes round until it meets no new thread, as one born meanwhile may have inherited the old state.
func eachThread(pid int, change func(id int) error) error {
	changed := map[int]bool{}
	for {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			return err
		}
		known := len(changed)
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			if err != nil {
				return err
			}
			if err := change(id); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
			changed[id] = true
		}
		if len(changed) == known {
			return nil
		}
	}
}
