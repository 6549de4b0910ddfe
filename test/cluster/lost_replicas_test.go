package cluster

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/internal/state/metadata"
)

// A victim is a topic of 600 records in three segments, one of whose replicas is to be injured.
type victim struct {
	topic  kafkatest.Topic
	node   *node
	values []string
	older  string // a copy of the replica's folder, from when it had 400 records
	injury injury
}

type injury func(v *victim) error

func (v *victim) folder() string { return v.node.partitionDir(v.topic, 0) }

func (v *victim) segment(base int) string {
	return filepath.Join(v.folder(), fmt.Sprintf("%020d.log", base))
}

func removeFolder(v *victim) error { return os.RemoveAll(v.folder()) }

func removeSegment(base int) injury {
	return func(v *victim) error { return os.Remove(v.segment(base)) }
}

// shortenSegment leaves the first of a segment's two batches, and so many bytes of the second.
func shortenSegment(base, more int) injury {
	return func(v *victim) error {
		return os.Truncate(v.segment(base), int64(len(hundred(base).Bytes())+more))
	}
}

var injuries = map[string]injury{
	"removed": removeFolder,
	"emptied": func(v *victim) error { return errors.Join(removeFolder(v), os.Mkdir(v.folder(), 0o755)) },
	"older":   func(v *victim) error { return errors.Join(removeFolder(v), os.Rename(v.older, v.folder())) },
	"flipped id": func(v *victim) error {
		id := metadata.TopicID(v.topic.ID)
		id[3] ^= 1
		return os.WriteFile(filepath.Join(v.folder(), "partition.metadata"), []byte("version: 0\ntopic_id: "+id.String()), 0o644)
	},
	"no first": removeSegment(0), "no middle": removeSegment(200), "no last": removeSegment(400),
	"short first": shortenSegment(0, 0), "short middle": shortenSegment(200, 70), "short last": shortenSegment(400, 0),
}

// hundred returns the batch at an offset. Its time makes a segment roll at every 200 records.
func hundred(offset int) (batch kafkatest.Batch) {
	for i := offset; i < offset+100; i++ {
		batch.Records = append(batch.Records, kafkatest.Record{Value: fmt.Append(nil, i), Timestamp: kafkatest.Timestamp + int64(offset/200*120_000)})
	}
	return batch
}

func (c *cluster) newVictim(n *node, injury injury, replicas []int32, settings ...string) *victim {
	c.t.Helper()
	v := &victim{topic: c.createTopic(replicas, append(settings, "segment.ms=60000")...), node: n, older: filepath.Join(c.t.TempDir(), "older"), injury: injury}
	v.grow(400)
	// A checkpoint may rename a file under the copy.
	await(c.t, func() error { return errors.Join(os.RemoveAll(v.older), os.CopyFS(v.older, os.DirFS(v.folder()))) })
	v.grow(600)
	return v
}

func (v *victim) grow(end int) {
	c := v.node.cluster
	leader := c.node(c.await(v.topic, allInSync).LeaderID)
	for len(v.values) < end {
		batch := hundred(len(v.values))
		requireCode(c.t, "produce", produced(leader.conn().Do(produceRequest(v.topic, acksAll, batch))).ErrorCode, nil)
		v.values = append(v.values, collect(batch.Records, func(r kafkatest.Record) string { return string(r.Value) })...)
	}
}

// everyInjury makes a victim for each, with its replicas on nodes 1, 2 and 3.
func (c *cluster) everyInjury(n *node, settings ...string) (victims []*victim) {
	for _, name := range slices.Sorted(maps.Keys(injuries)) {
		victims = append(victims, c.newVictim(n, injuries[name], []int32{1, 2, 3}, settings...))
		c.t.Logf("%s on %v: %s", victims[len(victims)-1].topic.Name, n, name)
	}
	return victims
}

func injure(t *testing.T, victims ...*victim) {
	t.Helper()
	for _, v := range victims {
		must(t, v.injury(v))
	}
}

