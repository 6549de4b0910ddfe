// Package engine runs a broker's partitions on pinned threads.
//
// Each thread is a Handler. It runs a Processor, which feeds it requests, and serves the partitions
// that it owns: one pass through both is a turn.
// Requests and responses pass between handlers through bounded, lock-free
// rings; whatever would wait for the disk runs on other threads and reports back the same way.
//
// The package is for millrace's server alone, whose internal types it takes and returns. A program that
// wants a broker uses package server.
//
// The types say who may call. Engine, Handler, Partition and LeaderLog are handles for any goroutine, though a
// pinned thread must not call a method that waits. Thread and Follower are for the one pinned thread that
// was given them, which a build with the tag "invariants" checks.
//
// To read the code, begin with append.go and fetch.go, which follow a request from start to end. All that they and
// the rest of replication ask of a disk is in medium.go, so that the simulation can run them through stepped.go.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"millrace/engine/internal/cpus"
	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/journal"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/capacity"
	"millrace/internal/sys/throttle"
)

// Options configure an Engine.
type Options struct {
	// Dirs hold the partitions' folders, each on a disk of its own.
	Dirs []string
	// Reserves has that of each of Dirs. Without one, a disk fills to its last block.
	Reserves map[string]*reserve.Reserve
	// LastRuns says of each of Dirs how far its inventory can be believed. Without one, it is not.
	LastRuns map[string]datadir.LastRun
	// Share is the descriptors and mappings for each of Dirs. Without it, the engine goes by the limits of the process.
	Share capacity.Disk
	// CPUs each get a handler. Nil means all that the process may use.
	CPUs []int
	// DiskTimeout is how long a disk may complete no write before it counts as hung.
	DiskTimeout time.Duration
	// JournalBytes is the most that the journal of each of Dirs takes.
	JournalBytes int64
	// CheckpointInterval is the longest that a log's own files stay unsynced, and so bounds recovery.
	CheckpointInterval time.Duration
	ProducerExpiration time.Duration
	// MaxProducers bounds the idempotent producers that one partition remembers.
	MaxProducers int
	// ProducerBudget, unless it is nil, bounds those of all partitions together.
	ProducerBudget *producers.Budget
	// RetentionInterval is how often logs are searched for segments to delete.
	RetentionInterval time.Duration
	Cleaner           config.Cleaner
	Logger            *slog.Logger

	NodeID int32
	// MaxLag is how long a follower may fail to catch up before it is dropped from the ISR.
	MaxLag time.Duration
	// WatermarkInterval is how often high watermarks are saved.
	WatermarkInterval time.Duration
	// FollowerReads says that consumers read from followers, which must then hear at once of a new watermark.
	FollowerReads bool
	// Propose passes a change of an ISR to the controller. It is called on the handlers' threads and must
	// not wait. The change may be lost: it is proposed again until a Role shows its fate.
	Propose func(metadata.ISRChange)
}

// Processor is the other job of a handler's thread, on which all but Wake are called.
type Processor interface {
	// Wait sleeps until there is something to dispatch, Wake is called or the timeout passes.
	Wait(timeout time.Duration)
	Dispatch()
	Wake()
	Close()
}

// Engine is a set of handlers and their partitions.
type Engine struct {
	options  Options
	started  time.Time
	handlers []*Handler

	// A simulation replaces these.
	startJob    func(job func())
	randomBelow func(limit int64) int64
	stepped     *Stepped // nil in a broker

	jobs         sync.WaitGroup // offloaded work, chores, and the removal of folders
	tries        sync.WaitGroup // work that nobody waits for while a disk hangs
	looping      sync.WaitGroup // handlers that may still wake one another
	threads      sync.WaitGroup
	upkeep       sync.WaitGroup // retention and compaction, which end before the partitions do
	stopUpkeep   context.CancelFunc
	releaseProcs func()

	throttle   throttle.Rate // for followers that are catching up
	watermarks watermarks
	intact     bool

	disks         []*disk
	staged        bool
	sources       journal.Sources
	journalsInUse atomic.Bool
	monitor       diskMonitor
	lossFound     chan struct{}
	suspects      chan Suspect

	openedOrDeleted atomic.Uint64

	mu         sync.Mutex
	partitions map[*Partition]struct{}
}

