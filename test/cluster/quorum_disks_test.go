package cluster

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
	"millrace/internal/launch/slowsync"
	"millrace/test/internal/harness"
)

// smallFiles fit a node on a loop disk, and give it an admin listener.
var smallFiles = []string{"log.segment.bytes=4194304", withAdmin}

func onlyWhenLong(t *testing.T) {
	if !*harness.Long {
		t.Skip("this test runs with -long")
	}
	t.Parallel()
}

// frozenExt4 is for the tests in which the kind of hang makes no difference.
var frozenExt4 = hang{filesystem: loopdisk.Ext4}

// putOnDisks gives each of the first three nodes, before they start, a disk for its data folder.
func (c *cluster) putOnDisks(h hang) []*loopdisk.Disk {
	return collect(c.nodes[:3], func(n *node) *loopdisk.Disk {
		disk := h.newDisk(c.t)
		must(c.t, os.Symlink(disk.Path, n.dataDir()))
		return disk
	})
}

// timeGaps is watchGap for the acknowledgements of each partition.
func (l *load) timeGaps() (longest func() time.Duration) {
	var watches []func() time.Duration
	for partition := range l.partitions {
		watches = append(watches, watchGap(func() int { return l.acknowledgedOf(partition) }))
	}
	return func() time.Duration {
		return slices.Max(collect(watches, func(end func() time.Duration) time.Duration { return end() }))
	}
}

// requireVoteCounts kills another voter, so that the quorum of three needs this one for a change.
func (c *cluster) requireVoteCounts(n *node) {
	c.t.Helper()
	voters := c.where(func(n *node) bool { return n.roles != brokerOnly })
	c.awaitVoters(idsOf(voters)...)
	other := voters[(slices.Index(voters, n)+1)%len(voters)]
	other.kill()
	c.awaitBrokers()
	c.spreadTopic(fmt.Sprint("needs-node-", n.id), 1, 1)
	c.start(other)
}

func TestQuorumFaultsTheLeadersOnlyDiskHangs(t *testing.T) {
	t.Parallel()
	for _, h := range hangs() {
		t.Run(h.String(), func(t *testing.T) { hangTheLeadersOnlyDisk(t, h) })
	}
}

func hangTheLeadersOnlyDisk(t *testing.T, h hang) {
	c := newCluster(t, threeCombined, smallFiles...)
	disks := c.putOnDisks(h)
	c.start(c.nodes...)
	topic := c.spreadTopic("ledger", 3, 3, "min.insync.replicas=2")
	load := c.startLoadOf(topic, smallBatches)
	load.awaitProgress()

	leader, longestGap := c.awaitVoters(1, 2, 3), load.timeGaps()
	thaw := h.begin(t, disks[leader.id-1])
	leader.uninformed = true
	start := time.Now()
	c.awaitBrokers()
	t.Logf("the others had taken over after %v", time.Since(start).Round(10*time.Millisecond))
	load.awaitProgress()
	t.Logf("the longest gap in the writes to a partition was %v", longestGap())
	c.spreadTopic("during-the-hang", 1, 2)

	thaw()
	leader.awaitAnswer("/readyz", http.StatusOK, "")
	c.await(topic, allInSync)
	leader.uninformed, leader.client = false, nil // Until it was back, it has closed its connections.
	load.finish()
	load.requireSound(c.nodes...)
	c.requireVoteCounts(leader)
}

// The metadata has a disk of its own, or shares the first of two with some partitions.
func TestQuorumFaultsABrokerServesWhileItsMetadataDiskHangs(t *testing.T) {
	onlyWhenLong(t)
	for _, layout := range []string{"metadata.log.dir=%[1]s", "log.dirs=%s,%s"} {
		name, _, _ := strings.Cut(layout, "=")
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, threeCombined, smallFiles...)
			disks := collect(c.nodes, func(n *node) *loopdisk.Disk {
				disk := frozenExt4.newDisk(t)
				n.settings = []string{fmt.Sprintf(layout, filepath.Join(disk.Path, "first"), n.dataDir())}
				return disk
			})
			c.start(c.nodes...)
			for _, strikesLeader := range []bool{true, false} {
				victim := c.awaitVoters(1, 2, 3)
				if !strikesLeader {
					victim = c.except(victim)[0]
				}
				hangMetadataDisk(c, victim, disks[victim.id-1])
			}
		})
	}
}

