package scrub

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"millrace/engine"
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/storage/damage"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/nudge"
)

const (
	// firstPassDelay leaves a new broker alone while it catches up.
	firstPassDelay = 10 * time.Minute
	// saveInterval is how much of a pass a crash can undo, beyond the segment at hand.
	saveInterval = 30 * time.Second
	// hungPoll is how often a pass looks whether its disk answers again.
	hungPoll = time.Second
	// A file that is just being written or replaced is looked at again, so many times and after such a pause.
	maxTries   = 4
	retryDelay = 200 * time.Millisecond
)

func (f *folder) requestPass() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.beginsAgain = true
	f.interrupt()
	nudge.Send(f.requested)
}

func (f *folder) passAtTimes(ctx context.Context) {
	defer f.save()
	for f.awaitPass(ctx) {
		passing, interrupt := context.WithCancel(ctx)
		if isNew := f.beginPass(interrupt); isNew {
			f.forgetOutdated()
		}
		if err := f.pass(passing); err == nil {
			f.update(func(s *state) { s.Running, s.Ended, s.DoneBytes = false, time.Now(), s.TotalBytes })
			f.save()
		}
		interrupt()
	}
}

// awaitPass reports false if the context has ended.
func (f *folder) awaitPass(ctx context.Context) bool {
	var due <-chan time.Time
	switch progress, interval := f.status().Progress, f.Settings.Interval; {
	case progress.Running:
		return ctx.Err() == nil
	case interval < 0:
	case progress.Began.IsZero():
		due = time.After(min(interval, firstPassDelay))
	default:
		due = time.After(interval - max(time.Since(progress.Began), 0)) // the clock may have been set back
	}
	select {
	case <-due:
	case <-f.requested:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// beginPass reports false if it takes up a pass that a restart has cut short.
func (f *folder) beginPass(interrupt func()) (isNew bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	isNew = f.beginsAgain || !f.state.Running
	if isNew {
		f.state.Progress = scrubbing.Progress{Running: true, Began: time.Now(), Ended: f.state.Ended}
		f.state.Replica, f.state.Offset, f.unsaved = replicaName{}, 0, true
	}
	f.beginsAgain, f.interrupt = false, interrupt
	select {
	case <-f.requested:
	default:
	}
	return isNew
}

func (n replicaName) compare(other replicaName) int {
	return cmp.Or(cmp.Compare(n.Topic, other.Topic), cmp.Compare(n.Partition, other.Partition))
}

// replicas returns those of the folder, in the order of a pass.
func (f *folder) replicas() (replicas []*engine.Partition) {
	for t := range f.Catalog.Current().Topics {
		for _, p := range t.LocalReplicas {
			if p.Dir() == f.dir {
				replicas = append(replicas, p)
			}
		}
	}
	slices.SortFunc(replicas, func(a, b *engine.Partition) int { return nameOf(a).compare(nameOf(b)) })
	return replicas
}

// pass fails only if the context ends.
func (f *folder) pass(ctx context.Context) error {
	replicas := f.replicas()
	var totalBytes int64
	for _, size := range f.Engine.Sizes(replicas) {
		totalBytes += max(size, 0)
	}
	var reached replicaName
	var offset int64
	f.update(func(s *state) { s.TotalBytes, reached, offset = totalBytes, s.Replica, s.Offset })
	walk := walk{folder: f, savedAt: time.Now()}
	for _, p := range replicas {
		switch order := nameOf(p).compare(reached); {
		case order < 0:
			continue
		case order > 0:
			offset = 0
		}
		if err := walk.replica(ctx, p, offset); err != nil && ctx.Err() == nil && !errors.Is(err, engine.ErrOvertaken) {
			f.Logger.Warn("cannot scrub a replica", "partition", logformat.FolderName(p.Topic(), p.ID().Partition), "error", err.Error())
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// walk is a pass at work.
type walk struct {
	*folder
	savedAt      time.Time
	transactions damage.Transactions // of the replica at hand
}

// replica checks the segments from an offset up to where the log ends now, and then the small files.
func (w *walk) replica(ctx context.Context, p *engine.Partition, offset int64) error {
	w.transactions = damage.Transactions{}
	for end, tries := int64(-1), 0; end < 0 || offset < end; {
		file, err := p.FileFrom(offset)
		if err == nil && file == nil {
			break
		}
		if err == nil {
			if end < 0 {
				end = file.LogEnd
			}
			err = w.segment(ctx, p, file)
		}
		if errors.Is(err, engine.ErrOvertaken) && w.mayTryAgain(ctx, p, &tries) {
			w.transactions = damage.Transactions{}
			continue
		}
		if err != nil {
			return err
		}
		offset, tries = file.End, 0
		w.reach(p, file)
	}
	return w.smallFiles(ctx, p)
}

// mayTryAgain waits first. It waits out a disk that hangs, or the pass would end without having read anything.
func (w *walk) mayTryAgain(ctx context.Context, p *engine.Partition, tries *int) bool {
	if p.OnHungDisk() {
		return pause(ctx, hungPoll) == nil
	}
	*tries++
	return *tries < maxTries && !p.OnFailedDisk() && pause(ctx, retryDelay) == nil
}

func (w *walk) reach(p *engine.Partition, file *engine.File) {
	w.update(func(s *state) {
		s.Replica, s.Offset, s.DoneBytes = nameOf(p), file.End, min(s.DoneBytes+int64(file.Bytes), s.TotalBytes)
	})
	if time.Since(w.savedAt) >= saveInterval {
		w.save()
		w.savedAt = time.Now()
	}
}

// segment leaves what it finds to a repair, which looks again before it believes it.
func (w *walk) segment(ctx context.Context, p *engine.Partition, file *engine.File) error {
	comparison := comparison{folder: w.folder, ctx: ctx, partition: p, file: file}
	var report damage.Report
	reader, err := damage.Open(file.Segment, pastCache(file), w.paced(ctx))
	if err == nil {
		defer reader.Close()
		report, err = reader.Examine(damage.Examination{Transactions: &w.transactions, Checkpointed: file.Checkpointed, Visit: comparison.add})
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := cmp.Or(file.Current(), err); err != nil {
		return err
	}
	if !report.Sound() {
		s := suspect{partition: p, base: file.Base, withAborts: report.AbortsDiffer}
		if failed := w.repair(ctx, s).failed; failed {
			w.queue.add(s)
		}
		return ctx.Err()
	}
	return comparison.finish()
}

// smallFiles believes a difference only if it lasts.
func (w *walk) smallFiles(ctx context.Context, p *engine.Partition) error {
	look := func() ([]string, error) {
		return p.DamagedSmallFiles(func(path string) ([]byte, error) { return damage.ReadFile(path, damage.Disk, w.paced(ctx)) })
	}
	// remaining returns those of some names that are damaged at each of several looks.
	remaining := func(names []string) ([]string, error) {
		for try := 0; try < maxTries && len(names) > 0; try++ {
			if err := pause(ctx, retryDelay<<try); err != nil {
				return nil, err
			}
			damaged, err := look()
			if err != nil {
				return nil, err
			}
			names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(damaged, name) })
		}
		return names, nil
	}
	suspected, err := look()
	if err != nil {
		return err
	}
	damaged, err := remaining(suspected)
	if err != nil {
		return err
	}
	finding := func(name string) scrubbing.Finding {
		return newFinding(p, name, 0, 0, "the file differs from what was written")
	}
	for _, name := range damaged {
		w.note(finding(name), scrubbing.Waiting, "")
		if err := p.RewriteSmallFile(name); err != nil {
			return err
		}
	}
	unwritten, err := remaining(damaged)
	for _, name := range damaged {
		if err == nil && !slices.Contains(unwritten, name) {
			w.note(finding(name), scrubbing.Repaired, "written again")
		}
	}
	return err
}
