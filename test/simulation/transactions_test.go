package simulation

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/errcode"
)

const dataPartition, otherPartition = statePartition + 1, statePartition + 2

// script directs one producer's requests by hand. Broker 1 coordinates, 4 leads the data partition and 3 the other.
type script struct {
	stage
	txn.Producer
	sequences [otherPartition + 1]int32
}

const scriptedID = "scripted"

func playTransactions(t *testing.T, direct func(s *script)) {
	t.Helper()
	var trace bytes.Buffer
	given := stageSettings()
	given.partitionCount, given.minReplicas, given.applicationCount, given.markerWaitMs = 3, 1, 1, 500
	w := newWorld(given, rand.New(rand.NewPCG(1, 0)), &trace)
	err := attempt(func() {
		w.createTopic([]int32{1, 2, 3}, []int32{4}, []int32{3})
		s := &script{stage: stage{w, w.ledgers[statePartition]}}
		s.awaitLeader(1)
		s.await("all partitions are led", func() bool {
			return w.ledgers[dataPartition].leader() != nil && w.ledgers[otherPartition].leader() != nil
		})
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

func (s *script) add(index int32) func(*partition, reply) {
	return coordinate(func(m *txn.Machine, _ int64, answer reply) {
		m.Add(scriptedID, s.Producer, []txn.Partition{{Topic: topicName, Index: index}}, func(code errcode.Code) { answer(coded(code)) })
	})
}

func (s *script) end(commit bool) func(*partition, reply) {
	return coordinate(func(m *txn.Machine, spareID int64, answer reply) {
		m.End(txn.End{ID: scriptedID, Producer: s.Producer, Commit: commit, SpareID: spareID}, answer)
	})
}

func (s *script) status() *txn.Status { return s.leader().shard.machine.Describe(scriptedID) }

// send has a partition's leader take the transaction's next write.
func (s *script) send(t *transaction, index int32) errcode.Code {
	written := content{batch: transactionalBatch(s.Producer, s.sequences[index]), producerID: s.ID, transaction: t, write: len(t.writes)}
	s.sequences[index]++
	t.writes = append(t.writes, index)
	return s.ask(s.ledgers[index].leader(), func(p *partition, answer reply) {
		(&transactionalProduce{partition: p, content: written, answer: answer}).attempt()
	}).Code
}

func (s *script) begin(indexes ...int32) *transaction {
	t := &transaction{number: len(s.transactions.all), id: scriptedID, Producer: s.Producer}
	s.transactions.all = append(s.transactions.all, t)
	for _, index := range indexes {
		s.ask(s.leader(), s.add(index))
		s.expect(s.send(t, index) == errcode.None, "the write is stored")
	}
	return t
}

// A decision that dies with its coordinator must have reached no partition, as the successor will abort.
func TestNoMarkerGoesOutForAnUncommittedDecision(t *testing.T) {
	playTransactions(t, func(s *script) {
		s.begin(dataPartition, otherPartition).commitSent = true
		s.sever(1, 2, forever)
		s.sever(1, 3, forever)
		s.end(true)(s.leader(), func(txn.Result) {})
		s.runFor(100)
		s.broker(1).kill()
		s.awaitLeader(2)
	})
}

func TestDeposedCoordinatorsMarkerDoesNotEndTheNextTransaction(t *testing.T) {
	playTransactions(t, func(s *script) {
		s.begin(dataPartition)
		s.block(transactionRequests, 1, 4, forever)
		s.ask(s.leader(), s.end(false))
		s.block(metadataUpdates, controllerNode, 1, forever)
		s.handTo(2)

		s.begin(dataPartition, otherPartition).commitSent = true
		s.block(transactionRequests, 1, 4, 0)
		s.runFor(2 * requestTimeoutMs)
		s.ask(s.leader(), s.end(true))
	})
}

// In the older protocol only their order tells a repeated EndTxn from that of the next transaction.
func TestRequestsThatWaitForMarkersKeepTheirOrder(t *testing.T) {
	playTransactions(t, func(s *script) {
		for range 20 {
			s.ask(s.leader(), s.add(dataPartition))
			s.end(true)(s.leader(), func(txn.Result) {})
			s.end(true)(s.leader(), func(txn.Result) {})
			s.expect(s.ask(s.leader(), s.add(dataPartition)).Code == errcode.None, "the next transaction begins")
			s.expect(len(s.status().Partitions) == 1 && !preparing(*s.status()), "the repeated EndTxn has left it open")
		}
	})
}

// A deposed coordinator that has nothing to write does not find out, and vouches for a transaction that has ended.
func TestDeposedCoordinatorDoesNotOpenATransaction(t *testing.T) {
	var code errcode.Code
	playTransactions(t, func(s *script) {
		s.ask(s.leader(), s.add(dataPartition))
		s.block(metadataUpdates, controllerNode, 1, forever)
		s.block(metadataUpdates, controllerNode, 4, forever)
		s.handTo(2)
		s.ask(s.leader(), s.end(false))
		s.await("the transaction is aborted", func() bool { return !preparing(*s.status()) })

		code = s.send(s.begin(), dataPartition)
	})
	if code != errcode.NotEnoughReplicas {
		t.Errorf("the late write got code %d, not one that a timely write could retry on", code)
	}
}

// In the older protocol, the next transaction's EndTxn looks like a repeat to a coordinator that has missed its start.
func TestDeposedCoordinatorDoesNotAcknowledgeTheNextTransaction(t *testing.T) {
	for _, commit := range []bool{true, false} {
		playTransactions(t, func(s *script) {
			s.begin(dataPartition).commitSent = commit
			s.ask(s.leader(), s.end(commit))
			s.await("the transaction is complete", func() bool { return !preparing(*s.status()) && s.converged() })
			deposed := s.leader()
			s.block(metadataUpdates, controllerNode, 1, forever)
			s.handTo(2)

			next := s.begin(dataPartition)
			next.commitSent = commit
			s.end(commit)(deposed, func(result txn.Result) {
				if result.Code == errcode.None {
					s.fail(ruleLostCommit, "%v has acknowledged the end of %v", deposed, next)
				}
			})
			s.runFor(requestTimeoutMs)
			s.ask(s.leader(), s.end(commit))
		})
	}
}
