// Package txn is the transaction coordinator: a machine of package coordinator on __transaction_state.
//
//	Empty ─add→ Ongoing ─end→ PrepareCommit ─markers→ CompleteCommit
//	               └─end, timeout or fence→ PrepareAbort ─markers→ CompleteAbort
//
// A Prepare record is the decision. Markers go out once it is committed, and whoever leads the
// partition next sends them again. A complete transaction's id begins the next as an empty one does.
package txn

import (
	"cmp"
	"container/list"
	"context"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/config"
	"millrace/internal/coordinator"
	"millrace/internal/kafka/batch"
)

// Producer is one incarnation of a transactional id.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoID stands for no producer id.
const NoID = -1

// Nobody is the producer of a refusal, and of a request that names none.
var Nobody = Producer{NoID, -1}

// maxStatusBytes leaves the later states of a transaction room in the smallest segment.
const maxStatusBytes = 900 << 10

// fencingEpoch is never given to a producer, so that the one before it can still be fenced.
const fencingEpoch = math.MaxInt16

// Partition is one that a transaction writes to.
type Partition struct {
	Topic string
	Index int32
}

// Compare orders partitions by topic and index.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Index, other.Index))
}

// Marking is a marker and the partitions that it is for.
type Marking struct {
	batch.Marker
	// EpochPerTransaction says that the marker's epoch is above that of the transaction's batches.
	EpochPerTransaction bool
	Partitions          []Partition
}

// Shard is what a Machine needs of a *coordinator.Shard. The simulation has one of its own.
type Shard interface {
	Epoch() int32
	Context() context.Context
	Writable() bool
	Write(...coordinator.Record) error
	WhenCommitted(func())
	PostBrief(isBrief func() bool, run func())
	NowMs() int64
	Later(time.Duration, func()) (stop func())
}

// Options configure a Machine.
type Options struct {
	config.Transactions
	// Budget is shared by all machines of a broker.
	Budget *Budget
	// Mark must be brief. It calls done, on any thread, once every partition has the marker, and
	// tries until then or until the context ends.
	Mark func(ctx context.Context, marking Marking, done func())
}

// State is where a transaction stands.
type State = kmsg.TransactionState

const (
	empty          = kmsg.TransactionStateEmpty
	ongoing        = kmsg.TransactionStateOngoing
	prepareCommit  = kmsg.TransactionStatePrepareCommit
	prepareAbort   = kmsg.TransactionStatePrepareAbort
	completeCommit = kmsg.TransactionStateCompleteCommit
	completeAbort  = kmsg.TransactionStateCompleteAbort
)

// Status is what is stored of a transactional id.
type Status struct {
	ID string
	Producer
	State      State
	Partitions []Partition // sorted; replaced, never written to
	TimeoutMs  int32
	StartedMs  int64 // -1 before the first transaction
	UpdatedMs  int64

	previous            Producer // whose repeated request gets the same answer again
	nextID              int64    // the producer id that follows the markers, if the epochs have run out
	epochPerTransaction bool
}

func (s *Status) preparing() bool { return s.State == prepareCommit || s.State == prepareAbort }
func (s *Status) idle() bool      { return s.State != ongoing && !s.preparing() }

type transaction struct {
	Status
	stopTimeout func()    // nil unless it is ongoing
	waiters     list.List // of *waiter, in the order in which they came
	// waitingPartitions is at least as many as the waiters want to add.
	waitingPartitions int
}

// Machine coordinates the transactional ids of one partition. Its methods are for its shard's events.
type Machine struct {
	shard   Shard
	options Options
	byID    map[string]*transaction
}

// New returns a machine that is yet to be loaded.
func New(shard Shard, options Options) *Machine {
	m := &Machine{shard: shard, options: options, byID: make(map[string]*transaction)}
	options.Budget.register(m)
	return m
}

// Replay implements coordinator.Machine.
func (m *Machine) Replay(entry coordinator.Entry) error {
	if entry.Marker != nil {
		return nil
	}
	status, deleted, err := decode(entry.Record)
	if err == nil && deleted {
		m.drop(status.ID)
	} else if err == nil {
		m.apply(status)
	}
	return err
}

// Loaded takes up the transactions that an earlier leader left unfinished.
func (m *Machine) Loaded() {
	var unfinished []string
	for id, t := range m.byID {
		if !t.idle() {
			unfinished = append(unfinished, id)
		}
	}
	slices.Sort(unfinished)
	for _, id := range unfinished {
		m.drive(m.byID[id])
	}
	m.sweepLater()
}

func (m *Machine) sweepLater() {
	m.shard.Later(m.options.ExpirationInterval, func() {
		m.expire()
		m.sweepLater()
	})
}

// trySave stores a new status and acts on it, unless there is no room for it.
func (m *Machine) trySave(next Status) bool {
	next.UpdatedMs = m.shard.NowMs()
	record := encode(&next)
	if len(record.Value) > maxStatusBytes {
		return false
	}
	admitted := m.options.Budget.admits(m.growthTo(&next), next.UpdatedMs)
	if !admitted {
		return false
	}
	if err := m.shard.Write(record); err != nil {
		return false
	}
	m.drive(m.apply(next))
	return true
}

// save is for a status with no more partitions than the one it replaces.
func (m *Machine) save(next Status) {
	next.UpdatedMs = m.shard.NowMs()
	if err := m.shard.Write(encode(&next)); err != nil {
		panic(err)
	}
	m.drive(m.apply(next))
}

func (m *Machine) apply(status Status) *transaction {
	m.options.Budget.count(m, m.growthTo(&status))
	t := m.byID[status.ID]
	if t == nil {
		t = new(transaction)
		m.byID[status.ID] = t
	}
	t.Status = status
	return t
}

// drive starts what a state waits for.
func (m *Machine) drive(t *transaction) {
	if t.State != ongoing && t.stopTimeout != nil {
		t.stopTimeout()
		t.stopTimeout = nil
	} else if t.State == ongoing && t.stopTimeout == nil {
		remainingMs := min(t.StartedMs-m.shard.NowMs(), 0) + int64(t.TimeoutMs)
		t.stopTimeout = m.shard.Later(time.Duration(remainingMs)*time.Millisecond, func() { m.fence(t) })
	}
	if !t.preparing() {
		return
	}
	marker := batch.Marker{ProducerID: t.Producer.ID, ProducerEpoch: t.Epoch, Commit: t.State == prepareCommit, CoordinatorEpoch: m.shard.Epoch()}
	m.shard.WhenCommitted(func() {
		m.options.Mark(m.shard.Context(), Marking{marker, t.epochPerTransaction, t.Partitions}, func() {
			m.shard.PostBrief(t.isBrief, func() { m.complete(t) })
		})
	})
}
