package simulation

import (
	"slices"

	"millrace/engine"
	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
)

const maxVerifications = 3

// appendBatch calls done in an event of its own, once the batch, or the one that it repeats, is committed or refused.
func (p *partition) appendBatch(c content, info producers.BatchInfo, verifiedInEpoch int32, done func(*engine.AppendPart)) {
	c.batch = slices.Clone(c.batch)
	request := &engine.Append{
		AcksAll: true, TimeoutMs: p.world.writeTimeoutMs, Stored: func() {},
		Parts: []engine.AppendPart{{Partition: p.handle, Batch: p.ledger.enter(&c, c.batch), Info: info, VerifiedInEpoch: verifiedInEpoch}},
	}
	request.Done = func() { p.host.after(0, func() { done(&request.Parts[0]) }) }
	p.world.tracef("%v is given %v as record %d", p, &c, p.ledger.lastID)
	p.host.engine.Thread().Append(request)
	p.host.turn()
}

// enter gives some content the id of a new record, and returns the batch that carries that.
func (l *ledger) enter(c *content, b batch.Batch) batch.Batch {
	id := l.newID()
	l.contents[id] = c
	b.Place(int64(id), 0)
	return b
}

func (p *partition) writeMarker(marking txn.Marking, answer reply) {
	c := content{batch: marking.Batch(p.world.nowMs), producerID: marking.ProducerID}
	p.appendBatch(c, producers.BatchInfo{EpochPerTransaction: marking.EpochPerTransaction}, -1, func(part *engine.AppendPart) {
		if part.Code != errcode.None && !retriable(part.Code) {
			p.world.note(markerRefused, "%v: %v", p, part.Code)
		}
		answer(coded(part.Code))
	})
}

// wouldMistake reports that a marker of the older protocol has come after its transaction was completed,
// and that not even its coordinator's epoch gives it away. The package comment rules that out.
func (p *partition) wouldMistake(marking txn.Marking, decision int64) bool {
	states := p.world.ledgers[statePartition]
	since := states.committed.list[min(decision+1, states.committed.End()):]
	return !marking.EpochPerTransaction &&
		slices.ContainsFunc(since, func(r record) bool { return states.concerns(r, marking.ProducerID) }) &&
		!slices.ContainsFunc(p.log.writers.table.States(), func(s producers.State) bool {
			return s.ID == marking.ProducerID && s.CoordinatorEpoch > marking.CoordinatorEpoch
		})
}

// transactionalProduce is a request on its ways between a partition and the coordinator, as in the server.
type transactionalProduce struct {
	*partition
	content
	answer reply

	info            producers.BatchInfo
	verifiedInEpoch int32
	verifications   int
}

func (x *transactionalProduce) attempt() {
	x.appendBatch(x.content, x.info, x.verifiedInEpoch, func(part *engine.AppendPart) {
		if !part.Unverified || x.verifications == maxVerifications {
			x.answer(coded(part.Code))
			return
		}
		if part.Info.Verified {
			x.world.note(verificationOvertaken, "%v", x.partition)
		}
		x.info, x.verifiedInEpoch = part.Info, part.VerifiedInEpoch
		x.verify()
	})
}

func (x *transactionalProduce) verify() {
	x.verifications++
	x.info.DeposedAt = x.host.image.TopicByID(topicID).Partitions[statePartition].LeaderEpoch + 1
	t, partitions := x.transaction, []txn.Partition{{Topic: topicName, Index: x.index}}
	x.host.request(statePartition, coordinate(func(m *txn.Machine, _ int64, answer reply) {
		if x.info.EpochPerTransaction {
			m.Add(t.id, t.Producer, partitions, func(code errcode.Code) { answer(coded(code)) })
		} else {
			answer(coded(m.Verify(t.id, t.Producer, partitions)[0]))
		}
	}), func(result txn.Result) {
		x.info.Verified = result.Code == errcode.None
		if !x.info.Verified {
			x.answer(result)
			return
		}
		var delayMs int64
		if x.world.storm != nil && x.world.chance(0.3) { // its goroutine is slow
			delayMs = x.world.between(1, requestTimeoutMs)
		}
		x.host.after(delayMs, x.attempt)
	})
}

func transactionalBatch(producer txn.Producer, sequence int32) batch.Batch {
	header := batch.Plain()
	header.Transactional, header.ProducerID, header.ProducerEpoch, header.BaseSequence = true, producer.ID, producer.Epoch, sequence
	return batchOf(header)
}
