package commitlog

import (
	"errors"

	"millrace/internal/config"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/internal/storage/reserve"
	"millrace/segment"
)

// ErrNotYet says that room is being made. The append is to be tried again after Host.Progressed.
var ErrNotYet = errors.New("the log is making room")

// Appended is where a batch lies.
type Appended struct {
	BaseOffset, NextOffset int64
	// Timestamp is what Kafka reports as the log append time: -1 unless the broker set the time,
	// or the batch is a retry.
	Timestamp int64
}

// Append gives a valid batch its offsets and stores it, or finds it stored already.
// The error is ErrNotYet, an *errcode.Error for the producer, or a storage error.
func (l *Log) Append(b batch.Batch, info producers.BatchInfo) (Appended, error) {
	if l.failure != nil {
		return Appended{}, l.failure
	}
	if limit := l.options.Config.SegmentBytes; len(b) > limit {
		return Appended{}, errcode.Errorf(errcode.RecordListTooLarge, "the batch has %d bytes, and segment.bytes is %d", len(b), limit)
	}
	earlier, refusal := l.producers.Check(b, info)
	if refusal != nil {
		return Appended{}, refusal
	}
	if earlier != nil { // a retry
		return Appended{earlier.BaseOffset, earlier.LastOffset + 1, earlier.MaxTimestamp}, nil
	}
	if refusal := l.producers.CheckRoom(b, info, l.clock.WallMs); refusal != nil {
		l.warnOfRefusedProducers()
		return Appended{}, refusal
	}
	f := l.files.active()
	if err := l.ensureRoom(f, b, len(b)); err != nil {
		return Appended{}, err
	}
	b.Place(l.end, l.epochs.Latest())
	if err := l.store(f, b); err != nil {
		return Appended{}, err
	}
	l.record(f, b, l.clock.WallMs)
	appended := Appended{b.BaseOffset(), l.end, batch.NoTimestamp}
	if l.options.Config.LogAppendTime {
		appended.Timestamp = b.MaxTimestamp()
	}
	return appended, nil
}

// ensureRoom returns nil if the batch can go into f now. Otherwise it has what is missing started,
// with room for wantedBytes: the batch and those that are known to follow.
func (l *Log) ensureRoom(f *logFile, b batch.Batch, wantedBytes int) error {
	if b.Control() {
		wantedBytes = len(b) // the records behind a marker have no claim on the reserve
	} else if l.Folder.rationed() {
		return reserve.ErrFull
	}
	open := f != nil && f.segment != nil
	roll := f == nil || l.room.rolling || open && l.mustRoll(f, b)
	hasRoom := open && !roll && f.segment.Size()+len(b) <= f.segment.Reserved()
	switch {
	case !hasRoom:
		return l.room.makeRoom(f, b, wantedBytes, roll)
	case f.cacheNode.draining || l.stageIsFull():
		return ErrNotYet
	}
	return nil
}

// mustRoll reports whether a batch needs another file than f, which is open.
func (l *Log) mustRoll(f *logFile, b batch.Batch) bool {
	if f.segment.Size() == 0 {
		return false
	}
	first, _ := f.segment.Timestamps()
	return f.tooOld(first, b, &l.options.Config, l.clock.WallMs) || !f.segment.Fits(b) || f.segment.Size()+len(b) > l.options.Config.SegmentBytes
}

// tooOld reports whether a batch needs another file than f, whose first batch has the given timestamp.
// It applies segment.ms. It also makes sure that a file with a batch that lacks a timestamp begins with one.
func (f *logFile) tooOld(firstTimestamp int64, b batch.Batch, settings *config.Topic, nowMs int64) bool {
	var ageMs int64
	if f.segment.Size() > 0 {
		ageMs = nowMs - f.firstWriteMs
	}
	if firstTimestamp >= 0 {
		if b.MaxTimestamp() < 0 {
			return true
		}
		ageMs = max(ageMs, b.MaxTimestamp()-firstTimestamp)
	}
	limit := settings.SegmentMs
	if settings.Compacts {
		limit = min(limit, settings.MaxCompactionLagMs)
	}
	return ageMs > limit-int64(f.jitter*float64(min(settings.SegmentJitterMs, limit/2)))
}

// store writes batches that f has room for, and moves the log's end. It may return ErrNotYet.
func (l *Log) store(f *logFile, batches []byte) error {
	if f.segment.Size() == 0 {
		f.firstWriteMs = l.clock.WallMs
	}
	var err error
	if l.options.Stage != nil {
		l.stage(f, batches)
	} else {
		err = f.segment.Append(batches, l.clock.SteadyMs)
	}
	if errors.Is(err, segment.ErrExtending) {
		return ErrNotYet
	}
	if err != nil {
		l.fail(err)
		return err
	}
	l.end, l.appendedBytes = f.segment.NextOffset(), l.appendedBytes+int64(len(batches))
	f.cacheNode.usedMs, f.modifiedMs = l.clock.SteadyMs, l.clock.WallMs
	size, reserved := f.segment.Size(), f.segment.Reserved()
	runsLow := reserved-size < step(size)/2 && reserved < f.segment.MaxBytes()
	if runsLow {
		l.room.growAhead(f.segment)
	}
	return nil
}

// step returns by how much a file of some size grows next.
func step(size int) int { return min(max(size, firstStepBytes), largestStepBytes) }

// record notes the producer of a batch that has been stored in f.
func (l *Log) record(f *logFile, b batch.Batch, heardMs int64) {
	aborted, aborts := l.producers.Record(b, heardMs)
	if aborts {
		f.aborts.entries, l.Aborts.any = append(f.aborts.entries, aborted), true
	}
}