func hangMetadataDisk(c *cluster, victim *node, disk *loopdisk.Disk) {
	t, replicas := c.t, append([]int32{victim.id}, idsOf(c.except(victim))...)
	var topic kafkatest.Topic
	await(t, func() error { // A broker takes its folders in turn.
		topic = c.createTopic(replicas, "min.insync.replicas=2")
		await(t, func() error {
			_, err := os.Stat(victim.partitionDir(topic, 0))
			if err != nil {
				_, err = os.Stat(filepath.Join(disk.Path, "first", topic.Name+"-0"))
			}
			return err
		})
		_, err := os.Stat(victim.partitionDir(topic, 0))
		return err
	})
	epoch := c.await(topic).LeaderEpoch
	load := c.startLoadOf(topic, smallBatches)
	load.awaitProgress()

	longestGap := load.timeGaps()
	thaw := frozenExt4.begin(t, disk)
	start := time.Now()
	c.createTopic(replicas[1:]) // which the victim must come to see
	t.Logf("a topic was made, and shown by all, %v after the disk hung", time.Since(start).Round(10*time.Millisecond))
	victim.awaitAnswer("/metrics", http.StatusOK, "millrace_metadata_log_writable 0")
	// These are more than a snapshot's worth, and take longer than a session.
	for range 150 {
		c.createTopic(replicas[1:2])
	}
	time.Sleep(3 * time.Second)
	load.awaitProgress()
	victim.awaitAnswer("/readyz", http.StatusOK, "")

	thaw()
	victim.awaitAnswer("/metrics", http.StatusOK, "millrace_metadata_log_writable 1")
	c.awaitVoters(1, 2, 3)
	t.Logf("the longest gap in the writes to its sound disk was %v", longestGap())
	requireEqual(t, "the leader epoch", c.await(topic, ledBy(victim.id), allInSync).LeaderEpoch, epoch)
	load.finish()
	load.requireSound(victim)
	c.requireVoteCounts(victim)

	topics := len(victim.metadata().Topics)
	victim.kill()
	c.start(victim)
	requireEqual(t, "the topics after a restart", len(victim.metadata().Topics), topics)
}

func TestQuorumFaultsALoneNodeServesWhileItsMetadataDiskHangs(t *testing.T) {
	onlyWhenLong(t)
	c := newCluster(t, []roles{combined}, smallFiles...)
	n, disk := c.node(1), frozenExt4.newDisk(t)
	n.settings = []string{"metadata.log.dir=" + filepath.Join(disk.Path, "metadata")}
	c.start(n)
	topic := c.createTopic([]int32{1})
	epoch := c.await(topic).LeaderEpoch
	load := c.startLoadOf(topic, smallBatches)
	load.awaitProgress()

	longestGap := load.timeGaps()
	thaw := frozenExt4.begin(t, disk)
	late := spreadRequest("late", 1, 1)
	late.TimeoutMillis = 5000
	requireCode(t, "create a topic", n.conn().Do(late).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode, kerr.RequestTimedOut)
	n.awaitAnswer("/metrics", http.StatusOK, "millrace_metadata_log_writable 0")
	givenUp := spreadRequest("afterwards", 1, 1) // Nothing of it may be left waiting, or each retry would pile up.
	givenUp.TimeoutMillis = 200
	requireCode(t, "create another", n.conn().Do(givenUp).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode, kerr.RequestTimedOut)
	n.awaitAnswer("/readyz", http.StatusOK, "")
	load.awaitProgress()

	thaw()
	c.spreadTopic("afterwards", 1, 1)
	load.awaitProgress()
	t.Logf("the longest gap in the writes was %v", longestGap())
	requireEqual(t, "the leader epoch", c.await(topic, ledBy(1)).LeaderEpoch, epoch)
	load.finish()
	load.requireSound(n)
}

var threeControllersAndABroker = []roles{controllerOnly, controllerOnly, controllerOnly, brokerOnly}

func TestQuorumFaultsTheLeadersOnlyDiskDies(t *testing.T) {
	onlyWhenLong(t)
	for name, layout := range map[string][]roles{"controller": threeControllersAndABroker, "combined": threeCombined} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, layout, smallFiles...)
			disks := c.putOnDisks(frozenExt4)
			c.start(c.nodes...)
			brokers := int16(len(c.witnesses()))
			load := c.startLoadOf(c.spreadTopic("ledger", 3, brokers), smallBatches)
			load.awaitProgress()

			leader, longestGap, start := c.awaitVoters(1, 2, 3), load.timeGaps(), time.Now()
			must(t, disks[leader.id-1].CutPower())
			leader.uninformed = true
			leader.awaitAnswer("/readyz", http.StatusServiceUnavailable, "")
			c.awaitQuorum(func(quorum quorumState) error { return differs("it still leads", quorum.LeaderID == leader.id, false) })
			t.Logf("after %v the node was not ready, and another led the quorum", time.Since(start).Round(10*time.Millisecond))
			leader.awaitAnswer("/readyz", http.StatusServiceUnavailable, leader.dataDir())
			c.awaitBrokers()
			c.spreadTopic("afterwards", 1, 1)
			load.awaitProgress()
			t.Logf("the longest gap in the writes to a partition was %v", longestGap())
			load.finish()
			load.requireSound(c.witnesses()...)

			leader.process.Signal(syscall.SIGTERM)
			leader.process.AwaitExit()
			leader.unplug()
		})
	}
}

