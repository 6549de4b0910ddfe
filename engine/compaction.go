package engine

import (
	"cmp"
	"context"
	"errors"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"millrace/engine/internal/commitlog"
	"millrace/engine/internal/compact"
	"millrace/internal/kafka/errcode"
	"millrace/internal/storage/reserve"
	"millrace/segment"
)

const (
	// shortestBackoff keeps a log.cleaner.backoff.ms of 0 from spinning.
	shortestBackoff = 10 * time.Millisecond
	// failedCompactionDelay is how long a partition is left alone after its compaction has failed.
	failedCompactionDelay = 10 * time.Minute
	// crampedCompactionDelay takes its place if the cause was a full disk.
	crampedCompactionDelay = 30 * time.Second
	// restPerWork is how many times as long as the cleaner has worked on a partition it waits before it searches
	// that for tombstones. Each find costs a compaction, which a short delete.retention.ms must not make endless.
	restPerWork = 9
)

// compaction is a partition's state with the cleaner, to whose goroutines it belongs.
type compaction struct {
	busy                      atomic.Bool // guards the rest
	notBefore, noSearchBefore time.Time
}

// cleaner compacts a partition, on one of the goroutines of log.cleaner.threads.
type cleaner struct{ *Partition }

func (p *Partition) asCleaner() cleaner { return cleaner{p} }

// attend runs one of the cleaner's steps, unless the partition is to be left alone for now. It reports whether
// the step has run to its end, and leaves one behind whose disk hangs.
func (p cleaner) attend(step func()) (finished bool) {
	if !p.disk.usable() {
		return false
	}
	if wasBusy := p.compaction.busy.Swap(true); wasBusy {
		return false
	}
	if time.Now().Before(p.compaction.notBefore) {
		p.compaction.busy.Store(false)
		return false
	}
	return p.handler.engine.try(p.disk, func() {
		defer p.compaction.busy.Store(false)
		step()
	})
}

// cleaning is the work that is due on a log: a round if it has a Backlog, or else a search for tombstones.
type cleaning struct {
	compact.Round
	searchFrom, searchTo int64
}

func (c *cleaning) urgency() float64 {
	if c.Backlog == nil {
		return 0
	}
	return c.Backlog.Urgency
}

func (c *cleaning) run() error {
	if c.Backlog == nil {
		return c.Search(c.searchFrom, c.searchTo)
	}
	return c.Run()
}

// compactAtTimes works through all the partitions that are due, the most urgent first, and then looks again.
func (e *Engine) compactAtTimes(ctx context.Context) {
	settings := &e.options.Cleaner
	if !settings.Enabled || settings.Threads == 0 {
		return
	}
	pprof.SetGoroutineLabels(pprof.WithLabels(ctx, pprof.Labels("stage", "compaction")))
	for ctx.Err() == nil {
		due := e.dueForCompaction()
		queue := make(chan *Partition, len(due))
		for _, p := range due {
			queue <- p
		}
		close(queue)
		var workers sync.WaitGroup
		for range min(settings.Threads, len(due)) {
			workers.Go(func() {
				for p := range queue {
					p.asCleaner().attend(func() { p.asCleaner().compact(ctx) })
				}
			})
		}
		workers.Wait()
		if len(due) == 0 {
			pause(ctx, max(settings.Backoff, shortestBackoff))
		}
	}
}

func (e *Engine) dueForCompaction() (due []*Partition) {
	urgency := make(map[*Partition]float64)
	for _, p := range e.allPartitions() {
		if !p.published().compacts.Load() {
			continue
		}
		var work *cleaning
		finished := p.asCleaner().attend(func() { work = p.asCleaner().planCleaning() })
		if finished && work != nil {
			due, urgency[p] = append(due, p), work.urgency()
		}
	}
	slices.SortFunc(due, func(a, b *Partition) int { return cmp.Compare(urgency[b], urgency[a]) })
	return due
}

func (p cleaner) planCleaning() (work *cleaning) {
	maySearch := !time.Now().Before(p.compaction.noSearchBefore)
	p.await(func(owned *ownedPartition, done func()) {
		if owned.unavailable() != errcode.None {
			done()
			return
		}
		log := owned.files()
		mayPurge := owned.replica.MayPurge(log.Cleaner.Purged(), log.Cleaner.Cleaned(), log.End(), owned.thread.clock.SteadyMs)
		log.Cleaner.Backlog(mayPurge, func(backlog *commitlog.Backlog) {
			defer done()
			round := compact.Round{Access: compact.Access{Log: log}, Backlog: backlog, Settings: owned.spec.Config, NowMs: owned.thread.NowMs()}
			if backlog != nil {
				round.Producers = log.Producers()
				work = &cleaning{Round: round}
			} else if from, to, due := log.Cleaner.Unsearched(); due && maySearch {
				work = &cleaning{round, from, to}
			}
		})
	})
	return work
}

func (p cleaner) compact(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	work, options := p.planCleaning(), &p.handler.engine.options
	if work == nil {
		return
	}
	threads := options.Cleaner.Threads
	work.MapBytes = options.Cleaner.DedupeBufferBytes / int64(threads)
	work.Pace = pacer(ctx, options.Cleaner.MaxBytesPerSecond/float64(threads))
	work.OnHandler = func(run func(done func(error))) error { return p.withLog(work.Log, run) }
	began := time.Now()
	err := work.run()
	// Without a pause, a steady producer could have each round followed by the next.
	backoff := max(options.Cleaner.Backoff, shortestBackoff)
	p.compaction.noSearchBefore = time.Now().Add(max(backoff, restPerWork*time.Since(began)))
	if work.Backlog != nil {
		p.compaction.notBefore = time.Now().Add(backoff)
	}
	if err == nil || ctx.Err() != nil || errors.Is(err, commitlog.ErrOvertaken) {
		return
	}
	if segment.IsDamage(err) { // which is being repaired
		p.compaction.notBefore = p.compaction.noSearchBefore
		return
	}
	if reserve.NoRoom(err) && p.disk.reserve.Full() {
		p.compaction.notBefore = time.Now().Add(crampedCompactionDelay)
		return
	}
	// A log that has been cut or deleted meanwhile can make a read or a write fail in any way.
	overtaken := p.withLog(work.Log, func(done func(error)) { done(nil) })
	if overtaken == nil {
		p.compaction.notBefore = time.Now().Add(failedCompactionDelay)
		options.Logger.Error("cannot compact a partition; trying again later", "partition", p.folder, "error", err.Error())
	}
}

// withLog runs a function on the handler, if the partition still has the given log.
func (p cleaner) withLog(log *commitlog.Log, run func(done func(error))) error {
	return p.withFiles(func(current *commitlog.Log, done func(error)) {
		if current != log {
			done(commitlog.ErrOvertaken)
		} else {
			run(done)
		}
	})
}

// pacer returns a function that sleeps as much as holds its callers to a rate.
func pacer(ctx context.Context, bytesPerSecond float64) func(bytes int) error {
	const shortestSleep = 10 * time.Millisecond
	started, total := time.Now(), 0.0
	return func(bytes int) error {
		total += float64(bytes)
		if ahead := time.Duration(total/bytesPerSecond*float64(time.Second)) - time.Since(started); ahead > shortestSleep {
			pause(ctx, ahead)
		}
		return ctx.Err()
	}
}
