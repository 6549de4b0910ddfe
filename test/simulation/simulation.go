// Package simulation runs a cluster through faults, on one goroutine and a simulated clock. A seed decides everything, so a run
// can be repeated exactly.
//
// # What is driven, and what is modelled
//
// Each broker has a real engine, an engine.Stepped. So the code that ships does the appends and their acknowledgements, the high
// watermark, roles, proposals of an ISR, both ends of a fetch, truncation, write.caching and flush.messages, the inventory's entries,
// loss, refill and salvage, and all that the engine does about a disk that hangs, fails or is full. The state machines are real
// too: metadata, liveness, replica (with the rules for what a broker reports of its replicas), epochs, txn and producers.
//
// The rest is modelled, and its real code is left to the tests of real files and processes:
//
//   - All below engine.Medium: package commitlog with its staging, syncs, journal, recovery and compaction (log*.go, journal.go,
//     disk.go), the inventory's file (inventory.go), and how a disk is found to hang (disk_faults.go).
//   - The finding and the repair of rot (rot.go). Its real code reads files throughout.
//   - The server: applying metadata (process.go), when a follower asks (fetcher.go), the retries of reports (reports.go).
//   - Raft, which is one ordered log that commits late, is at times without a leader, and reaches each broker late.
//
// A broker has one handler and one disk. There are no sockets, groups, retention or expiry of producers.
//
// # Faults
//
// Messages are delayed, reordered, lost and repeated. Brokers are cut off, paused, stopped and killed, and lose power, alone or
// all at once. Partitions are reassigned and go back to preferred leaders. Every run has at least one fault of a disk:
//
//   - It hangs, so that no write or sync ends. If that lasts, the replicas are suspended, and resumed when it returns.
//   - A write, a sync, the journal or the whole disk fails. Or the disk is full for a time.
//   - It is wiped, or loses a replica's folder, whole or from some offset on.
//   - A committed record rots. It is repaired from another replica, or else the whole replica is refilled.
//
// Some brokers stage their writes, as those with several disks do. A kill then takes what is not written, and the inventory lags.
//
// # What is checked
//
//   - An acknowledged acks=all record is committed at its offset, and every replica in the ISR or the ELR
//     holds all committed records. Enough such replicas remain to survive the damage that is still allowed.
//   - Replicas agree below their high watermarks.
//   - What a consumer has read stays, and the latest offset of ListOffsets never goes back.
//   - No reader is given a record that is rotten or not yet written, and no consumer one that is not committed.
//   - No replica is taken to have lost records unless it has, and none is resumed unless it can serve.
//   - Once the faults stop, every ISR fills, a new write is acknowledged, all logs become equal and free of rot, and a
//     consumer gets every committed record.
//
// # Durability
//
// A partition is durable, caches its writes, or switches between the two amid the faults. Syncs take time, and
// fetching goes on meanwhile. Small appends share a journal on each disk, whose entries carry their log's key;
// checkpoints free it, and a start replays it. The journal fills and fails, and a failed sync
// leaves records in the page cache that the disk lacks.
//
//   - Every replica of a durable partition that could be elected has all committed records on its disk, at every
//     moment. So has any other that its broker would list as synced.
//   - After a power cut of the whole cluster, every partition gets a leader without an unclean election, unless it
//     caches its writes and has just lost a disk or a folder too. A durable one does so while q-1 brokers, as defined
//     below, are still down.
//
// # Compaction
//
// In half of the seeds, some records are tombstones, each replica compacts and purges on a clock of its own, and
// brokers stay away for longer than their leaders wait. No replica may then hold a record without its tombstone.
//
// # Transactions
//
// In every fourth seed, partition 0 holds a transaction coordinator's log, and producers of both protocol generations
// write to the others. They commit, abort, stall past their timeout, crash, run out of epochs and are replaced while
// they still run. The server's part, which is verifying a partition and sending markers, is modelled.
//
//   - A read_committed consumer gets only committed transactions, each whole and once, and every acknowledged one.
//   - No write lands in another transaction, and a fenced producer commits nothing.
//   - Once the faults stop, every producer commits again and no transaction stays open.
//
// The older protocol has one epoch for many transactions, so it cannot tell a late EndTxn or marker from the next
// transaction's, here or in Kafka. For its producers those two are dropped. Under KIP-890 any request may be late.
//
// # The bound on lost data
//
// Let q be min.insync.replicas, or the smallest replica count that a partition may be given if that is lower.
// At most q-1 brokers are damaged at once for each partition. A broker is damaged by a wipe, a log that fails or is lost, or
// a power cut that finds its replica not synced, and stays so until it has registered again and the ISR has q members.
// If q is above 1, it is also damaged by stopping before it has learnt of its own registration, since the controller then
// cannot tell that it has lost nothing. A rotten record is damage until it is repaired.
// For a partition that is always durable, the bound holds back only wipes, lost folders and rot.
// A power cut of the whole cluster is not held back either; a partition that it takes beyond the bound need only recover.
// No other fault is limited: all brokers may be killed together. Of late messages only one is ruled out,
// a registration that reaches the controller after the disk it speaks for was wiped. Of lost folders, those are ruled out that
// lack only records of which a lagging inventory has not heard, since no start can tell.
//
// Seven runs in ten are at feature level 2, two raise it amid the faults, and one holds level 1.
// One in ten of the runs without transactions has no bound and allows unclean elections; it checks only recovery.
//
// # Running it
//
//	go test ./test/simulation                               a few hundred seeds, and the scenarios
//	go test ./test/simulation -sim.duration 1m              new seeds for a minute
//	go test ./test/simulation -sim.seeds 10000              seeds 1 to 10000
//	go test ./test/simulation -run TestSeeds -sim.replay 7  one seed, with a trace
//	go test ./test/simulation -run Mutants -sim.mutants     removes safety rules, and expects failures
package simulation

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"

	"millrace/internal/state/metadata"
)