func TestQuorumFaultsAVoterWhoseSyncsFailAcknowledgesNothing(t *testing.T) {
	onlyWhenLong(t)
	c := newCluster(t, threeControllersAndABroker, smallFiles...)
	for _, n := range c.nodes {
		n.syncs = &slowsync.Syncs{}
	}
	c.start(c.nodes...)
	broker, topic := c.node(4), c.createTopic([]int32{4})
	broker.write(topic, acksAll, "kept")
	leader := c.awaitVoters(1, 2, 3)
	failing, dead := c.except(leader)[0], c.except(leader)[1]

	dead.kill()
	failing.syncs.Fail(syscall.EIO)
	doomed := spreadRequest("doomed", 1, 1)
	doomed.TimeoutMillis = 3000
	requireCode(t, "create a topic", broker.conn().Do(doomed).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode, kerr.RequestTimedOut)
	failing.awaitAnswer("/readyz", http.StatusServiceUnavailable, "input/output error")

	failing.syncs.Fail(0)
	failing.awaitAnswer("/readyz", http.StatusOK, "")
	later := c.spreadTopic("afterwards", 1, 1)
	leader.kill()
	failing.kill()
	c.start(failing, dead)
	broker.stop()
	c.start(broker)
	c.await(later, ledBy(4))
	broker.awaitServed(topic, "kept")
}

func TestQuorumFaultsASoleVoterWhoseSyncsFailRefusesChanges(t *testing.T) {
	onlyWhenLong(t)
	c := newCluster(t, []roles{controllerOnly, brokerOnly}, smallFiles...)
	voter, broker := c.node(1), c.node(2)
	voter.syncs = &slowsync.Syncs{}
	c.start(c.nodes...)
	topic := c.createTopic([]int32{2})
	epoch := c.await(topic).LeaderEpoch

	voter.syncs.Fail(syscall.EIO)
	voter.awaitAnswer("/readyz", http.StatusServiceUnavailable, "input/output error")
	refused := broker.conn().Do(spreadRequest("later", 1, 1)).(*kmsg.CreateTopicsResponse).Topics[0]
	requireCode(t, "create a topic", refused.ErrorCode, kerr.KafkaStorageError)
	broker.write(topic, acksAll, "meanwhile")

	voter.syncs.Fail(0)
	voter.awaitAnswer("/readyz", http.StatusOK, "")
	c.spreadTopic("later", 1, 1)
	requireEqual(t, "the leader epoch", c.await(topic, ledBy(2)).LeaderEpoch, epoch)
	broker.awaitServed(topic, "meanwhile")
}

func TestQuorumFaultsEachSyncIsSlow(t *testing.T) {
	onlyWhenLong(t)
	const ms = time.Millisecond
	for _, delay := range [][2]time.Duration{{0, 0}, {150 * ms, 400 * ms}, {400 * ms, 400 * ms}} {
		for _, layout := range [][]roles{{combined}, threeCombined} {
			t.Run(fmt.Sprintf("%d nodes at %v to %v", len(layout), delay[0], delay[1]), func(t *testing.T) {
				t.Parallel()
				c := newCluster(t, layout)
				for _, n := range c.nodes {
					n.syncs = &slowsync.Syncs{}
					n.syncs.Delay(delay[0], delay[1])
				}
				serveOnSlowDisks(c)
			})
		}
	}
}

