package simulation

import (
	"errors"

	"millrace/engine"
	"millrace/internal/config"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
	"millrace/internal/storage/reserve"
	"millrace/segment"
)

const (
	roomAwaited Occurrence = "append waits for room"
	coldRead    Occurrence = "read waits for the disk"
	diskRefused Occurrence = "append refused by a full disk"
)

// openLog is the model of package commitlog: a folder while a process has it open. The engine uses it as an engine.Log
// and as an engine.DetachedLog. Its syncs are in log_syncs.go.
type openLog struct {
	*folder
	owner   *partition
	world   *world
	handler engine.LogHost // nil while it is detached

	committed  int64
	failure    error
	jobs       int
	writing    bool // what is staged
	makingRoom bool

	syncs   syncs
	writers writers
}

func (p *partition) newOpenLog(f *folder) *openLog {
	return &openLog{folder: f, owner: p, world: p.world, syncs: syncs{secured: f.synced, handed: f.synced}}
}

// A model without retention, expiry or several segments has little to say to these.

func (*openLog) First() int64                              { return 0 }
func (*openLog) SavedStart() int64                         { return 0 }
func (*openLog) RaiseStart(int64)                          {}
func (*openLog) RemoveDeleted() (int64, bool)              { return 0, false }
func (*openLog) Configure(config.Topic)                    {}
func (*openLog) Layout() uint32                            { return 0 }
func (*openLog) LastFile() (int64, bool)                   { return 0, true }
func (*openLog) ForgottenProducers() producers.Forgotten   { return producers.Forgotten{} }
func (*openLog) ForgetAsLeader(producers.Forgotten, int32) {}

func (l *openLog) Empty() bool       { return l.End() == 0 }
func (l *openLog) Size() int64       { return l.End() * sentRecordBytes }
func (l *openLog) CachedSize() int64 { return l.Size() }
func (l *openLog) Failure() error    { return l.failure }
func (l *openLog) Busy() bool        { return l.jobs > 0 || l.awaitsJournal() }
func (l *openLog) DropEmptyEpoch()   { l.history.DropFrom(l.End()) }

func (l *openLog) BeginEpoch(epoch int32) {
	l.confinePurge()
	l.history.Begin(epoch, l.End())
}

// SetCommitted is how the ledger learns of each move of a watermark.
func (l *openLog) SetCommitted(offset int64) {
	l.committed = offset
	if l.handler != nil {
		l.writers.table.Commit(offset)
		l.owner.host.disk.inventory[l.owner.index].outdated = false
		l.owner.ledger.checkWatermark(l.owner, offset)
	}
}

// startJob has something done on the disk, which takes up to a time.
func (l *openLog) startJob(limitMs int64, finish func()) {
	l.jobs++
	l.owner.host.startJob(limitMs, func() {
		l.jobs--
		finish()
		l.handler.Progressed()
	})
}

var errDiskFault = errors.New("the disk has refused a write")

// fail takes the log offline.
func (l *openLog) fail() {
	l.failure = errDiskFault
	l.owner.host.castDoubt()
	l.handler.Progressed()
}

// Append takes a batch that has its record's id in the place of its offset.
func (l *openLog) Append(b batch.Batch, info producers.BatchInfo) (engine.Appended, error) {
	r := record{uint64(b.BaseOffset()), l.history.Latest()}
	earlier, refusal := l.writers.table.Check(b, info)
	switch {
	case l.failure != nil:
		return engine.Appended{}, l.failure
	case refusal != nil:
		return engine.Appended{}, refusal
	case earlier != nil:
		l.world.note(batchRepeated, "%v, offset %d", l.owner, earlier.BaseOffset)
		return engine.Appended{BaseOffset: earlier.BaseOffset, NextOffset: earlier.LastOffset + 1}, nil
	}
	if err := l.ensureRoom(b.Control()); err != nil {
		return engine.Appended{}, err
	}
	b.Place(l.End(), r.epoch)
	if l.world.trace != nil {
		l.world.tracef("%v appends %+v at %d", l.owner, r, l.End())
	}
	l.store(r)
	return engine.Appended{BaseOffset: l.End() - 1, NextOffset: l.End()}, nil
}

