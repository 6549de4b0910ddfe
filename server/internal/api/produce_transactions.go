package api

import (
	"math"

	"millrace/engine"
	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/coordinators"
	"millrace/server/internal/wire"
)

// maxVerifications bounds the tries of a batch that markers keep overtaking.
const maxVerifications = 3

// transactionalProduce is a Produce request with a transactional id.
//
// A batch that continues an open transaction is stored at once. One that would open a transaction
// on its partition comes back from the engine, and goes there again once the transaction's
// coordinator has agreed. Until then the connection is held up, so that batches keep their order.
type transactionalProduce struct {
	*produceExchange
	id       string
	attempts int
	running  int // attempts that are not done
}

// attempt is one of the request's ways to the engine.
type attempt struct {
	request *transactionalProduce
	work    engine.Append
	places  []int // of each part in the request; -1 once a later attempt has taken it over
}

// submitTransactional makes the first attempt.
func (x *produceExchange) submitTransactional() {
	s := x.session
	s.conn.BlockBehind(&x.Exchange)
	first := (&transactionalProduce{produceExchange: x, id: string(x.request.TransactionalID)}).newAttempt()
	bumpsEpoch := x.header.Version >= wire.ProduceEpochPerTransaction
	needsVerification := bumpsEpoch || s.Settings.Transactions.VerifyPartitions
	for i, part := range x.work.Parts {
		part.Info.EpochPerTransaction = bumpsEpoch
		if !needsVerification {
			part.Info.Verified, part.Info.VerifiedSince, part.VerifiedInEpoch = true, math.MaxInt64, -1
		}
		first.add(part, i)
	}
	s.pinned.Append(&first.work)
}

func (x *transactionalProduce) newAttempt() *attempt {
	a := &attempt{request: x, work: engine.Append{AcksAll: x.work.AcksAll, TimeoutMs: x.work.TimeoutMs}}
	a.work.Parts, a.places = make([]engine.AppendPart, 0, len(x.work.Parts)), make([]int, 0, len(x.work.Parts))
	a.work.Stored, a.work.Done = a.stored, a.done
	x.attempts++
	x.running++
	return a
}

func (a *attempt) add(part engine.AppendPart, place int) {
	a.work.Parts, a.places = append(a.work.Parts, part), append(a.places, place)
}

func (a *attempt) stored() {
	x := a.request
	var next *attempt
	for i := range a.work.Parts {
		// The engine is done with an unverified part, but still has the others.
		if part := &a.work.Parts[i]; part.Unverified && (next != nil || x.attempts <= maxVerifications) {
			if next == nil {
				next = x.newAttempt()
			}
			next.add(engine.AppendPart{Partition: part.Partition, Batch: part.Batch, Info: part.Info, VerifiedInEpoch: part.VerifiedInEpoch}, a.places[i])
			a.places[i] = -1
		}
	}
	s := x.session
	if next == nil {
		x.releaseFrame()
		s.conn.Unblock()
		s.conn.Regulate()
		return
	}
	next.verify()
}

func producerOf(b batch.Batch) txn.Producer {
	return txn.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}
}

// verify asks the coordinator about the parts, and then sends them to the engine again.
func (a *attempt) verify() {
	x, parts := a.request, a.work.Parts
	s, transactions := x.session, x.session.Coordinators.Transactions
	partitions := make([]txn.Partition, len(parts))
	for i, place := range a.places {
		partitions[i] = txn.Partition{Topic: x.topics[place].Name, Index: x.response.Partitions[place].Index}
	}
	producer, deposedAt := producerOf(parts[0].Batch), transactions.NextCoordinatorEpoch(x.id)
	err := transactions.StartVerifying(x.id, producer, partitions, parts[0].Info.EpochPerTransaction, func(codes []errcode.Code) {
		s.handler.Respond(func() {
			a.applyVerdict(codes, producer, deposedAt)
			s.pinned.Append(&a.work)
		})
	})
	if err != nil {
		for i := range parts {
			parts[i] = refusedPart(refusedByStop.Code, refusedByStop.Message)
		}
		s.pinned.Append(&a.work)
	}
}

// applyVerdict refuses the parts that the coordinator has not confirmed.
func (a *attempt) applyVerdict(codes []errcode.Code, producer txn.Producer, deposedAt int32) {
	x, parts := a.request, a.work.Parts
	for i, code := range codes {
		code = coordinators.ProducersCode(code, x.header.Version >= wire.ProduceAbortable)
		switch {
		case producerOf(parts[i].Batch) != producer:
			parts[i] = refusedPart(errcode.InvalidProducerIDMapping, "the request's batches are from more than one producer")
		case code == errcode.None:
			parts[i].Info.Verified, parts[i].Info.DeposedAt = true, deposedAt
		case code == errcode.InvalidTxnState || code == errcode.TransactionAbortable:
			parts[i] = refusedPart(code, "the partition has not been added to the transaction")
		case coordinators.IsAway(code), code == errcode.ConcurrentTransactions && !parts[i].Info.EpochPerTransaction:
			parts[i] = refusedPart(errcode.NotEnoughReplicas, "the transaction's coordinator cannot confirm the partition now")
		default:
			parts[i] = refusedPart(code, "")
		}
	}
}

func (a *attempt) done() {
	x := a.request
	for i, place := range a.places {
		if place >= 0 {
			x.work.Parts[place] = a.work.Parts[i]
		}
	}
	x.running--
	if x.running == 0 {
		x.Finish()
	}
}
