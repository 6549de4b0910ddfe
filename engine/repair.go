package engine

import (
	"context"
	"errors"
	"time"

	"millrace/engine/internal/commitlog"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/storage/damage"
)

// This file lets the server check a replica's files and repair them. What it has is for any goroutine but a handler's.

// ErrOvertaken says that a file has left its log, or that the log is offline. What was read of it means nothing.
var ErrOvertaken = commitlog.ErrOvertaken

const (
	// maxSuspects bounds the reports that wait. A reader that is held up reports again.
	maxSuspects = 256
	// settlePoll is how often a repair looks whether a file has been sealed and synced.
	settlePoll = 20 * time.Millisecond
)

// Suspect is a segment in which a read has met damage.
type Suspect struct {
	Partition *Partition
	Base      int64
}

// Suspects has one consumer. Readers of the damage wait until that has had it repaired.
func (e *Engine) Suspects() <-chan Suspect { return e.suspects }

// suspect may be called by any thread.
func (p *Partition) suspect(base int64) {
	select {
	case p.handler.engine.suspects <- Suspect{p, base}:
	default:
	}
}

// ID names the partition. Any thread may call it.
func (p *Partition) ID() metadata.PartitionID { return p.id }

// Topic returns the name of the partition's topic. Any thread may call it.
func (p *Partition) Topic() string { return p.topic }

// withFiles runs a function on the partition's thread, if the partition has a log, and returns what that gives to done.
func (p *Partition) withFiles(run func(log *commitlog.Log, done func(error))) (err error) {
	p.await(func(owned *ownedPartition, done func()) {
		finish := func(outcome error) {
			err = outcome
			done()
		}
		if owned.unavailable() != errcode.None {
			finish(ErrOvertaken)
		} else {
			run(owned.files(), finish)
		}
	})
	return err
}

func (p *Partition) withRepairer(run func(r commitlog.Repairer, done func(error))) error {
	return p.withFiles(func(log *commitlog.Log, done func(error)) { run(log.Repairer(), done) })
}

// File is a segment of a replica, as it was at one moment.
type File struct {
	*commitlog.Stored
	partition *Partition
}

// FileFrom returns the segment that holds an offset, or else the first after it, or nil.
func (p *Partition) FileFrom(offset int64) (file *File, err error) {
	err = p.withRepairer(func(r commitlog.Repairer, done func(error)) {
		if stored := r.FileFrom(offset); stored != nil {
			file = &File{stored, p}
		}
		done(nil)
	})
	return file, err
}

// whileHeld runs a function on the partition's thread, if the file is still in its log.
func (f *File) whileHeld(run func(r commitlog.Repairer, done func(error))) error {
	return f.partition.withRepairer(func(r commitlog.Repairer, done func(error)) {
		if err := r.Holds(f.Stored); err != nil {
			done(err)
		} else {
			run(r, done)
		}
	})
}

// change is whileHeld for a repair, after which the readers that wait try again.
func (f *File) change(run func(r commitlog.Repairer, done func(error))) error {
	return f.whileHeld(func(r commitlog.Repairer, done func(error)) {
		run(r, func(err error) {
			f.partition.onThread().repaired()
			done(err)
		})
	})
}

func (p *ownedPartition) repaired() {
	p.updateInventory()
	p.wakeWatchers()
}

// Current returns ErrOvertaken unless the file's name still stands for this file.
func (f *File) Current() error {
	return f.whileHeld(func(_ commitlog.Repairer, done func(error)) { done(nil) })
}

// Sound says that the file has been found without damage.
func (f *File) Sound() error {
	return f.whileHeld(func(r commitlog.Repairer, done func(error)) {
		r.Reopen(f.Stored)
		done(nil)
	})
}

// Patch writes sound batches over damaged ones of the same length.
func (f *File) Patch(position int, batches []byte) error {
	return f.change(func(r commitlog.Repairer, done func(error)) { r.Patch(f.Stored, position, batches, done) })
}

// CorrectEpochs makes the log's history agree with sound batches of the file.
func (f *File) CorrectEpochs(spans []epochs.Span) error {
	return f.change(func(r commitlog.Repairer, done func(error)) {
		r.CorrectEpochs(spans)
		done(nil)
	})
}

// Outcomes returns what the log remembers of the transactions that reach into the file.
func (f *File) Outcomes() (outcomes damage.Outcomes, err error) {
	err = f.whileHeld(func(r commitlog.Repairer, done func(error)) {
		r.Outcomes(f.Stored, func(known damage.Outcomes, err error) {
			outcomes = known
			done(err)
		})
	})
	return outcomes, err
}

// AdmitCompacted must precede a Rewrite with batches from an offset on, out of a replica that has compacted differently.
func (f *File) AdmitCompacted(from int64) error {
	return f.whileHeld(func(r commitlog.Repairer, done func(error)) { r.AdmitCompacted(from, done) })
}

// Settle ends the appends to the file, and describes it anew once it is on disk. It may have grown.
func (f *File) Settle(ctx context.Context) error {
	for {
		err := f.whileHeld(func(r commitlog.Repairer, done func(error)) {
			f.Stored = r.FileFrom(f.Base)
			if !f.Settled {
				r.Settle(f.Stored)
			}
			done(nil)
		})
		if err != nil || f.Settled {
			return err
		}
		if !pause(ctx, settlePoll) {
			return ctx.Err()
		}
	}
}

// Rewritten is what a new file needs besides its batches.
type Rewritten struct {
	// Aborted are the transactions that its markers abort.
	Aborted []producers.Aborted
	// PurgedBelow lies above the tombstones and markers that it lacks and the old file may have had, or is 0.
	PurgedBelow int64
}

// Rewrite replaces a settled file and its indexes, once the new ones are on disk. write is to add each batch.
func (f *File) Rewrite(write func(add func(batches []byte) error) (Rewritten, error)) (err error) {
	draft, err := f.Log().Folder.NewDraft([]commitlog.Extent{f.Extent()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, draft.Discard()) }()
	rewritten, err := write(draft.Append)
	if err != nil {
		return err
	}
	draft.Aborted, draft.PurgedBelow = rewritten.Aborted, rewritten.PurgedBelow
	if err := draft.Finish(); err != nil {
		return err
	}
	return f.change(func(r commitlog.Repairer, done func(error)) { r.Replace(f.Stored, draft, done) })
}

// Abandon has the whole replica treated as one that has lost records, for damage that cannot be repaired in its place.
func (f *File) Abandon(cause error) error {
	return f.whileHeld(func(_ commitlog.Repairer, done func(error)) {
		f.partition.onThread().asStorage().planTruncation(truncation{lost: cause})
		done(nil)
	})
}

// DamagedSmallFiles returns the names of the files that belong to no segment and differ from what the log knows.
// One that is just being written may be among them.
func (p *Partition) DamagedSmallFiles(read func(path string) ([]byte, error)) ([]string, error) {
	var expected *commitlog.SmallFiles
	err := p.withRepairer(func(r commitlog.Repairer, done func(error)) {
		expected = r.SmallFiles()
		done(nil)
	})
	if err != nil {
		return nil, err
	}
	return expected.Damaged(read)
}

// RewriteSmallFile starts to write one of those files again.
func (p *Partition) RewriteSmallFile(name string) error {
	return p.withRepairer(func(r commitlog.Repairer, done func(error)) { r.RewriteSmallFile(name, done) })
}