func (c *cluster) awaitAllRecordsEverywhere(victims ...*victim) {
	c.t.Helper()
	for _, v := range victims {
		state := c.await(v.topic, allInSync)
		c.node(state.LeaderID).awaitServed(v.topic, v.values...)
		for _, id := range state.Replicas {
			c.node(id).awaitStored(v.topic, v.values...)
		}
	}
}

// remains returns the folders that were set aside on the victim's node.
func (v *victim) remains() []string {
	folders, _ := filepath.Glob(v.folder() + ".*-damaged")
	return folders
}

// Node 1 leads to the end, so under min.insync.replicas=1 the cluster counts on its copy alone.
func TestADamagedLastLeaderErasesNothing(t *testing.T) {
	t.Parallel()
	for name, ending := range map[string]struct {
		end            func(*node)
		caching        string
		journalMayMend bool // a lost tail, and then node 1 rightly leads
	}{
		"stopped":        {(*node).stop, "false", false},
		"killed":         {(*node).kill, "false", true},
		"killed-caching": {(*node).kill, "true", false},
	} {
		t.Run(name, func(t *testing.T) {
			c := startCluster(t, threeBrokers, append([]string{"log.write.caching=" + ending.caching}, patient...)...)
			victims := append(c.everyInjury(c.node(1)), c.newVictim(c.node(1), removeFolder, []int32{1, 2, 3}, "min.insync.replicas=2"))
			c.stopTogether(c.node(3), c.node(2))
			ending.end(c.node(1))
			injure(t, victims...)

			c.start(c.node(1))
			for _, v := range victims {
				if !ending.journalMayMend {
					c.await(v.topic, ledBy(noLeader))
				}
			}
			c.node(1).kill() // What it has found out must last.
			c.start(c.node(1), c.node(2), c.node(3))
			c.awaitAllRecordsEverywhere(victims...)
			for _, v := range victims {
				await(t, func() error { return differs("remains of "+v.topic.Name, v.remains(), nil) })
			}
		})
	}
}

// Node 2 leaves an ISR that is then too small to commit, so it stays eligible. It is the first to return.
func TestADamagedEligibleFollowerIsNotElected(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, patient...)
	follower := c.node(2)
	victims := c.everyInjury(follower, "min.insync.replicas=3")
	for _, id := range []int32{2, 3, 1} {
		c.node(id).stop()
	}
	injure(t, victims...)

	c.start(follower)
	for _, v := range victims {
		c.await(v.topic, ledBy(noLeader))
	}
	c.repair()
	c.awaitAllRecordsEverywhere(victims...)
}

func TestALostFolderOfTheGroupCoordinatorLosesNoOffset(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, append([]string{"offsets.topic.num.partitions=1"}, patient...)...)
	topic, offsets := c.createTopic([]int32{1, 2, 3}), kafkatest.Topic{Name: "__consumer_offsets"}
	coordinator := func() *node {
		var found *kmsg.FindCoordinatorResponse
		await(t, func() error {
			found = c.node(1).conn().Do(kafkatest.FindGroupCoordinatorRequest(3, "g")).(*kmsg.FindCoordinatorResponse)
			return kerr.ErrorForCode(found.ErrorCode)
		})
		c.node(found.NodeID).conn().AwaitCoordinator("g")
		return c.node(found.NodeID)
	}
	last := coordinator()
	c.await(offsets, allInSync)
	last.conn().Do(kafkatest.OffsetCommitRequest(8, "g", topic, 0, 600))
	for _, n := range c.witnesses() {
		if n != last {
			n.stop()
		}
	}
	last.stop()
	must(t, os.RemoveAll(last.partitionDir(offsets, 0)))

	c.repair()
	c.await(offsets, allInSync)
	requireEqual(t, "the committed offset", coordinator().conn().Committed("g", topic, 0), []int64{600})
}

// Any of the three may be the last to register, and so the one that the cluster counts on.
func TestOneDamagedCopyErasesNothingAfterAllWereKilled(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeCombined, patient...)
	var victims []*victim
	for _, n := range c.nodes {
		for _, name := range []string{"removed", "older", "no first", "no middle", "short last"} {
			victims = append(victims, c.newVictim(n, injuries[name], []int32{1, 2, 3}))
		}
	}
	for _, n := range c.nodes {
		n.pause()
	}
	c.killAll()
	injure(t, victims...)
	c.start(c.nodes...)
	c.awaitAllRecordsEverywhere(victims...)
}