func serveOnSlowDisks(c *cluster) {
	t := c.t
	timed := func(what string, step func()) {
		start := time.Now()
		step()
		t.Logf("%s took %v", what, time.Since(start).Round(10*time.Millisecond))
	}
	timed("the first start", func() { // Its fifty syncs leave too little of the usual patience.
		for _, n := range c.nodes {
			n.spawn()
		}
		for _, n := range c.nodes {
			awaitWithin(t, 3*kafkatest.Patience, func() error { return differs("ready", strings.Contains(n.process.Log(), "msg=ready"), true) })
			n.process.AwaitReady()
		}
		c.awaitBrokers()
	})
	var topic kafkatest.Topic
	timed("making a topic", func() { topic = c.spreadTopic("ledger", 3, int16(len(c.nodes))) })
	term := c.awaitQuorum(func(quorumState) error { return nil }).LeaderEpoch
	load := c.startLoadOf(topic, smallBatches)
	load.awaitProgress()
	load.awaitProgress()
	requireEqual(t, "the quorum's term under load", c.awaitQuorum(func(quorumState) error { return nil }).LeaderEpoch, term)

	leader, longestGap := c.awaitVoters(idsOf(c.nodes)...), load.timeGaps()
	leader.kill()
	if len(c.nodes) > 1 {
		timed("fencing the killed leader of the quorum", c.awaitBrokers)
		load.awaitProgress()
	}
	timed("its restart", func() { c.start(leader) })
	load.awaitProgress()
	t.Logf("the longest gap in the writes to a partition was %v", longestGap())
	c.await(topic, allInSync)
	load.finish()
	timed("a clean stop", c.awaitVoters(idsOf(c.nodes)...).stop)
	load.requireSound(c.where(func(n *node) bool { return n.running || len(c.nodes) == 1 })...)
}

// flipInFile flips a bit in the byte that the function picks.
func flipInFile(t *testing.T, path string, pick func(content []byte) int) {
	content, err := os.ReadFile(path)
	must(t, err)
	content[pick(content)] ^= 0x10
	must(t, os.WriteFile(path, content, 0o600))
}

func inTheHeader([]byte) int { return 18 }

func inLastEntryOf(topic kafkatest.Topic) func([]byte) int {
	return func(content []byte) int { return strings.LastIndex(string(content), topic.Name) }
}

func TestQuorumFaultsAVoterWithAFlippedBitRefills(t *testing.T) {
	t.Parallel()
	for file, settings := range map[string][]string{"raft.log": nil, "raft.db": {"feature.level.limit=1"}} {
		t.Run(file, func(t *testing.T) {
			c := startCluster(t, threeCombined, slices.Concat(patient, settings)...)
			n, topic := c.node(1), c.createTopic([]int32{1, 2, 3}, "min.insync.replicas=2")
			// This replica is the only one, so it would be lost if the node counted as wiped.
			sole := c.createTopic([]int32{1})
			n.write(topic, acksAll, "replicated")
			n.write(sole, acksAll, "only here")
			c.awaitVoters(1, 2, 3)
			path, aside := filepath.Join(n.dataDir(), "metadata", file), filepath.Join(n.dataDir(), "metadata.damaged")

			c.stopTogether(c.nodes...)
			flipInFile(t, path, inTheHeader)
			n.spawn()
			kafkatest.Eventually(t, "the node says what it waits for", func() bool { return strings.Contains(n.process.Log(), path+" is damaged") })
			_, err := os.Stat(aside)
			requireEqual(t, "the files were set aside before there was a leader", err == nil, false)
			start := time.Now()
			c.node(2).spawn()
			c.node(3).spawn()
			for _, n := range c.nodes {
				n.process.AwaitReady()
			}
			t.Logf("the node served %v after the others were started", time.Since(start).Round(10*time.Millisecond))
			kafkatest.Eventually(t, "the damaged files are gone", func() bool { return strings.Contains(n.process.Log(), "has been refilled") })
			c.requireVoteCounts(n)
			c.await(sole, ledBy(1))
			n.awaitServed(sole, "only here")
			c.node(c.await(topic, allInSync).LeaderID).awaitServed(topic, "replicated")
		})
	}
}

func TestQuorumFaultsALoneNodeWithAFlippedBitRefusesToStart(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{combined})
	n, topic := c.node(1), c.createTopic([]int32{1})
	n.write(topic, acksAll, "kept")
	n.kill()
	path := filepath.Join(n.dataDir(), "metadata", "raft.log")
	for _, pick := range []func([]byte) int{inTheHeader, inLastEntryOf(topic), func(content []byte) int { return len(content) - 1 }} {
		sound, err := os.ReadFile(path)
		must(t, err)
		flipInFile(t, path, pick)
		if line := n.launch().Refused(t); !strings.Contains(line, path+" is damaged") || !strings.Contains(line, "millrace recover") {
			t.Errorf("the node said: %s", line)
		}
		must(t, os.WriteFile(path, sound, 0o600))
	}
	c.start(n)
	n.awaitServed(topic, "kept")
}
