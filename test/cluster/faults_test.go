package cluster

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

var seed = flag.Uint64("seed", 0, "the seed of the fault test; 0 picks one")

// A trial is a cluster under load, with the source of its chances.
type trial struct {
	*cluster
	topic  kafkatest.Topic
	load   interface{ awaitProgress() }
	random *rand.Rand
	// loadBlocks says that one stuck partition can keep the load from writing to the others.
	loadBlocks bool
}

// trialSettings make a cluster quick to notice a fault and to get over it.
var trialSettings = []string{
	"replica.lag.time.max.ms=2000", "leader.imbalance.check.interval.seconds=1",
	// Frequent checkpoints and small segments make recovery and truncation cross both.
	"log.flush.offset.checkpoint.interval.ms=500",
	"transaction.state.log.num.partitions=3", "offsets.topic.num.partitions=3",
}

// startTrial starts three nodes and a topic, and leaves the load to the caller.
func startTrial(t *testing.T, partitions int32, settings ...string) *trial {
	chosen := cmp.Or(*seed, rand.Uint64())
	t.Logf("-seed %d", chosen)
	c := startCluster(t, threeCombined, slices.Concat(trialSettings, settings)...)
	topic := c.spreadTopic("ledger", partitions, 3, "min.insync.replicas=2", "segment.bytes=1048576")
	return &trial{cluster: c, topic: topic, random: rand.New(rand.NewPCG(chosen, 0))}
}

// rounds is how often a trial goes through its faults.
func rounds() int {
	if *harness.Long {
		return 8
	}
	return 1
}

// A fault harms a sound cluster, and returns once the harm has had its effect. The trial repairs it.
type fault struct {
	name    string
	inflict func(tr *trial, victim *node)
}

// singleFaults each strike the Raft leader once and another node once. Every node leads a partition.
var singleFaults = []fault{
	{"kill -9", func(tr *trial, victim *node) {
		victim.kill()
		tr.awaitServiceWithout(victim)
	}},
	{"SIGSTOP", func(tr *trial, victim *node) {
		victim.pause()
		tr.awaitServiceWithout(victim)
	}},
	{"cut controller links", func(tr *trial, victim *node) {
		tr.cut(victim, controllerListener)
		tr.awaitServiceWithout(victim)
	}},
	{"wiped disk", func(tr *trial, victim *node) {
		victim.kill()
		victim.wipe()
		tr.linger()
	}},
}

// otherFaults strike once, at any node.
var otherFaults = []fault{
	{"kill -9 and a start at once", func(_ *trial, victim *node) { victim.kill() }},
	{"a short SIGSTOP", func(tr *trial, victim *node) {
		victim.pause()
		tr.linger()
	}},
	{"cut replication links", func(tr *trial, victim *node) {
		tr.cut(victim, replicationListener)
		if tr.loadBlocks { // a follower that lacks nothing stays in the ISR, so there may be no effect to wait for
			time.Sleep(4 * time.Second) // twice replica.lag.time.max.ms
			return
		}
		tr.await(tr.topic, func(p partitionState) error {
			if p.LeaderID == victim.id {
				return inSync(victim.id)(p)
			}
			return inSync(idsOf(tr.except(victim))...)(p)
		})
	}},
	{"all links cut", func(tr *trial, victim *node) {
		tr.cut(victim, controllerListener, replicationListener)
		tr.awaitServiceWithout(victim)
	}},
	{"kill -9 with records that no follower has", func(tr *trial, victim *node) {
		tr.cut(victim, replicationListener)
		tr.linger()
		victim.kill()
		tr.awaitServiceWithout(victim)
	}},
	{"kill -9 of one node after another", func(tr *trial, victim *node) {
		victim.kill()
		tr.linger()
		tr.pick(tr.except(victim)).kill()
	}},
	{"kill -9 of all nodes", func(tr *trial, _ *node) { tr.killAll() }},
	{"rolling restart", func(tr *trial, victim *node) {
		for _, n := range append(tr.except(victim), victim) {
			n.stop()
			tr.load.awaitProgress()
			tr.start(n)
			tr.await(tr.topic, allInSync)
		}
	}},
}

func TestFaultsLoseNoAcknowledgedRecord(t *testing.T) {
	tr := startTrial(t, 3)
	load := tr.startLoad(tr.topic)
	tr.load = load
	for range rounds() {
		tr.round()
	}
	tr.awaitSound()
	load.finish()
	tr.await(tr.topic, allInSync)
	tr.stopTogether(tr.nodes...)
	load.requireSound(tr.nodes...)
	t.Logf("checked %v records", collect(load.partitions, traffic.written))
}

// strikeInTurn inflicts the named faults, each on any node.
func (tr *trial) strikeInTurn(names ...string) {
	tr.t.Helper()
	all := slices.Concat(singleFaults, otherFaults)
	for _, name := range names {
		tr.awaitSound()
		victim := tr.pick(tr.nodes)
		tr.t.Logf("%s %s: %v", time.Now().Format(time.TimeOnly+".000"), name, victim)
		all[slices.IndexFunc(all, func(f fault) bool { return f.name == name })].inflict(tr, victim)
		tr.repair()
	}
}

func (tr *trial) round() {
	type strike struct {
		fault
		atRaftLeader bool
	}
	var strikes []strike
	for _, f := range singleFaults {
		strikes = append(strikes, strike{f, true}, strike{f, false})
	}
	for _, f := range otherFaults {
		strikes = append(strikes, strike{f, tr.random.IntN(2) == 0})
	}
	tr.random.Shuffle(len(strikes), func(i, j int) { strikes[i], strikes[j] = strikes[j], strikes[i] })
	for _, s := range strikes {
		raftLeader := tr.awaitSound()
		victim := raftLeader
		if !s.atRaftLeader {
			victim = tr.pick(tr.except(raftLeader))
		}
		tr.t.Logf("%s %s: %v, while %v leads the quorum", time.Now().Format(time.TimeOnly+".000"), s.name, victim, raftLeader)
		s.inflict(tr, victim)
		tr.repair()
	}
}

// awaitSound waits until the cluster has got over the last fault, and returns the Raft leader.
func (tr *trial) awaitSound() *node {
	tr.t.Helper()
	tr.await(tr.topic, allInSync, ledByPreferred)
	tr.load.awaitProgress()
	return tr.awaitVoters(idsOf(tr.nodes)...)
}

// awaitServiceWithout waits until the other nodes have taken over, and clients write and read through them.
func (tr *trial) awaitServiceWithout(victim *node) {
	tr.t.Helper()
	tr.await(tr.topic, ledByOtherThan(victim.id))
	tr.load.awaitProgress()
}

// linger varies the moment at which the next step strikes. Nothing depends on how long it really takes.
func (tr *trial) linger() { time.Sleep(time.Duration(tr.random.Int64N(int64(time.Second)))) }

func (tr *trial) pick(nodes []*node) *node { return nodes[tr.random.IntN(len(nodes))] }
