package cpus

import (
	"os"
	"runtime"
	"strconv"
	"sync"
)

const leastSpareProcs = 2

// spareProcs keep the collector and the other goroutines from waiting for a handler's P. There is one for each handler, so
// that handshakes, compaction and coordinators can use every CPU. The collector alone takes a quarter of all Ps while it marks.
func spareProcs(threads int) int { return max(threads, leastSpareProcs) }

// reservations are those of all engines in the process.
type reservations struct {
	sync.Mutex
	threads int
	// raisedTo is the GOMAXPROCS that was set from here, or 0 while the program's own is in force.
	raisedTo int
	// own is the program's GOMAXPROCS, and automatic says that the runtime chose it and kept it up to date.
	own       int
	automatic bool
}

var reserved reservations

// Reserve keeps GOMAXPROCS above the handler threads of all engines in the process, until release is called.
// Then the program has its own value again, which may be one that it has set meanwhile.
func Reserve(threads int) (release func()) {
	reserved.add(threads)
	return func() { reserved.add(-threads) }
}

func (r *reservations) add(threads int) {
	r.Lock()
	defer r.Unlock()
	r.threads += threads
	needed := 0
	if r.threads > 0 {
		needed = r.threads + spareProcs(r.threads)
	}
	if current := runtime.GOMAXPROCS(0); current != r.raisedTo {
		r.own, r.raisedTo = current, 0
	}
	switch {
	case needed > r.own:
		r.raise(needed)
	case r.raisedTo > 0:
		r.restore()
	}
}

func (r *reservations) raise(procs int) {
	if r.raisedTo == 0 {
		// The runtime does not tell whether the program has set the value, only what its own choice would be.
		runtime.SetDefaultGOMAXPROCS()
		fromEnvironment, _ := strconv.Atoi(os.Getenv("GOMAXPROCS"))
		r.automatic = runtime.GOMAXPROCS(0) == r.own && fromEnvironment != r.own
	}
	runtime.GOMAXPROCS(procs)
	r.raisedTo = procs
}

func (r *reservations) restore() {
	if r.automatic {
		runtime.SetDefaultGOMAXPROCS()
	} else {
		runtime.GOMAXPROCS(r.own)
	}
	r.raisedTo = 0
}
