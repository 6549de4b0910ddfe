package txn

import "millrace/internal/kafka/errcode"

// End is an EndTxn request.
type End struct {
	ID string
	Producer
	Commit bool
	// EpochPerTransaction has the end raise the producer's epoch, so that no late request of this
	// transaction can be taken for one of the next (KIP-890).
	EpochPerTransaction bool
	SpareID             int64
}

// End decides a transaction. The reply does not wait for the markers.
func (m *Machine) End(request End, reply func(Result)) {
	t, code := m.find(request.ID, request.Producer)
	known := m.byID[request.ID]
	isDecided := known != nil && known.State != ongoing && known.State != empty
	repeat := request.EpochPerTransaction && isDecided && known.previous == request.Producer
	if repeat {
		t, code = known, errcode.None
	}
	if code != errcode.None {
		reply(refuse(code))
		return
	}
	// Where each end raises the epoch, a request in the current epoch cannot be about a transaction that is decided.
	isForUndecided := request.EpochPerTransaction && !repeat
	contradictsPrepared := request.Commit != (t.State == prepareCommit)
	contradictsCompleted := request.Commit != (t.State == completeCommit)
	switch {
	case t.preparing() && !isForUndecided && contradictsPrepared:
		reply(refuse(errcode.InvalidTxnState))
	case t.preparing():
		m.wait(t, func() { m.End(request, reply) }, func() { reply(refuse(errcode.ConcurrentTransactions)) })
	case t.State == ongoing, isForUndecided && !request.Commit:
		// A producer that cannot know whether its first batch arrived aborts all the same.
		reply(m.decide(t, request))
	case t.State == empty, isForUndecided, contradictsCompleted:
		reply(refuse(errcode.InvalidTxnState))
	case !request.EpochPerTransaction:
		reply(m.confirm(t))
	case t.Epoch != fencingEpoch:
		reply(Result{Producer: t.Producer})
	case request.SpareID == NoID:
		reply(Result{NeedsID: true})
	default: // it timed out in its last epoch
		next := t.Status
		next.Producer = Producer{request.SpareID, 0}
		m.save(next)
		reply(Result{Producer: next.Producer})
	}
}

// confirm answers a repeat in the older protocol. To a deposed coordinator, the end of a later transaction looks just the
// same. So the status is written again, and the reply waits for a commit that only the true coordinator gets.
func (m *Machine) confirm(t *transaction) Result {
	if !m.shard.Writable() {
		return refuse(errcode.CoordinatorNotAvailable)
	}
	m.save(t.Status)
	return Result{Producer: t.Producer}
}

func (m *Machine) decide(t *transaction, request End) Result {
	if !m.shard.Writable() {
		return refuse(errcode.CoordinatorNotAvailable)
	}
	next := t.Status
	next.State, next.epochPerTransaction = prepareAbort, request.EpochPerTransaction
	if request.Commit {
		next.State = prepareCommit
	}
	if t.State != ongoing {
		next.StartedMs = m.shard.NowMs()
	}
	if request.EpochPerTransaction {
		next.previous = t.Producer
		next.Epoch++
	}
	following := next.Producer
	if next.Epoch == fencingEpoch {
		if request.SpareID == NoID {
			return Result{NeedsID: true}
		}
		next.nextID, following = request.SpareID, Producer{request.SpareID, 0}
	}
	m.save(next)
	return Result{Producer: following}
}

// fence aborts an ongoing transaction against its producer's will.
func (m *Machine) fence(t *transaction) {
	next := t.Status
	next.State, next.previous, next.epochPerTransaction = prepareAbort, t.Producer, true
	next.Epoch++
	m.save(next)
}

// complete follows the markers.
func (m *Machine) complete(t *transaction) {
	next := t.Status
	next.State, next.Partitions = completeAbort, nil
	if t.State == prepareCommit {
		next.State = completeCommit
	}
	if t.nextID != NoID {
		next.Producer, next.nextID = Producer{t.nextID, 0}, NoID
	}
	m.save(next)
	t.waitingPartitions = 0
	// In order, or a repeated EndTxn could end the transaction that a later request begins.
	for range t.waiters.Len() {
		w := t.waiters.Remove(t.waiters.Front()).(*waiter)
		w.stopTimer()
		w.retry()
	}
}
