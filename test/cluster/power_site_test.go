package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
	"millrace/test/internal/harness"
)

// A powerCut is one way to lose power. The zero value cuts every node at once under load, and drops all that was not synced.
type powerCut struct {
	victims      victims
	after        prelude
	writeBack    bool // a random part of the unsynced pages has reached the disk
	reboot       bool // without it only the disk was gone, and the broker cannot tell by the boot id
	smallJournal bool // the nodes that start next have the least journal, which laps many times a run
	inRecovery   bool // the power goes again while the nodes start
}

type victims string

const (
	allNodes       victims = ""
	oneNode        victims = "one node"
	oneThenTheRest victims = "one node, then the rest"
)

// A prelude is what the victims go through just before the cut.
type prelude string

const (
	steadyLoad prelude = ""
	aKill      prelude = "kill -9 and a start" // which finds records in the page cache that the disk lacks
	aCleanStop prelude = "a clean stop"
)

// A site is a cluster whose nodes each have a disk that can lose power, and the work that it is given.
type site struct {
	*cluster
	random *rand.Rand
	disks  map[*node]*loopdisk.Disk

	ledgers      []*ledger
	transactions *transactionLoad
	chores       []chore
}

var siteSettings = []string{
	"replica.lag.time.max.ms=2000", "leader.imbalance.check.interval.seconds=1",
	"transaction.state.log.num.partitions=3", "offsets.topic.num.partitions=3", "offsets.topic.segment.bytes=1048576",
	"log.retention.check.interval.ms=100", "log.cleaner.backoff.ms=100", "log.segment.delete.delay.ms=100",
}

func newSite(t *testing.T, layout []roles, filesystem loopdisk.Filesystem, settings ...string) *site {
	chosen := cmp.Or(*seed, rand.Uint64())
	t.Logf("-seed %d", chosen)
	replicas, minISR := len(layout), len(layout)/2+1
	replication := []string{
		fmt.Sprint("default.replication.factor=", replicas), fmt.Sprint("min.insync.replicas=", minISR),
		fmt.Sprint("offsets.topic.replication.factor=", replicas),
		fmt.Sprint("transaction.state.log.replication.factor=", replicas), fmt.Sprint("transaction.state.log.min.isr=", minISR),
	}
	s := &site{
		cluster: newCluster(t, layout, slices.Concat(siteSettings, replication, settings)...),
		random:  rand.New(rand.NewPCG(chosen, 0)), disks: map[*node]*loopdisk.Disk{},
	}
	for _, n := range s.nodes {
		s.disks[n] = loopdisk.ForTest(t, loopdisk.New, filesystem, 4<<30)
		n.dir, n.twoFolders = s.disks[n].Path, (n.id == 2) == (filesystem == loopdisk.Ext4)
	}
	return s
}

// endure makes the cuts under load. It stops at the first after which a promise is broken.
func (s *site) endure(cuts []powerCut) findings {
	s.t.Helper()
	for i, cut := range cuts {
		if i == 0 {
			s.open(cut)
		}
		s.t.Logf("%s cut %d: %+v", time.Now().Format(time.TimeOnly+".000"), i+1, cut)
		s.strike(cut)
		if found := s.audit(); len(found) > 0 {
			return found
		}
	}
	return s.finish()
}

func (s *site) open(first powerCut) {
	s.t.Helper()
	s.configure(first, s.nodes)
	s.start(s.nodes...)
	// The first topic never rolls, so only the journal keeps it safe. In the second, large batches come between small ones.
	small, mixed := s.spreadTopic("small", 3, -1), s.spreadTopic("mixed", 1, -1, "segment.bytes=4194304")
	s.chores = []chore{newCommits(small), s.newCompaction(), s.newRetention(), s.newTrimming(), newChurn()}
	s.transactions = s.startTransactions(s.spreadTopic("transactions", 3, -1, "segment.bytes=1048576"))
	s.ledgers = []*ledger{
		newLedger(s.startLoadOf(small, gently(smallBatches), gently(compressedBatches))),
		newLedger(s.startLoadOf(mixed, gently(smallBatches), largeBatches)),
	}
}

// gently leaves CPU for a site's other work. The records are larger, so that a small journal still laps.
func gently(kind producerKind) producerKind {
	kind.pace, kind.window, kind.recordBytes = 20*time.Millisecond, 10, 3000
	return kind
}

func (s *site) configure(cut powerCut, nodes []*node) {
	for _, n := range nodes {
		if n.settings = nil; cut.smallJournal {
			n.settings = []string{"log.journal.bytes=1048576"}
		}
	}
}

// strike makes one cut, and returns once the cluster has mended itself.
func (s *site) strike(cut powerCut) {
	s.t.Helper()
	working := s.startShift(s.chores)
	defer working.end()
	s.awaitProgress(working)
	first := s.nodes[s.random.IntN(len(s.nodes))]
	struck := s.nodes
	if cut.victims == oneNode {
		struck = []*node{first}
	}
	s.linger(500 * time.Millisecond)
	switch cut.after {
	case aKill:
		s.kill(struck, func() {})
		s.start(struck...)
		s.linger(500 * time.Millisecond)
	case aCleanStop:
		s.stopTogether(struck...)
	}
	if cut.victims == oneThenTheRest {
		s.cutPower(cut, []*node{first})
		s.linger(time.Second)
		s.cutPower(cut, s.except(first))
	} else {
		s.cutPower(cut, struck)
	}
	if cut.victims == oneNode {
		s.awaitProgress(working)
	}
	working.end()

	s.configure(cut, struck)
	if cut.inRecovery {
		s.beginRecovery(struck)
		s.cutPower(cut, struck)
	}
	s.start(struck...)
	s.awaitEveryPartitionInSync()
}

