package txn

import (
	"slices"

	"millrace/internal/kafka/errcode"
)

// Result is the producer's identity from now on, or why it has none.
type Result struct {
	Producer
	Code errcode.Code
	// NeedsID asks for the same request again, with an unused producer id as its SpareID.
	NeedsID bool
}

func refuse(code errcode.Code) Result { return Result{Producer: Nobody, Code: code} }

// waiter is a request that has come while markers are being written.
type waiter struct{ retry, stopTimer func() }

// wait spares the client a round of backing off, if the markers take no longer than usual.
func (m *Machine) wait(t *transaction, retry, giveUp func()) {
	w := &waiter{retry: retry}
	place := t.waiters.PushBack(w)
	w.stopTimer = m.shard.Later(m.options.MarkerWait, func() {
		t.waiters.Remove(place)
		giveUp()
	})
}

// Init is an InitProducerId request. Current is Nobody unless a running producer wants a new epoch.
type Init struct {
	ID        string
	Current   Producer
	TimeoutMs int32
	SpareID   int64
}

// Init fences the id's earlier producers, aborts their transaction, and gives out the next epoch.
func (m *Machine) Init(request Init, reply func(Result)) {
	t := m.byID[request.ID]
	known := request.Current != Nobody && t != nil
	repeat := known && request.Current == t.previous && t.State != ongoing
	switch {
	case request.TimeoutMs <= 0 || int64(request.TimeoutMs) > m.options.MaxTimeout.Milliseconds():
		reply(refuse(errcode.InvalidTransactionTimeout))
	case known && request.Current != t.Producer && !repeat:
		reply(refuse(errcode.ProducerFenced))
	case !m.shard.Writable():
		reply(refuse(errcode.CoordinatorNotAvailable))
	case t != nil && !t.idle():
		if t.State == ongoing {
			m.fence(t)
		}
		m.wait(t, func() { m.Init(request, reply) }, func() { reply(refuse(errcode.ConcurrentTransactions)) })
	default:
		reply(m.begin(t, request, repeat))
	}
}

func (m *Machine) begin(t *transaction, request Init, repeat bool) Result {
	next := Status{ID: request.ID, Producer: Producer{request.SpareID, 0}, State: empty, TimeoutMs: request.TimeoutMs, StartedMs: -1, previous: Nobody, nextID: NoID}
	if t != nil {
		epoch := int(t.Epoch)
		next.previous = request.Current
		if !repeat {
			epoch++
		}
		if epoch < fencingEpoch {
			next.Producer = Producer{t.Producer.ID, int16(epoch)}
		}
	}
	if next.Producer.ID == NoID {
		return Result{NeedsID: true}
	}
	saved := m.trySave(next)
	if !saved {
		return refuse(errcode.PolicyViolation)
	}
	return Result{Producer: next.Producer}
}

// find returns the transaction of a producer that is its id's current one.
func (m *Machine) find(id string, producer Producer) (*transaction, errcode.Code) {
	t := m.byID[id]
	switch {
	case t == nil || t.Producer.ID != producer.ID:
		return nil, errcode.InvalidProducerIDMapping
	case t.Epoch != producer.Epoch || t.Epoch == fencingEpoch:
		return nil, errcode.ProducerFenced
	default:
		return t, errcode.None
	}
}

func (s *Status) has(p Partition) bool {
	_, found := slices.BinarySearchFunc(s.Partitions, p, Partition.Compare)
	return found
}

// Add makes partitions part of the producer's transaction, which begins with the first.
func (m *Machine) Add(id string, producer Producer, partitions []Partition, reply func(errcode.Code)) {
	t, code := m.find(id, producer)
	if known := m.byID[id]; known != nil && known.preparing() {
		isCurrentOrNextProducer := code == errcode.None || known.nextID == producer.ID
		if isCurrentOrNextProducer {
			known.waitingPartitions += len(partitions)
			m.wait(known, func() { m.Add(id, producer, partitions, reply) }, func() { reply(errcode.ConcurrentTransactions) })
			return
		}
	}
	if code != errcode.None {
		reply(code)
		return
	}
	addsNothing := t.State == ongoing && !slices.ContainsFunc(partitions, func(p Partition) bool { return !t.has(p) })
	if addsNothing {
		reply(errcode.None)
		return
	}
	next := t.Status
	if next.State != ongoing {
		next.State, next.StartedMs = ongoing, m.shard.NowMs()
	}
	next.Partitions = slices.Concat(t.Partitions, partitions)
	slices.SortFunc(next.Partitions, Partition.Compare)
	next.Partitions = slices.Compact(next.Partitions)
	if !m.shard.Writable() {
		reply(errcode.CoordinatorNotAvailable)
		return
	}
	saved := m.trySave(next)
	if !saved {
		reply(errcode.PolicyViolation)
		return
	}
	reply(errcode.None)
}

// Verify says of each partition whether it is part of the producer's transaction.
func (m *Machine) Verify(id string, producer Producer, partitions []Partition) []errcode.Code {
	t, code := m.find(id, producer)
	if code == errcode.None && t.preparing() {
		code = errcode.ConcurrentTransactions
	}
	codes := slices.Repeat([]errcode.Code{code}, len(partitions))
	for i, p := range partitions {
		if code == errcode.None && !t.has(p) {
			codes[i] = errcode.TransactionAbortable
		}
	}
	return codes
}

// Describe returns a copy of an id's status, or nil.
func (m *Machine) Describe(id string) *Status {
	if t := m.byID[id]; t != nil {
		return new(t.Status)
	}
	return nil
}

// List returns the status of every id, in no order.
func (m *Machine) List() []Status {
	all := make([]Status, 0, len(m.byID))
	for _, t := range m.byID {
		all = append(all, t.Status)
	}
	return all
}
