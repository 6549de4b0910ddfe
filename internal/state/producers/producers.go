// Package producers is what a partition knows of those who write to it: their latest batches, to tell
// a retry from a new batch, and their open transactions, to find the last stable offset.
//
// It does no I/O and reads no clock. The same batches always lead to the same transactions.
package producers

import (
	"math"

	"millrace/internal/kafka/batch"
	"millrace/internal/sys/prefetch"
)

const (
	// windowSize is how many requests a Kafka producer may have in flight.
	windowSize = 5
	none       = -1
)

// Stored is a batch that is in the log.
type Stored struct {
	BaseOffset, LastOffset int64
	MaxTimestamp           int64
	lastSequence           int32
}

func (s *Stored) firstSequence() int32 {
	return (s.lastSequence - int32(s.LastOffset-s.BaseOffset)) & math.MaxInt32
}

// lastSequenceOf wraps around from 2^31-1 to 0, as sequence numbers do.
func lastSequenceOf(b batch.Batch) int32 {
	return (b.BaseSequence() + b.LastOffsetDelta()) & math.MaxInt32
}

type producer struct {
	id         int64
	epoch      int16
	window     [windowSize]Stored // the oldest first
	count      int
	timestamp  int64 // of its last batch or marker
	lastOffset int64 // of the same
	activeMs   int64 // when it was last heard, by the broker's clock

	openedAt, markedAt int64 // the offsets of its open transaction and of its last marker, or none
	coordinatorEpoch   int32

	previous, next *producer // in Table.open or Table.idle
}

func (p *producer) dueSequence() int32 {
	if p.count == 0 {
		return 0
	}
	return (p.window[p.count-1].lastSequence + 1) & math.MaxInt32
}

func (p *producer) remember(stored Stored) {
	// A break in the sequence means that the producer had expired, which a replay cannot see otherwise.
	if stored.firstSequence() != p.dueSequence() {
		p.count = 0
	}
	if p.count == windowSize {
		p.count = copy(p.window[:], p.window[1:])
	}
	p.window[p.count] = stored
	p.count++
}

// Table holds one partition's producers. The zero value is ready.
type Table struct {
	// Limit, unless it is 0, bounds the producers with an open transaction, and those without.
	// Of the latter, only one that is past retrying makes room.
	Limit  int
	budget *Budget

	byID  map[int64]*producer
	open  list // by the first offset of the transaction
	idle  list // by the last write
	ended []span

	forgottenBelow int64 // the markers of all forgotten producers lie below this offset
}

// Record notes a batch that has its place in the log. If it aborts a transaction, that is returned.
func (t *Table) Record(b batch.Batch, nowMs int64) (Aborted, bool) {
	if b.ProducerID() < 0 {
		return Aborted{}, false
	}
	p := t.touch(b.ProducerID(), b.ProducerEpoch(), b.MaxTimestamp(), nowMs)
	p.lastOffset = b.LastOffset()
	if b.Control() {
		return t.recordMarker(p, b)
	}
	p.remember(Stored{b.BaseOffset(), b.LastOffset(), b.MaxTimestamp(), lastSequenceOf(b)})
	if b.Transactional() && p.openedAt == none {
		t.begin(p, b.BaseOffset())
	}
	return Aborted{}, false
}

// touch finds or adds a producer that has just written.
func (t *Table) touch(id int64, epoch int16, timestamp, activeMs int64) *producer {
	p := t.byID[id]
	switch {
	case p == nil:
		t.makeRoom(forgottenPerNewcomer, activeMs)
		if t.byID == nil {
			t.byID = make(map[int64]*producer)
		}
		p = &producer{id: id, lastOffset: none, openedAt: none, markedAt: none, coordinatorEpoch: none}
		t.byID[id] = p
		t.idle.push(p)
		t.budget.add(1)
	case p.openedAt == none && t.idle.last != p:
		t.idle.remove(p)
		t.idle.push(p)
	}
	if epoch != p.epoch {
		p.epoch, p.count = epoch, 0
	}
	p.timestamp, p.activeMs = timestamp, activeMs
	return p
}

// Prefetch hints at what Check and Record read of a batch's producer.
func (t *Table) Prefetch(b batch.Batch) {
	if p := t.byID[b.ProducerID()]; p != nil {
		prefetch.Value(p)
	}
}

// Knows reports whether the table has a producer.
func (t *Table) Knows(id int64) bool { return t.byID[id] != nil }

// State is a producer as DescribeProducers shows it. What it lacks is -1.
type State struct {
	ID                             int64
	Epoch                          int16
	LastSequence, CoordinatorEpoch int32
	LastOffset, LastTimestamp      int64
	TransactionStart               int64
}

// States returns all producers.
func (t *Table) States() []State {
	states := make([]State, 0, len(t.byID))
	for p := range t.all {
		state := State{p.id, p.epoch, none, p.coordinatorEpoch, none, p.timestamp, p.openedAt}
		if p.count > 0 {
			state.LastSequence, state.LastOffset = p.window[p.count-1].lastSequence, p.window[p.count-1].LastOffset
		}
		states = append(states, state)
	}
	return states
}

func (t *Table) all(yield func(*producer) bool) {
	for _, l := range [...]*list{&t.open, &t.idle} {
		for p := range l.all {
			if !yield(p) {
				return
			}
		}
	}
}