// Occurrence is a fault, or something that faults lead to.
type Occurrence string

const (
	lostMessage          Occurrence = "lost message"
	repeatedMessage      Occurrence = "repeated message"
	delayedMessage       Occurrence = "delayed message"
	electionFromISR      Occurrence = "election from the ISR"
	electionFromELR      Occurrence = "election from the ELR"
	electionOfLastResort Occurrence = "election of last resort"
	isrShrank            Occurrence = "ISR shrank"
	isrGrew              Occurrence = "ISR grew"
	replicaRemoved       Occurrence = "replica removed"
	truncation           Occurrence = "truncation"
	offsetWithheld       Occurrence = "latest offset withheld"
	acknowledgement      Occurrence = "acknowledgement"
	recordConsumed       Occurrence = "record consumed"

	transactionCommitted  Occurrence = "transaction committed"
	abortedSkipped        Occurrence = "aborted record skipped"
	decisionInherited     Occurrence = "decided transaction taken over"
	producerFenced        Occurrence = "producer fenced"
	producerStalled       Occurrence = "producer stalled"
	producerCrashed       Occurrence = "producer crashed"
	epochsExhausted       Occurrence = "epochs exhausted"
	lateWrite             Occurrence = "write after its transaction"
	batchRepeated         Occurrence = "batch repeated"
	markerRefused         Occurrence = "marker refused"
	verificationOvertaken Occurrence = "verification overtaken by a marker"
)

// Tally counts what occurred.
type Tally map[Occurrence]int

const maxPartitions = 3

// settings are the sizes and timings of one run.
type settings struct {
	brokerCount, partitionCount int
	minReplicas, minISR         int
	unclean                     bool

	stormMs              int64
	sessionMs, maxLagMs  int64
	latencyMs, commitMs  int64
	syncMs, checkpointMs int64
	fetchRecords         int64
	compactionMs         int64 // between two rounds anywhere; 0 for none
	levelOneMs           int64 // how long the cluster stays at feature level 1

	modes                  [maxPartitions]mode
	journalSyncMs          int64
	journalRecords         int
	largeShare             float64 // of the appends, that sync their own segment
	flushMessages, flushMs int64

	stagedBrokers          uint32 // has a bit for each id
	writeMs, diskTimeoutMs int64  // of a staged write; until a disk is declared hung
	writeTimeoutMs         int64
	followerReads          bool

	applicationCount                           int     // transactional ids
	bumpingShare                               float64 // of the producers, that speak KIP-890
	transactionTimeoutMs, markerWaitMs, restMs int64
}

