package doctor

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// slowSync is above what solid-state and network disks take, and below a turn of a spinning one.
	slowSync = 5 * time.Millisecond

	syncsToTime  = 15
	syncPatience = time.Second
)

// timeSync returns the median time to write a block again and sync it, as the journal does. It is 0 if a write fails, as on a full disk.
func timeSync(file *os.File) time.Duration {
	block := make([]byte, probeBytes)
	var times []time.Duration
	for began := time.Now(); len(times) < 2 || len(times) <= syncsToTime && time.Since(began) < syncPatience; {
		before := time.Now()
		if _, err := file.WriteAt(block, 0); err != nil || unix.Fdatasync(int(file.Fd())) != nil {
			return 0
		}
		times = append(times, time.Since(before))
	}
	times = times[1:] // The first has also allocated the block.
	slices.Sort(times)
	return times[len(times)/2]
}