func TestADataFolderFromAnOlderBackupErasesNothing(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"stopped", "running"} {
		t.Run(when, func(t *testing.T) {
			c := startCluster(t, threeBrokers, patient...)
			n, backup := c.node(1), filepath.Join(t.TempDir(), "backup")
			v := c.newVictim(n, nil, []int32{1, 2, 3})
			if when == "stopped" {
				n.stop()
			}
			await(t, func() error { return errors.Join(os.RemoveAll(backup), os.CopyFS(backup, os.DirFS(n.dataDir()))) })
			c.repair()
			v.grow(800)
			c.stopTogether(c.node(3), c.node(2))
			c.await(v.topic, ledBy(1), inSync(1))
			n.stop()
			n.wipe()
			must(t, os.Rename(backup, n.dataDir()))

			c.start(n)
			c.await(v.topic, ledBy(noLeader))
			c.repair()
			c.awaitAllRecordsEverywhere(v)
		})
	}
}

// A backup copies one file after another, so its inventory and its journal may know of records that its segments lack.
func TestASoleReplicaGoesOnFromABackupThatWasTakenUnderLoad(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{combined})
	n, backup := c.node(1), filepath.Join(t.TempDir(), "backup")
	copyTo := func(to, from string) {
		await(t, func() error { return errors.Join(os.RemoveAll(to), os.CopyFS(to, os.DirFS(from))) })
	}
	// A large record goes past the journal. One log ends with it, and the other has a journal entry beyond it.
	short, holed := c.createTopic([]int32{1}), c.createTopic([]int32{1})
	topics, early := []kafkatest.Topic{short, holed}, t.TempDir()
	for _, topic := range topics {
		n.write(topic, acksAll, "in the segment")
		copyTo(filepath.Join(early, topic.Name), n.partitionDir(topic, 0))
		n.write(topic, acksAll, "in the journal")
		n.write(topic, acksAll, string(kafkatest.Noise(512<<10)))
	}
	n.write(holed, acksAll, "beyond the hole")
	n.write(holed, acksAll, "further beyond")
	copyTo(backup, n.dataDir())
	n.kill()
	n.wipe()
	must(t, os.Rename(backup, n.dataDir()))
	for _, topic := range topics {
		copyTo(n.partitionDir(topic, 0), filepath.Join(early, topic.Name))
	}

	values := []string{"in the segment", "in the journal"}
	for _, next := range []string{"after the restore", "after a kill", "after another"} {
		c.start(n)
		for _, topic := range topics {
			c.await(topic, ledBy(1))
			n.awaitServed(topic, values...)
			n.write(topic, acksAll, next)
		}
		values = append(values, next)
		n.kill()
	}
}

// A filesystem's snapshot keeps the inventory's inode, so the node takes itself for merely killed, and is elected.
func TestADataFolderThatWasRolledBackInPlaceErasesNothing(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, patient...)
	n, snapshot := c.node(1), filepath.Join(t.TempDir(), "snapshot")
	v := c.newVictim(n, nil, []int32{1, 2, 3}, "min.insync.replicas=2")
	await(t, func() error { return errors.Join(os.RemoveAll(snapshot), os.CopyFS(snapshot, os.DirFS(n.dataDir()))) })
	v.grow(800)
	c.node(2).stop()
	c.await(v.topic, inSync(1, 3))
	c.node(3).kill()
	c.await(v.topic, inSync(1))
	n.kill()
	rollBackInPlace(t, n.dataDir(), snapshot)

	c.start(n, c.node(2))
	c.start(c.node(3))
	c.awaitAllRecordsEverywhere(v)
	if logs := c.node(2).process.Log() + c.node(3).process.Log(); !strings.Contains(logs, "leader lacks committed records") {
		t.Errorf("no follower has noticed:\n%s", logs)
	}
}

