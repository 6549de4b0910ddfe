package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// MemoryGroup is a cgroup that bounds the memory of its processes, with the page cache that they fill.
type MemoryGroup struct{ dir string }

// NewMemoryGroup makes one, which takes root or a delegated cgroup. End it with Remove.
func NewMemoryGroup(limitBytes int64) (*MemoryGroup, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	place, err := placeMemoryGroup(cgroupRoot, string(membership))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(place.parent, "millrace-perf-")
	if err != nil {
		return nil, err
	}
	group := &MemoryGroup{dir}
	if err := os.WriteFile(filepath.Join(dir, place.limitFile), strconv.AppendInt(nil, limitBytes, 10), 0); err != nil {
		return nil, errors.Join(err, group.Remove())
	}
	_ = os.WriteFile(filepath.Join(dir, place.swapFile), []byte("0"), 0) // a kernel without swap has no such file
	return group, nil
}

type groupPlace struct{ parent, limitFile, swapFile string }

// placeMemoryGroup goes inside this process's group. Version 2 gives no controller to the children of a group that
// has processes, unless it is the root, so there it goes beside it.
func placeMemoryGroup(root, membership string) (groupPlace, error) {
	for line := range strings.Lines(membership) { // version 2 is listed last
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		controllers, own := fields[1], fields[2]
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			return groupPlace{filepath.Join(root, controllers, own), "memory.limit_in_bytes", "memory.swappiness"}, nil
		}
		parent := filepath.Join(root, filepath.Dir(own))
		enabled, _ := os.ReadFile(filepath.Join(parent, "cgroup.subtree_control")) // unreadable is as good as empty
		if controllers == "" && slices.Contains(strings.Fields(string(enabled)), "memory") {
			return groupPlace{parent, "memory.max", "memory.swap.max"}, nil
		}
	}
	return groupPlace{}, errors.New("this process's cgroups have no memory controller")
}

// Wrapper returns a command that joins the group and then execs its arguments, so that all their memory counts.
func (g *MemoryGroup) Wrapper() []string {
	return []string{"/bin/sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(g.dir, "cgroup.procs")}
}

// Remove is for when its processes have ended. The kernel may take a moment to agree.
func (g *MemoryGroup) Remove() error {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		err := unix.Rmdir(g.dir)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Since(start) > 5*time.Second {
			return fmt.Errorf("remove the cgroup %s: %w", g.dir, err)
		}
	}
}
