package simulation

import (
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/coordinator"
	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/batch"
	"millrace/internal/state/epochs"
	"millrace/internal/state/producers"
)

const (
	ruleAbortedRead rule = "only committed transactions are read"
	ruleAtomicity   rule = "a transaction is read whole and once, or not at all"
	ruleLostCommit  rule = "an acknowledged commit is read"
	ruleLateWrite   rule = "a write stays in its own transaction"
	ruleHanging     rule = "every transaction ends"
	ruleFencing     rule = "a fenced producer commits nothing"
)

// transactions is the truth about a run's transactions, which no broker sees.
type transactions struct {
	applications []*application
	all          []*transaction
	running      int // instances
	lastID       int64
	// history is what the state partition held before the run.
	history []coordinator.Record
}

func (ts *transactions) newProducerID() int64 {
	ts.lastID++
	return ts.lastID
}

// transaction is what an application meant to be one.
type transaction struct {
	number int
	id     string
	txn.Producer
	fenced bool    // a newer instance had taken over when it began
	writes []int32 // the partition of each

	commitSent, acknowledged bool
	committedOn              []int32 // the partitions whose commit marker is committed
	read                     []int   // of its writes
}

func (t *transaction) String() string {
	return fmt.Sprintf("transaction %d of %s %+v", t.number, t.id, t.Producer)
}

// content is what a record stands for: a status in the state partition, and elsewhere a batch or a marker.
type content struct {
	producerID int64
	status     coordinator.Record

	batch       batch.Batch
	transaction *transaction // nil for a marker
	write       int
}

func (c *content) String() string {
	if marker, ok := c.batch.Marker(); ok {
		return fmt.Sprintf("marker %+v", marker)
	}
	return fmt.Sprintf("write %d of %v", c.write, c.transaction)
}

func (l *ledger) concerns(r record, producerID int64) bool {
	c := l.contents[r.id]
	return c != nil && c.producerID == producerID
}

// inventApplications comes before the topic, so that every coordinator loads the same history.
func (w *world) inventApplications() {
	for i := range w.applicationCount {
		a := &application{id: fmt.Sprintf("app-%d", i)}
		w.transactions.applications = append(w.transactions.applications, a)
		if w.chance(0.3) { // its epochs are about to run out
			value := kmsg.NewTxnMetadataValue()
			value.ProducerID, value.ProducerEpoch = w.transactions.newProducerID(), math.MaxInt16-int16(w.between(1, 8))
			key := kmsg.TxnMetadataKey{TransactionalID: a.id}
			w.transactions.history = append(w.transactions.history, coordinator.Record{Key: key.AppendTo(nil), Value: value.AppendTo(nil)})
		}
	}
}

func (w *world) acknowledgeCommit(t *transaction) {
	t.acknowledged = true
	w.note(transactionCommitted, "%v", t)
	if t.fenced {
		w.fail(ruleFencing, "%v has committed, though it began after a newer instance had taken over", t)
	}
}

// audit follows the transactions through the committed records, without the code that is on trial.
func (l *ledger) audit(r record) {
	c := l.contents[r.id]
	if c == nil || c.batch == nil {
		return
	}
	open := l.open[c.producerID]
	marker, isMarker := c.batch.Marker()
	switch {
	case !isMarker && open != nil && open != c.transaction:
		l.world.fail(ruleLateWrite, "partition %d has no marker between %v and %v", l.index, open, c)
	case !isMarker:
		l.open[c.producerID] = c.transaction
	case open != nil && marker.Commit:
		open.committedOn = append(open.committedOn, l.index)
	}
	if isMarker {
		delete(l.open, c.producerID)
	}
}

// readCommitted reads on as a read_committed consumer does, from a leader or a follower. The caller takes a turn.
func (l *ledger) readCommitted(p *partition) {
	if l.index != statePartition {
		request := p.newFetch(l.stable, epochs.None, epochs.None, committedReader{l})
		request.ReadCommitted = true
		request.start()
	}
}

type committedReader struct{ *ledger }

func (l committedReader) answered(p *partition, part *engine.FetchPart) {
	if part.Offset != l.stable {
		return
	}
	for sent := part.Records.Bytes(); len(sent) > 0; sent, l.stable = sent[sentRecordBytes:], l.stable+1 {
		c := l.contents[firstSent(sent).id]
		if c == nil || c.transaction == nil {
			continue
		}
		switch t := c.transaction; {
		case slices.ContainsFunc(part.Aborted, func(a producers.Aborted) bool {
			return a.ProducerID == c.producerID && a.FirstOffset <= l.stable && l.stable < a.LastOffset
		}):
			l.world.note(abortedSkipped, "%v", c)
		case !t.commitSent || !slices.Contains(t.committedOn, l.index):
			l.world.fail(ruleAbortedRead, "%v shows %v at offset %d", p, c, l.stable)
		case slices.Contains(t.read, c.write):
			l.world.fail(ruleAtomicity, "%v shows %v again at offset %d", p, c, l.stable)
		default:
			t.read = append(t.read, c.write)
		}
	}
}

// awaitCommits expects every application to get on once the faults have stopped.
func (w *world) awaitCommits() {
	sinceMs := w.nowMs
	for _, a := range w.transactions.applications {
		w.await("every application commits", func() bool { return a.committedMs > sinceMs })
	}
}

// settleTransactions lets the last ones end, and then compares what was read with what was promised.
func (w *world) settleTransactions() {
	w.await("the producers have stopped", func() bool { return w.transactions.running == 0 })
	w.runFor(maxStragglerMs)
	w.awaitUnder(ruleHanging, "the coordinator has ended every transaction", func() bool {
		p := w.ledgers[statePartition].leader()
		return p != nil && p.shard.current() && !slices.ContainsFunc(p.shard.machine.List(), func(s txn.Status) bool {
			return preparing(s) || s.State == kmsg.TransactionStateOngoing
		})
	})
	for _, l := range w.ledgers[statePartition+1:] {
		w.await("all replicas are equal and committed to their ends", l.converged)
		l.readToEnd(l.readCommitted)
		if l.stable < l.committed.End() {
			w.fail(ruleHanging, "readers of partition %d are held at offset %d, by %v", l.index, l.stable, l.contents[l.committed.list[l.stable].id])
		}
	}
	for _, t := range w.transactions.all {
		switch {
		case len(t.read) > 0 && len(t.read) < len(t.writes):
			w.fail(ruleAtomicity, "of %v, with writes to the partitions %v, only the writes %v were read", t, t.writes, t.read)
		case len(t.read) == 0 && t.acknowledged:
			w.fail(ruleLostCommit, "nothing of %v was read", t)
		}
	}
}