func rollBackInPlace(t *testing.T, dir, snapshot string) {
	t.Helper()
	inventory := filepath.Join(snapshot, "inventory")
	content, err := os.ReadFile(inventory)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "inventory"), content, 0o644))
	must(t, os.Rename(filepath.Join(dir, "inventory"), inventory))
	must(t, os.RemoveAll(dir))
	must(t, os.Rename(snapshot, dir))
}

func TestAFolderThatVanishesUnderARunningBrokerIsCopiedAgain(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, patient...)
	leader, follower := c.node(1), c.node(2)
	victims := []*victim{
		c.newVictim(leader, removeFolder, []int32{1, 2, 3}), c.newVictim(follower, removeFolder, []int32{1, 2, 3}),
		c.newVictim(leader, removeSegment(400), []int32{1, 2, 3}),
	}
	for _, v := range victims {
		await(t, func() error { return v.injury(v) }) // A checkpoint may add a file meanwhile.
	}
	for _, v := range victims {
		v.node.awaitStored(v.topic, v.values...)
	}
	c.awaitAllRecordsEverywhere(victims...)
}

func TestWithNoSoundCopyTheOperatorDecidesAndTheRemainsAreKept(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, patient...)
	damaged := c.newVictim(c.node(1), removeSegment(0), []int32{1, 2, 3})
	second, third := *damaged, *damaged
	second.node, second.injury = c.node(2), shortenSegment(200, 0)
	third.node, third.injury = c.node(3), removeSegment(400)
	// The others are sound here, but lack what node 1 took alone.
	behind := c.newVictim(c.node(1), removeFolder, []int32{1, 3, 2}, minISR+"=1")
	c.node(3).stop()
	c.node(1).write(behind.topic, acksAll, "on two")
	c.node(2).stop()
	c.node(1).write(behind.topic, acksAll, "on one")
	c.node(1).stop()
	injure(t, damaged, &second, &third, behind)
	c.repair()

	for _, n := range c.witnesses() {
		n.awaitOffers(2)
	}
	for _, v := range []*victim{damaged, behind} {
		c.await(v.topic, ledBy(noLeader))
		c.node(1).conn().Do(kafkatest.ElectLeadersRequest(2, kafkatest.UncleanElection, v.topic.Name, 0))
		c.await(v.topic, ledBy(2), allInSync)
	}
	for _, n := range c.witnesses() {
		n.awaitStored(damaged.topic, slices.Concat(damaged.values[:300], damaged.values[400:])...)
		n.awaitStored(behind.topic, append(behind.values, "on two")...)
	}
	for _, v := range []*victim{damaged, &third} {
		requireEqual(t, fmt.Sprint("remains on ", v.node), len(v.remains()), 1)
	}
}

// awaitOffers waits until the node has told the controller what it has of so many partitions without a leader.
func (n *node) awaitOffers(partitions int) {
	n.cluster.t.Helper()
	await(n.cluster.t, func() error {
		offered := map[string]bool{}
		for _, match := range offerLine.FindAllStringSubmatch(n.process.Log(), -1) {
			offered[match[1]] = true
		}
		return differs(fmt.Sprint("partitions offered by ", n), len(offered), partitions)
	})
}

var offerLine = regexp.MustCompile(`msg="a partition has no leader.* partition=(\S+)`)

// The empty folder stands for a volume that was not mounted, on a host that gave no sign of it.
func TestTheRealFolderLeadsAgainAfterAStartOnAnEmptyOne(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, patient...)
	n := c.node(1)
	sole, last := c.newVictim(n, nil, []int32{1}), c.newVictim(n, nil, []int32{1, 2})
	c.node(2).stop()
	n.write(last.topic, acksAll, "on one")
	last.values = append(last.values, "on one")
	n.stop()
	must(t, os.Rename(n.dataDir(), n.dataDir()+".real"))
	c.repair()
	c.await(sole.topic, ledBy(noLeader))
	c.await(last.topic, ledBy(noLeader))

	n.stop()
	n.wipe()
	must(t, os.Rename(n.dataDir()+".real", n.dataDir()))
	c.repair()
	c.awaitAllRecordsEverywhere(sole, last)
}
