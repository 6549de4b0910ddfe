// Package memory finds out how much memory the process may use.
package memory

import (
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Available returns the machine's memory, or the limit of the process's cgroup if that is lower.
func Available() int64 {
	lowest := uint64(math.MaxInt64)
	for _, source := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if limit, err := source(); err == nil && limit > 0 {
			lowest = min(lowest, limit)
		}
	}
	return int64(lowest)
}

// Govern has the collector work harder before the heap nears the given memory, unless it already has a limit.
// The rest is for what lies outside the heap, and for the page cache.
func Govern(bytes int64) {
	if debug.SetMemoryLimit(-1) == math.MaxInt64 {
		debug.SetMemoryLimit(bytes / 10 * 6)
	}
}