// New plans the handlers, and finds the partitions' folders. Nothing runs before Start.
func New(options Options) (*Engine, error) {
	plan, err := cpus.Plan(options.CPUs)
	if err != nil {
		return nil, fmt.Errorf("engine.cpus: %w", err)
	}
	if options.Share == (capacity.Disk{}) {
		shares, err := capacity.Divide(capacity.Read(), capacity.Node{Threads: len(plan), Disks: len(options.Dirs)})
		if err != nil {
			return nil, err
		}
		options.Share = shares.Disk
	}
	e := &Engine{options: options, started: time.Now(), partitions: make(map[*Partition]struct{})}
	e.startJob, e.randomBelow, e.staged = e.jobs.Go, rand.Int64N, len(options.Dirs) > 1
	e.watermarks.engine, e.monitor.engine, e.monitor.changed = e, e, make(chan struct{}, 1)
	e.lossFound, e.suspects = make(chan struct{}, 1), make(chan Suspect, maxSuspects)
	if err := e.scanDisks(); err != nil {
		return nil, err
	}
	if err := e.openInventories(); err != nil {
		return nil, err
	}
	if err := e.openJournals(); err != nil {
		return nil, errors.Join(err, e.closeInventories())
	}
	for number, cpu := range plan {
		e.handlers = append(e.handlers, newHandler(e, number, cpu, len(plan), ringCapacity))
	}
	e.watermarks.restore()
	return e, nil
}

// Abandon takes the place of Close for an engine that was never started.
func (e *Engine) Abandon() error { return errors.Join(e.closeJournals(), e.closeInventories()) }

// stagesWrites reports whether the handlers leave all writing to other threads. That costs a hand-over and a copy, and
// gains nothing where one disk has all the partitions.
func (e *Engine) stagesWrites() bool { return e.staged }

// HandlerCount returns how many pinned threads there are.
func (e *Engine) HandlerCount() int { return len(e.handlers) }

// Start runs each handler, on a thread of its own. Before any runs, it calls newProcessor for each, in order.
// It raises GOMAXPROCS if the threads would leave no P for other goroutines.
func (e *Engine) Start(newProcessor func(number int, thread *Thread) Processor) {
	e.releaseProcs = cpus.Reserve(len(e.handlers))
	for number, h := range e.handlers {
		h.processor = newProcessor(number, &h.thread)
	}
	e.looping.Add(len(e.handlers))
	for _, h := range e.handlers {
		e.threads.Go(h.thread.run)
	}
	var ctx context.Context
	ctx, e.stopUpkeep = context.WithCancel(context.Background())
	e.upkeep.Go(func() { e.compactAtTimes(ctx) })
	for _, d := range e.disks {
		e.upkeep.Go(func() { e.retainAtTimes(ctx, d) })
		e.upkeep.Go(func() { e.watermarks.saveAtTimes(ctx, d) })
		e.upkeep.Go(func() { e.monitor.watchFolder(ctx, d) })
		e.upkeep.Go(func() { e.monitor.watchHealth(ctx, d) })
	}
}

func (e *Engine) allPartitions() []*Partition {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.partitions))
}

// Close syncs and trims every partition, then stops the handlers and closes their processors.
// No call from outside the handlers' threads may be under way or follow. It waits for a disk that hangs, as the process's end would.
func (e *Engine) Close() error {
	e.stopUpkeep()
	e.upkeep.Wait()
	e.monitor.checkDisks()
	e.tries.Wait()
	all := e.allPartitions()
	retired := make([]*diskJob, len(all))
	err := e.inParallel(len(all), func(i int) error {
		retired[i] = all[i].retire(errcode.NotLeaderOrFollower).wait()
		return retired[i].closeLog()
	})
	e.jobs.Wait()
	err = errors.Join(err, e.closeJournals(), e.closeInventories())
	e.intact = err == nil && !slices.ContainsFunc(retired, (*diskJob).inDoubt)
	e.watermarks.saveAll()
	// Counted as looping, so that no processor closes while it is being woken from here.
	e.looping.Add(1)
	for _, h := range e.handlers {
		h.Post(func() { h.onThread().stopping = true })
	}
	e.looping.Done()
	e.threads.Wait()
	e.releaseProcs()
	return err
}

// inDoubt reports whether a closed replica may lack records without the next start's finding that out.
func (p *diskJob) inDoubt() bool {
	accountedFor := p.spec.Offline || p.reopening.unmade || p.loss.awaitsLeader()
	offline := p.retiredLog == nil || p.retiredLog.Failure() != nil || p.disk.hasFailed()
	return offline && !accountedFor
}

// Intact reports, after Close, whether every log that it was to open was whole and is on disk, or else is known to be damaged.
func (e *Engine) Intact() bool { return e.intact }

// inParallel makes every call, whatever fails, and returns all the errors.
func (e *Engine) inParallel(count int, call func(i int) error) error {
	var workers sync.WaitGroup
	errs := make([]error, count)
	stride := jobsWithin(e.options.Share, folderWorkers)
	for first := range min(count, stride) {
		workers.Go(func() {
			for i := first; i < count; i += stride {
				errs[i] = call(i)
			}
		})
	}
	workers.Wait()
	return errors.Join(errs...)
}
