package simulation

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"millrace/internal/errcode"
	"millrace/internal/txn"
)

const dataPartition = statePartition + 1

// script directs one producer's requests by hand. Broker 1 coordinates, and broker 4 leads the data partition.
type script struct {
	stage
	txn.Producer
}

const scriptedID = "scripted"

func playTransactions(t *testing.T, direct func(s *script)) {
	t.Helper()
	var trace bytes.Buffer
	w := newWorld(settings{
		brokerCount: 4, partitionCount: 2, minReplicas: 1, minISR: 2, applicationCount: 1, markerWaitMs: 500,
		sessionMs: 2000, maxLagMs: stageLagMs, latencyMs: 1, commitMs: 1, syncMs: forever, checkpointMs: forever, fetchRecords: 1000,
	}, rand.New(rand.NewPCG(1, 0)), &trace)
	err := attempt(func() {
		w.createTopic([]int32{1, 2, 3}, []int32{4})
		s := &script{stage: stage{w, w.ledgers[statePartition]}}
		s.awaitLeader(1)
		s.await("the data partition is led", func() bool { return w.ledgers[dataPartition].leader() != nil })
		s.Producer = s.ask(s.leader(), coordinate(func(m *txn.Machine, spareID int64, answer reply) {
			m.Init(txn.Init{ID: scriptedID, Current: txn.Nobody, TimeoutMs: patienceMs / 2, SpareID: spareID}, answer)
		})).Producer
		direct(s)
		w.recoverFully()
	})
	if err != nil {
		t.Fatalf("%v\n%s", err, &trace)
	}
}

func (s *script) ask(p *partition, serve func(*partition, reply)) txn.Result {
	var result *txn.Result
	serve(p, func(r txn.Result) { result = &r })
	s.await("there is a reply", func() bool { return result != nil })
	return *result
}

func (s *script) add() func(*partition, reply) {
	return coordinate(func(m *txn.Machine, _ int64, answer reply) {
		m.Add(scriptedID, s.Producer, []txn.Partition{{Topic: topicName, Index: dataPartition}}, func(code errcode.Code) { answer(coded(code)) })
	})
}

func (s *script) end(commit bool) func(*partition, reply) {
	return coordinate(func(m *txn.Machine, spareID int64, answer reply) {
		m.End(txn.End{ID: scriptedID, Producer: s.Producer, Commit: commit, SpareID: spareID}, answer)
	})
}

func (s *script) status() *txn.Status { return s.leader().shard.machine.Describe(scriptedID) }

// In the older protocol only their order tells a repeated EndTxn from that of the next transaction.
func TestRequestsThatWaitForMarkersKeepTheirOrder(t *testing.T) {
	playTransactions(t, func(s *script) {
		for range 20 {
			s.ask(s.leader(), s.add())
			s.end(true)(s.leader(), func(txn.Result) {})
			s.end(true)(s.leader(), func(txn.Result) {})
			s.expect(s.ask(s.leader(), s.add()).Code == errcode.None, "the next transaction begins")
			s.expect(len(s.status().Partitions) == 1 && !preparing(*s.status()), "the repeated EndTxn has left it open")
		}
	})
}

// A deposed coordinator that has nothing to write does not find out, and vouches for a transaction that has ended.
func TestDeposedCoordinatorDoesNotOpenATransaction(t *testing.T) {
	var result txn.Result
	playTransactions(t, func(s *script) {
		s.ask(s.leader(), s.add())
		s.block(metadataUpdates, controllerNode, 1, forever)
		s.block(metadataUpdates, controllerNode, 4, forever)
		s.handTo(2)
		s.ask(s.leader(), s.end(false))
		s.await("the transaction is aborted", func() bool { return !preparing(*s.status()) })

		late := content{batch: transactionalBatch(s.Producer, 0), producerID: s.ID, transaction: &transaction{id: scriptedID, Producer: s.Producer}}
		result = s.ask(s.broker(4).serving(dataPartition), func(p *partition, answer reply) {
			(&transactionalProduce{partition: p, content: late, answer: answer}).attempt()
		})
	})
	if result.Code != errcode.NotEnoughReplicas {
		t.Errorf("the late write got code %d, not one that a timely write could retry on", result.Code)
	}
}