// kill ends those of the nodes that run, all at once. It calls meanwhile when none can run more of its code.
func (s *site) kill(nodes []*node, meanwhile func()) {
	s.t.Helper()
	running := s.where(func(n *node) bool { return n.running && slices.Contains(nodes, n) })
	for _, n := range running {
		n.process.Signal(syscall.SIGKILL)
	}
	meanwhile()
	for _, n := range running {
		n.process.AwaitExit()
		n.unplug()
		s.requireNoDamage(n)
	}
}

// cutPower leaves the nodes down, and their disks mounted again.
func (s *site) cutPower(cut powerCut, nodes []*node) {
	s.t.Helper()
	if cut.writeBack {
		s.kill(nodes, func() {})
		for _, n := range nodes {
			must(s.t, s.disks[n].WriteBackSome(s.random))
		}
	}
	s.kill(nodes, func() {
		for _, n := range nodes {
			must(s.t, s.disks[n].CutPower())
		}
	})
	for _, n := range nodes {
		must(s.t, s.disks[n].PowerOn())
		for _, dir := range n.dataDirs() {
			if cut.reboot {
				must(s.t, loopdisk.FakeReboot(dir))
			}
		}
	}
}

// beginRecovery starts the nodes, and returns shortly after one has recorded its new run, which it does before it opens its logs.
func (s *site) beginRecovery(nodes []*node) {
	s.t.Helper()
	before := collect(nodes, (*node).recordedEpoch)
	for _, n := range nodes {
		n.spawn()
	}
	for deadline := time.Now().Add(kafkatest.Patience); slices.Equal(collect(nodes, (*node).recordedEpoch), before); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatal("no node has begun to open its logs")
		}
	}
	s.linger(10 * time.Millisecond << s.random.IntN(5))
}

func (n *node) recordedEpoch() int64 {
	var run struct {
		Epoch int64 `json:"broker_epoch"`
	}
	content, err := os.ReadFile(filepath.Join(n.dataDir(), "run.json"))
	must(n.cluster.t, errors.Join(err, json.Unmarshal(content, &run)))
	return run.Epoch
}

// linger varies the moment of the next step.
func (s *site) linger(most time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(most)))) }

func (s *site) awaitProgress(working *shift) {
	s.t.Helper()
	for _, l := range s.ledgers {
		l.awaitProgress()
	}
	s.transactions.awaitCommits(2) // The second was begun after this call.
	working.awaitProgress()
}

// awaitEveryPartitionInSync covers the internal topics too. Nobody asks for an election.
func (c *cluster) awaitEveryPartitionInSync() {
	c.t.Helper()
	c.awaitEachWitness(func(n *node) (err error) {
		for _, topic := range n.metadata().Topics {
			for _, p := range topic.Partitions {
				if p.Leader == noLeader || len(p.ISR) < len(p.Replicas) {
					err = errors.Join(err, fmt.Errorf("%v sees %s-%d with leader %d and ISR %v (error code %d)",
						n, *topic.Topic, p.Partition, p.Leader, p.ISR, p.ErrorCode))
				}
			}
		}
		return err
	})
}

// requireNoDamage fails if a broker has taken a power cut for a loss, even one that other replicas have made good.
func (s *site) requireNoDamage(n *node) {
	s.t.Helper()
	for line := range strings.Lines(n.process.Log()) {
		if strings.Contains(line, "has lost records") || strings.Contains(line, "lacks committed records") {
			s.t.Fatalf("%v has logged: %s", n, line)
		}
	}
}

// audit compares what the cluster serves with what it had promised.
func (s *site) audit() findings {
	s.t.Helper()
	found := findings{}
	for _, l := range s.ledgers {
		l.audit(found)
	}
	for _, c := range s.chores {
		c.audit(s.cluster, found)
	}
	return found
}

// finish ends the work, and checks the whole history against the files of every replica.
func (s *site) finish() findings {
	s.t.Helper()
	found := findings{}
	include := func(where string, more findings) {
		for kind, example := range more {
			found.note(kind, "%s: %s", where, example)
		}
	}
	working := s.startShift(s.chores)
	s.awaitProgress(working)
	working.end()
	for _, l := range s.ledgers {
		l.finish()
	}
	for _, c := range s.chores {
		c.finish(s.cluster)
	}
	s.transactions.finish()
	include("transactions", s.transactions.checkAgain())
	s.awaitEveryPartitionInSync()
	s.stopTogether(s.nodes...)
	for _, l := range s.ledgers {
		for partition := range l.partitions {
			include(fmt.Sprintf("%s-%d", l.topic.Name, partition), l.check(partition, s.nodes...))
		}
		s.t.Logf("checked %v records of %s", collect(l.partitions, traffic.written), l.topic.Name)
	}
	s.t.Logf("checked %v committed transactions", s.transactions.commits)
	for _, n := range s.nodes {
		s.requireNoDamage(n)
		for _, dir := range n.dataDirs() {
			if output, err := harness.Command(s.t, "log", "verify", dir).CombinedOutput(); err != nil {
				s.t.Errorf("log verify on %v: %v\n%s", n, err, output)
			}
		}
	}
	return found
}