func drawSettings(random *rand.Rand) settings {
	s := settings{
		brokerCount: oneOf(random, 1, 2, 3, 3, 3, 3, 4, 4, maxBrokers, maxBrokers), partitionCount: oneOf(random, 1, 1, 2, 3),
		minISR: oneOf(random, 1, 2, 2, 2, 3), unclean: random.IntN(10) == 0,
		sessionMs: oneOf[int64](random, 1000, 2000), maxLagMs: oneOf[int64](random, 600, 1500, 5000),
		latencyMs: oneOf[int64](random, 2, 10, 50), commitMs: oneOf[int64](random, 5, 50, 400),
		syncMs: oneOf[int64](random, 300, 3000, 60_000), checkpointMs: oneOf[int64](random, 300, 5000),
		fetchRecords: oneOf[int64](random, 8, 1000), stormMs: 40_000,
		stagedBrokers: oneOf(random, 0, random.Uint32(), math.MaxUint32), writeMs: oneOf[int64](random, 1, 20),
		diskTimeoutMs: oneOf[int64](random, 100, 1000), writeTimeoutMs: oneOf[int64](random, 300, 5000), followerReads: random.IntN(3) == 0,
	}
	s.minReplicas = min(s.brokerCount, oneOf(random, 1, 2, 3, 3, 3))
	return s
}

// transactionalEvery says which seeds have transactions.
const transactionalEvery = 4

func (s *settings) drawTransactions(random *rand.Rand) {
	s.unclean, s.partitionCount = false, oneOf(random, 2, 3, 3)
	s.applicationCount, s.bumpingShare = oneOf(random, 1, 2, 3), oneOf(random, 0, 0.5, 1)
	s.transactionTimeoutMs, s.markerWaitMs = oneOf[int64](random, 1500, 5000), oneOf[int64](random, 0, 100, 500)
	s.restMs, s.stormMs = oneOf[int64](random, 20, 400), s.stormMs/2
}

// Run simulates one seed and returns the first broken rule. It describes each step to trace, unless that is nil.
func Run(seed uint64, trace io.Writer) (Tally, error) {
	random := rand.New(rand.NewPCG(seed, 0))
	s := drawSettings(random)
	if seed%transactionalEvery == 0 {
		s.drawTransactions(random)
	} else {
		s.compactionMs = oneOf[int64](random, 0, 100, 1000)
	}
	s.drawUpgrade(random)
	s.drawModes(random)
	w := newWorld(s, random, trace)
	return w.tally, attempt(func() {
		placement := make([][]int32, w.partitionCount)
		for i := range placement {
			placement[i] = w.drawReplicas()
		}
		w.inventApplications()
		w.createTopic(placement...)
		w.startStorm()
		for _, a := range w.transactions.applications {
			w.startInstance(a)
		}
		w.repeat(oneOf[int64](random, 20, 60, 300), w.actAsClient)
		if w.compactionMs > 0 {
			w.repeat(w.compactionMs, w.compactSomewhere)
		}
		w.runFor(w.stormMs)
		if w.mayHaveOutage() && w.chance(0.5) {
			w.endFaults()
			w.survivePartialReturn()
		}
		w.recoverFully()
	})
}

// attempt turns a broken rule, or a state machine's own panic, into an error.
func attempt(run func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *violation:
			err = cause
		default:
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	run()
	return nil
}

func (w *world) drawReplicas() []int32 {
	replicas := make([]int32, w.between(int64(w.minReplicas), int64(min(w.minReplicas+2, w.brokerCount))))
	for i, position := range w.random.Perm(w.brokerCount)[:len(replicas)] {
		replicas[i] = w.brokers[position].id
	}
	return replicas
}

func (w *world) allUnfenced() bool {
	return !slices.ContainsFunc(w.brokers, func(b *broker) bool { return b.process == nil || !w.quorum.image.Eligible(b.id, b.process.epoch) })
}

