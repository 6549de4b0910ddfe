package engine

import (
	"errors"
	"slices"
	"time"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/replica"
	"millrace/internal/storage/journal"
)

// steppedRingCapacity is small, since a simulation makes millions of engines.
const steppedRingCapacity = 16

// Stepped is an engine with one handler and one disk, and without threads, files or a clock. Its caller takes each turn, and
// so decides the order of everything. It is how the simulation runs the code of this package.
//
// The caller's goroutine counts as the handler's thread. A method that would wait for that thread takes turns itself, so
// it must not be called from within one. What needs files cannot be used, such as a search by time.
type Stepped struct {
	engine     *Engine
	thread     *Thread
	disk       *disk
	world      Surroundings
	partitions []*Partition // in the order of their opening
}

// Surroundings is what a Stepped has in the place of a machine.
type Surroundings struct {
	Medium Medium
	// Staged says that the Medium's logs write in the background, as on a broker with several disks.
	Staged bool

	NowMs       func() int64
	RandomBelow func(limit int64) int64
	// StartJob has some work on the disk done later, between two turns.
	StartJob func(job func())
	// FinishJob ends some work that is under way on the disk, because a method cannot return without that.
	FinishJob func()
}

// NewStepped takes the options of New. Of their Dirs there must be one, which is only a name.
func NewStepped(options Options, world Surroundings) *Stepped {
	d := newDisk(options.Dirs[0], nil, options.Share)
	d.medium, d.journal = world.Medium, new(journal.Journal)
	e := &Engine{options: options, disks: []*disk{d}, staged: world.Staged, startJob: world.StartJob, randomBelow: world.RandomBelow}
	e.watermarks.engine = e
	h := newHandler(e, 0, 0, 1, steppedRingCapacity)
	e.handlers = []*Handler{h}
	e.stepped = &Stepped{engine: e, thread: &h.thread, disk: d, world: world}
	return e.stepped
}

// Engine is for calling Assign and SyncedReplicas.
func (s *Stepped) Engine() *Engine { return s.engine }

// Thread returns the handler's, with its clock set. What is started on it goes on at the next Turn.
func (s *Stepped) Thread() *Thread {
	nowMs := s.world.NowMs()
	s.thread.turnBegan = time.Duration(nowMs) * time.Millisecond
	s.thread.clock = Clock{SteadyMs: nowMs, WallMs: nowMs}
	return s.thread
}

// Turn takes turns until the handler would sleep.
func (s *Stepped) Turn() {
	t := s.Thread()
	for due := true; due; due = t.hasWork() || t.congested {
		t.retryOverflow()
		t.servePartitions()
		t.takeResponses()
	}
}

// NextTimer returns when another Turn is due, unless something else happens first.
func (s *Stepped) NextTimer() (atMs int64, exists bool) { return s.thread.timers.Next() }

// wait takes the place of Handler.wait.
func (s *Stepped) wait(done <-chan struct{}) {
	for {
		s.Turn()
		select {
		case <-done:
			return
		default:
			s.world.FinishJob()
		}
	}
}

// Open is Engine.Open for one replica. It is given what the file of watermarks would say.
func (s *Stepped) Open(spec PartitionSpec, savedWatermark int64) *Partition {
	o, placed := s.engine.planOpening(spec)
	s.partitions = append(s.partitions, o.Partition)
	if !placed {
		return o.Partition
	}
	o.savedWatermark = savedWatermark
	if s.disk.medium.SegmentBytes(o.owned.logOptions.Dir) > 0 {
		o.foundIn = s.disk.path
	}
	o.open()
	s.disk.promiseDurability([]*opening{o})
	return o.Partition
}

// Delete ends a replica, and leaves it to the caller to remove its folder and its entry.
func (s *Stepped) Delete(p *Partition) {
	s.partitions = slices.DeleteFunc(s.partitions, func(other *Partition) bool { return other == p })
	if log := p.retire(errcode.NotLeaderOrFollower).wait().retiredLog; log != nil {
		log.Discard()
	}
}

// Close is Engine.Close, and returns what Intact would.
func (s *Stepped) Close() (intact bool) {
	var err error
	var retired []*diskJob
	for _, p := range s.partitions {
		job := p.retire(errcode.NotLeaderOrFollower).wait()
		retired, err = append(retired, job), errors.Join(err, job.closeLog())
	}
	if !s.disk.hasFailed() {
		err = errors.Join(err, s.disk.medium.SyncInventory())
	}
	return err == nil && !slices.ContainsFunc(retired, (*diskJob).inDoubt)
}

// The next methods tell the engine what its monitor and the scrubbing would find out.

// SetHung says that the disk has begun to hang, or has ceased to.
func (s *Stepped) SetHung(hung bool) {
	s.disk.health.SetHung(hung)
	s.eachPartition((*ownedPartition).diskChanged)
}

// FailDisk says that the disk has failed.
func (s *Stepped) FailDisk() {
	s.disk.failed.Store(true)
	s.eachPartition((*ownedPartition).diskChanged)
}

// RetryOpening tries the logs again that could not be opened for want of room.
func (s *Stepped) RetryOpening() {
	s.eachPartition(func(p *ownedPartition) { p.asStorage().reopen() })
}

func (s *Stepped) eachPartition(visit func(*ownedPartition)) {
	s.Thread()
	for _, p := range s.partitions {
		if p.disk != nil {
			visit(p.onThread())
		}
	}
}

// Repaired says that damage in an available replica's log has been put right.
func (s *Stepped) Repaired(p *Partition) { p.onThread().repaired() }

// Abandon is File.Abandon, for a replica that is available.
func (s *Stepped) Abandon(p *Partition, cause error) {
	p.onThread().asStorage().planTruncation(truncation{lost: cause})
}

// The last ones are for looking on.

// Replica returns a partition's state machine, which the caller must not change. Opening the log again makes a new one.
func (s *Stepped) Replica(p *Partition) *replica.Replica { return p.owned.replica }

// Available reports whether a replica serves requests.
func (s *Stepped) Available(p *Partition) bool { return p.owned.unavailable() == errcode.None }

// WatermarkToSave returns what the file of watermarks would be given for a replica.
func (s *Stepped) WatermarkToSave(p *Partition) int64 {
	return max(p.published().watermarkToSave.Load(), 0)
}

// WaitingFetches counts those that are parked.
func (s *Stepped) WaitingFetches() int { return s.thread.waitingFetches }