// Copy makes the checks of commitlog.Copier that concern offsets and epochs.
func (l *openLog) Copy(sent []byte, leaderEpoch int32, _ int64) (used int, err error) {
	defer l.checkResumable(l.End())
	for ; used < len(sent) && l.failure == nil; used += sentRecordBytes {
		next := firstSent(sent[used:])
		switch {
		case next.epoch > leaderEpoch:
			return used, nil
		case next.offset != l.End() || next.epoch < l.history.At(l.End()-1):
			return used, errcode.Errorf(errcode.InvalidRecord, "%+v does not continue the log", next)
		}
		if err := l.ensureRoom(false); err != nil {
			return used, err
		}
		if next.epoch != l.history.Latest() {
			l.DropEmptyEpoch()
		}
		l.store(next.record)
		if next.removed {
			l.copiedGap()
		}
	}
	return used, l.failure
}

func (l *openLog) ensureRoom(isMarker bool) error {
	w := l.world
	switch {
	case l.makingRoom:
		return engine.ErrNotYet
	case l.owner.isEssential(): // Its coordinator waits for each append, which only a thread can.
	case l.owner.host.Full() && !isMarker:
		w.tally[diskRefused]++
		return reserve.ErrFull
	case w.storm != nil && w.chance(0.005):
		w.note(roomAwaited, "%v", l.owner)
		return l.makeRoom()
	}
	return nil
}

func (l *openLog) makeRoom() error {
	l.makingRoom = true
	l.startJob(l.world.journalSyncMs, func() { l.makingRoom = false })
	return engine.ErrNotYet
}

func (l *openLog) store(r record) {
	l.append(r)
	l.noteProducer(r)
	if l.owner.host.stagesWrites() {
		l.unwritten++
		l.startWrite()
	}
}

// startWrite has one round of what is staged written at a time.
func (l *openLog) startWrite() {
	if l.writing || l.unwritten == 0 {
		return
	}
	count := l.unwritten
	l.writing = true
	l.startJob(l.world.writeMs, func() {
		l.writing = false
		if l.failure == nil {
			l.unwritten -= count
			l.resumeSecuring()
			l.startWrite()
		}
	})
}

// Slice stops before a rotten record, as the checks of package segment do.
func (l *openLog) Slice(read segment.Read) (_ segment.Slice, moreLater bool, _ error) {
	w := l.world
	if read.Limit > l.Written() {
		w.fail(ruleWritten, "%v is read up to offset %d, and written up to %d", l.owner, read.Limit, l.Written())
	}
	if w.storm != nil && !read.Prefetched && w.chance(0.01) {
		return segment.Slice{}, false, segment.ErrCold
	}
	end := l.beforeRot(read.Offset, min(read.Limit, read.Offset+int64(read.MaxBytes/sentRecordBytes)))
	if end == read.Offset {
		return segment.Slice{}, false, l.owner.meetRot()
	}
	sent := l.read(read.Offset, end)
	return segment.Slice{Copy: sent, Length: len(sent), FirstBatchBytes: sentRecordBytes, NextOffset: end}, false, nil
}

func (l *openLog) Warm(_ segment.Read, done func(error)) {
	l.world.note(coldRead, "%v", l.owner)
	l.startJob(l.world.journalSyncMs, func() { done(nil) })
}

// Attach begins the log's time as an engine.Log.
func (l *openLog) Attach(handler engine.LogHost, _ *engine.Clock) engine.Log {
	l.handler, l.owner.log = handler, l
	l.restoreProducers()
	return l
}

// Detach ends that time.
func (l *openLog) Detach() engine.DetachedLog {
	l.handler, l.owner.log = nil, nil
	return l
}

// Truncate voids the log's entries in the journal. The segment must first have the records that remain.
func (l *openLog) Truncate(offset int64) (engine.DetachedLog, error) {
	if l.failure != nil {
		return nil, l.failure
	}
	l.world.note(truncation, "%v from %d to %d", l.owner, l.End(), offset)
	l.syncNow()
	l.key = noKey
	l.truncate(offset)
	l.owner.ledger.checkElectable()
	return l.Reopen()
}

// Reset takes no offset, as every log here starts at 0.
func (l *openLog) Reset(int64) (engine.DetachedLog, error) {
	if l.failure == nil && !l.Empty() {
		l.world.note(copiedAnew, "%v with %+v", l.owner, l.purge)
		l.purge, l.adopted = replica.Purge{}, false
	}
	return l.Truncate(0)
}

func (l *openLog) Reopen() (engine.DetachedLog, error) { return l.owner.newOpenLog(l.folder), nil }

func (l *openLog) Close() error {
	l.syncNow()
	l.checkpointed = l.synced
	l.Discard()
	return nil
}

func (l *openLog) Discard() { l.truncate(l.Written()) }
