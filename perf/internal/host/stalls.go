package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// stallInterval is how often WatchStalls looks at a thread. It shares no factor with the usual periods of timers.
const stallInterval = 23 * time.Millisecond

// Stalls say what held up a broker over some time. All figures are shares of that time, and 0 where the kernel does not tell.
type Stalls struct {
	// CPU, IO and Memory are the machine's pressure: some task was waiting for that.
	CPU, IO, Memory float64
	// Blocked is for the broker's busiest thread: it slept in the kernel, and not for want of work.
	Blocked float64
	// BlockedIn is the kernel's function in which it did so most often, such as balance_dirty_pages, or empty.
	BlockedIn string
}

// WatchStalls watches the machine and some processes until the function that it returns is called.
func WatchStalls(pids []int) (finish func() Stalls) {
	began, before, thread := time.Now(), readPressure(), busiestThread(pids)
	ended, sampled := make(chan struct{}), make(chan Stalls)
	go func() { sampled <- sampleBlocking(thread, ended) }()
	return func() Stalls {
		close(ended)
		stalls, after, elapsed := <-sampled, readPressure(), time.Since(began).Seconds()
		stalls.CPU = (after.cpu - before.cpu).Seconds() / elapsed
		stalls.IO = (after.io - before.io).Seconds() / elapsed
		stalls.Memory = (after.memory - before.memory).Seconds() / elapsed
		return stalls
	}
}

type pressure struct{ cpu, io, memory time.Duration }

func readPressure() pressure {
	total := func(resource string) time.Duration {
		line, _ := procField("/proc/pressure/"+resource, "some") // a kernel may be built without these files
		_, number, _ := strings.Cut(line, "total=")
		var microseconds time.Duration
		_, _ = fmt.Sscan(number, &microseconds)
		return microseconds * time.Microsecond
	}
	return pressure{total("cpu"), total("io"), total("memory")}
}

// busiestThread returns the folder in /proc of the thread that has run the longest, or "".
func busiestThread(pids []int) (busiest string) {
	var longest time.Duration
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid)) // fails only on a malformed pattern
		for _, thread := range threads {
			stats, _ := os.ReadFile(thread + "/schedstat") // a thread that ends meanwhile reads as empty
			var onCPU time.Duration
			_, _ = fmt.Sscan(string(stats), &onCPU)
			if onCPU > longest {
				busiest, longest = thread, onCPU
			}
		}
	}
	return busiest
}

func sampleBlocking(thread string, ended <-chan struct{}) (stalls Stalls) {
	if thread == "" {
		return Stalls{}
	}
	ticker := time.NewTicker(stallInterval)
	defer ticker.Stop()
	looks, blocked, places := 0, 0, map[string]int{}
	for {
		select {
		case <-ended:
			stalls.Blocked = float64(blocked) / float64(max(looks, 1))
			return stalls
		case <-ticker.C:
		}
		looks++
		place, isBlocked := blockedIn(thread)
		if !isBlocked {
			continue
		}
		blocked++
		places[place]++
		if places[place] > places[stalls.BlockedIn] {
			stalls.BlockedIn = place
		}
	}
}

// blockedIn reports whether a thread is in uninterruptible sleep, and where, if the kernel says that.
func blockedIn(thread string) (place string, blocked bool) {
	state, _ := procField(thread+"/status", "State") // a thread that has ended is not blocked
	if !strings.HasPrefix(state, "D") {
		return "", false
	}
	function, _ := os.ReadFile(thread + "/wchan")
	return strings.TrimPrefix(string(function), "0"), true
}
