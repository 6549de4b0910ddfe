// Package producers remembers the latest batches of a partition's idempotent producers, to tell a
// retry from a new batch and to refuse one that is out of order.
package producers

import (
	"maps"
	"math"

	"millrace/internal/batch"
	"millrace/internal/errcode"
)

// windowSize is how many requests a Kafka producer may have in flight.
const windowSize = 5

// Stored is a batch that is in the log.
type Stored struct {
	BaseOffset, LastOffset int64
	MaxTimestamp           int64
	lastSequence           int32
}

func (s *Stored) firstSequence() int32 {
	return (s.lastSequence - int32(s.LastOffset-s.BaseOffset)) & math.MaxInt32
}

type producer struct {
	epoch    int16
	window   [windowSize]Stored // the oldest first
	count    int
	activeMs int64 // by the broker's clock
}

func (p *producer) dueSequence() int32 { return (p.window[p.count-1].lastSequence + 1) & math.MaxInt32 }

// Table holds one partition's producers. The zero value is ready.
type Table struct{ byID map[int64]*producer }

// lastSequenceOf wraps around from 2^31-1 to 0, as sequence numbers do.
func lastSequenceOf(b batch.Batch) int32 {
	return (b.BaseSequence() + b.LastOffsetDelta()) & math.MaxInt32
}

// Check returns the stored batch that b repeats, or a refusal, or neither if b may be appended.
func (t *Table) Check(b batch.Batch) (*Stored, *errcode.Error) {
	if b.ProducerID() < 0 {
		return nil, nil
	}
	p := t.byID[b.ProducerID()]
	if p == nil {
		return nil, nil // its state may have expired, so it can begin at any sequence
	}
	var due int32
	switch epoch := b.ProducerEpoch(); {
	case epoch < p.epoch:
		return nil, errcode.Errorf(errcode.InvalidProducerEpoch, "producer %d sent epoch %d, and has since moved on to %d", b.ProducerID(), epoch, p.epoch)
	case epoch == p.epoch:
		for i := range p.count {
			if s := &p.window[i]; s.firstSequence() == b.BaseSequence() && s.lastSequence == lastSequenceOf(b) {
				return s, nil
			}
		}
		due = p.dueSequence()
	}
	if b.BaseSequence() != due {
		return nil, errcode.Errorf(errcode.OutOfOrderSequenceNumber, "producer %d sent sequence %d, where %d is due", b.ProducerID(), b.BaseSequence(), due)
	}
	return nil, nil
}

// Record notes a batch that has its place in the log.
func (t *Table) Record(b batch.Batch, nowMs int64) {
	if b.ProducerID() >= 0 {
		t.add(b.ProducerID(), b.ProducerEpoch(), Stored{b.BaseOffset(), b.LastOffset(), b.MaxTimestamp(), lastSequenceOf(b)}, nowMs)
	}
}

func (t *Table) add(id int64, epoch int16, stored Stored, activeMs int64) {
	p := t.byID[id]
	if p == nil {
		if t.byID == nil {
			t.byID = make(map[int64]*producer)
		}
		p = new(producer)
		t.byID[id] = p
	}
	// A break in the sequence means that the producer had expired, which a replay cannot see otherwise.
	if epoch != p.epoch || p.count > 0 && stored.firstSequence() != p.dueSequence() {
		*p = producer{epoch: epoch}
	}
	if p.count == windowSize {
		p.count = copy(p.window[:], p.window[1:])
	}
	p.window[p.count] = stored
	p.count++
	p.activeMs = activeMs
}

// Expire forgets the producers that have been silent since before the given time.
func (t *Table) Expire(beforeMs int64) {
	maps.DeleteFunc(t.byID, func(_ int64, p *producer) bool { return p.activeMs < beforeMs })
}
