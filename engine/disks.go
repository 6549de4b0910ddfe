package engine

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"millrace/engine/internal/commitlog"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/health"
	"millrace/internal/storage/inventory"
	"millrace/internal/storage/journal"
	"millrace/internal/storage/reserve"
	"millrace/internal/storage/slots"
	"millrace/internal/sys/capacity"
)

// folderWorkers is how many partitions of one disk are recovered or closed at once.
const folderWorkers = 16

// laneThreads bounds the jobs of each kind that wait for one disk at once.
var laneThreads = [commitlog.LaneCount]int{
	commitlog.LaneRoom: 8, commitlog.LaneSync: 64, commitlog.LaneCheckpoint: 4, commitlog.LaneRead: 16,
}

// jobDescriptors is how many files all those jobs may have open together, beside the segments that have slots.
// Work on a whole folder takes up to three, as does a job of LaneRoom. One of LaneCheckpoint takes two, and any other one.
const jobDescriptors = 3*folderWorkers + 3*8 + 64 + 2*4 + 16

// jobsWithin scales a number of jobs down to a disk's share of descriptors.
func jobsWithin(share capacity.Disk, jobs int) int {
	return max(jobs*min(share.JobDescriptors, jobDescriptors)/jobDescriptors, 1)
}

// disk is one folder of log.dirs. Once it has failed, it stays so until the next start. One that hangs may return.
// Whatever waits for it is its own, so that no other disk's work is held up.
type disk struct {
	path   string
	found  os.FileInfo // the folder, as it was at the start
	medium Medium      // how replication reaches it
	failed atomic.Bool
	health *health.Disk

	slots     *slots.Pool
	lanes     [commitlog.LaneCount]chan struct{}
	lastChore chan struct{} // closed when it has ended; see startChore
	purging   sync.Mutex

	reserve     *reserve.Reserve
	hasUnopened atomic.Bool // some partition waits for another try
	purgeIsDue  atomic.Bool // so do the unpurged folders

	// Engine.mu guards these two, which go by the folder's name.
	replicas map[string]metadata.TopicID // zero where the id is unreadable
	leaving  map[string]*Partition       // deleted, though their folders still have their names
	// It also guards the paths that a purge has had to leave.
	unpurged []string

	watermarks savedWatermarks
	writers    *writers // nil unless writes are staged
	journal    *journal.Journal
	inventory  *inventory.Inventory
	unwatched  []*Partition // those that watchFiles has yet to look for in this round
}

func newDisk(path string, room *reserve.Reserve, share capacity.Disk) *disk {
	d := &disk{path: path, reserve: room, health: health.New(), replicas: make(map[string]metadata.TopicID), leaving: make(map[string]*Partition)}
	d.slots = slots.NewPool(share.Segments, share.Witnesses)
	d.medium = dataFolder{d}
	for lane, threads := range laneThreads {
		d.lanes[lane] = make(chan struct{}, jobsWithin(share, threads))
	}
	return d
}

// hasFailed takes nil for a disk that could not be found.
func (d *disk) hasFailed() bool { return d == nil || d.failed.Load() }

func (d *disk) hangs() bool { return d != nil && d.health.Hung() }

func (d *disk) usable() bool { return !d.hasFailed() && !d.hangs() }

// OnFailedDisk reports whether the replica is offline until the next start, for want of a disk. Any thread may call it.
func (p *Partition) OnFailedDisk() bool { return p.disk.hasFailed() }

// OnHungDisk reports whether the replica is offline until its disk answers again. Any thread may call it.
func (p *Partition) OnHungDisk() bool { return p.disk.hangs() }

// run does some work on the caller's goroutine, once the lane has room.
func (d *disk) run(lane commitlog.Lane, work func()) {
	d.lanes[lane] <- struct{}{}
	ticket := d.health.Jobs.Begin()
	work()
	ticket.End()
	<-d.lanes[lane]
}

// try does some work on another goroutine, and waits for it unless the disk hangs. It reports false if the work may still be under way.
func (e *Engine) try(d *disk, work func()) (finished bool) {
	return d.health.Await(d.startAfter(nil, &e.tries, work))
}

// startChore has the disk open or delete replicas, after its earlier chores. It is for the one goroutine at a time that applies metadata.
func (e *Engine) startChore(d *disk, work func()) {
	d.lastChore = d.startAfter(d.lastChore, &e.jobs, work)
}

// startAfter does work on a goroutine of a group, as one of the disk's jobs, once previous is closed or if it is nil.
// It returns a channel that is closed when the work has ended.
func (d *disk) startAfter(previous <-chan struct{}, group *sync.WaitGroup, work func()) chan struct{} {
	done := make(chan struct{})
	group.Go(func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		defer d.health.Jobs.Begin().End()
		work()
	})
	return done
}

// awaitChores leaves those of a disk that hangs to end by themselves.
func (e *Engine) awaitChores() {
	for _, d := range e.disks {
		if d.lastChore != nil {
			d.health.Await(d.lastChore)
		}
	}
}

// partitionsOn returns those of one disk.
func (e *Engine) partitionsOn(d *disk) []*Partition {
	return slices.DeleteFunc(e.allPartitions(), func(p *Partition) bool { return p.disk != d })
}

// holder returns the disk that has a partition's folder, or nil. The caller holds e.mu.
func (e *Engine) holder(folderName string) *disk {
	for _, d := range e.disks {
		if _, holds := d.replicas[folderName]; holds {
			return d
		}
	}
	return nil
}

// place gives a partition its disk, and returns the path of its folder.
// A new one goes to the disk that has the fewest, among those that answer and have room if there are any.
func (e *Engine) place(p *Partition, spec *PartitionSpec) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	name := p.folder
	p.disk = e.holder(name)
	if spec.Offline {
		return "", errors.New("it may be in a folder of log.dirs that has failed")
	}
	if p.disk == nil {
		p.disk = e.bestDisk(p)
	}
	if p.OnFailedDisk() {
		return "", errors.New("no folder of log.dirs can take it")
	}
	p.disk.replicas[name] = spec.TopicID
	return filepath.Join(p.disk.path, name), nil
}

// bestDisk returns nil if all have failed. The caller holds e.mu.
func (e *Engine) bestDisk(p *Partition) (best *disk) {
	for _, d := range e.disks {
		if earlier := d.leaving[p.folder]; earlier != nil && earlier.id == p.id {
			return d // or a crash would leave the replica on two disks
		}
		if !d.hasFailed() && (best == nil || d.betterThan(best)) {
			best = d
		}
	}
	return best
}

func (d *disk) betterThan(other *disk) bool {
	if hangs := d.hangs(); hangs != other.hangs() {
		return !hangs
	}
	if full := d.reserve.Full(); full != other.reserve.Full() {
		return !full
	}
	return len(d.replicas) < len(other.replicas)
}