func (w *world) createTopic(placement ...[]int32) {
	w.await("all brokers are unfenced", w.allUnfenced)
	topic := &metadata.Topic{Name: topicName, ID: topicID}
	for i, replicas := range placement {
		topic.Partitions = append(topic.Partitions, metadata.Partition{Leader: replicas[0], Replicas: replicas, ISR: slices.Clone(replicas)})
		w.ledgers = append(w.ledgers, newLedger(w, int32(i)))
	}
	w.quorum.propose(metadata.CreateTopics{Topics: []*metadata.Topic{topic}})
	w.await("the topic exists", func() bool { return w.quorum.partitions() != nil })
}

// running returns a broker's replica if a request would reach its engine now.
func (b *broker) running(partition int32) *partition {
	if p := b.process; p != nil && !p.paused() {
		return p.partitions[partition]
	}
	return nil
}

// serving returns it if it can also answer.
func (b *broker) serving(partition int32) *partition {
	if p := b.running(partition); p != nil && p.usable() {
		return p
	}
	return nil
}

// actAsClient tries every replica that takes itself for the leader, so that deposed ones get their share of requests, and
// at times the others. It goes on while the cluster recovers, which has to happen under load.
func (w *world) actAsClient() bool {
	l := oneOf(w.random, w.ledgers...)
	for _, b := range w.brokers {
		p := b.running(l.index)
		if p == nil || !p.replica().Leads() && !w.chance(0.2) {
			continue
		}
		l.consume(p)
		if w.applicationCount > 0 {
			l.readCommitted(p)
		}
		if !w.quiet {
			p.produce(w.chance(0.8))
		}
		l.listOffsets(p)
		p.host.turn()
	}
	return !w.quiet
}

func (w *world) endFaults() {
	w.tracef("the faults stop")
	w.storm = nil
	w.mendNetwork()
	for _, b := range w.brokers {
		b.start()
	}
}

// recoverFully ends the faults and expects the cluster to become whole.
func (w *world) recoverFully() {
	w.endFaults()
	for _, l := range w.ledgers {
		w.await("the ISR is full", l.fullyInSync)
	}
	w.awaitCommits()
	w.quiet = true
	if w.applicationCount > 0 {
		w.settleTransactions()
	}
	for _, l := range w.ledgers {
		var last *write
		var triedMs int64
		w.await("a new write is acknowledged", func() bool {
			p := l.leader()
			isDue := last == nil || !last.acknowledged && w.nowMs-triedMs > w.maxLagMs
			if p != nil && isDue {
				last, triedMs = p.produce(true), w.nowMs
				p.host.turn()
			}
			return last != nil && last.acknowledged
		})
		w.await("all replicas are equal and committed to their ends", l.converged)
		l.listOffsets(l.leader())
		l.readToEnd(l.consume)
		if seen := l.consumer.seen.End(); seen < l.committed.End() {
			l.breach(ruleDurability, "a consumer of partition %d gets only %d of the %d committed records", l.index, seen, l.committed.End())
		}
	}
}

// readToEnd has a consumer fetch from the leader often enough to get all records.
func (l *ledger) readToEnd(read func(*partition)) {
	leader := l.leader()
	for range 1 + leader.log.End()/consumerRecords {
		read(leader)
		leader.host.turn()
	}
}

func (l *ledger) state() *metadata.Partition { return &l.world.quorum.partitions()[l.index] }

// leader returns the replica that the controller has chosen, once it serves as such.
func (l *ledger) leader() *partition {
	if state := l.state(); state.Leader != metadata.NoLeader {
		if p := l.world.broker(state.Leader).serving(l.index); p != nil && p.replica().State().LeaderEpoch == state.LeaderEpoch {
			return p
		}
	}
	return nil
}

func (l *ledger) fullyInSync() bool {
	state := l.state()
	return l.leader() != nil && len(state.ISR) == len(state.Replicas) && len(state.Adding)+len(state.Removing) == 0
}

func (l *ledger) converged() bool {
	if !l.fullyInSync() {
		return false
	}
	leader := l.leader().log
	return !slices.ContainsFunc(l.state().Replicas, func(id int32) bool {
		p := l.world.broker(id).serving(l.index)
		if p == nil || p.log.rot != nil || p.log.End() != leader.End() {
			return true
		}
		differs := !l.hasGaps && !p.log.agrees(&leader.records, leader.End())
		return differs || p.replica().HighWatermark() != leader.End()
	})
}
