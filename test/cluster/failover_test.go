package cluster

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

func TestFailover(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, patient...)
	c.run("a diverged leader is truncated", divergedLeaderIsTruncated)
	c.run("duplicates are recognised by the next leader", duplicatesAreRecognised)
	c.run("SIGTERM hands leadership over", sigtermHandsOver)
	c.run("an eligible replica leads and a stale one does not", eligibleReplicaLeads)
	c.run("a wiped replica refills before it leads", wipedReplicaRefills)
	c.run("an unclean election must be asked for", uncleanElectionMustBeAskedFor)
	c.run("a topic may allow unclean elections", topicAllowsUncleanElections)
}

func (n *node) epochEnd(topic kafkatest.Topic, epoch int32) kmsg.OffsetForLeaderEpochResponseTopicPartition {
	n.cluster.t.Helper()
	return n.conn().Do(kafkatest.EpochEndRequest(4, topic.Name, 0, epoch)).(*kmsg.OffsetForLeaderEpochResponse).Topics[0].Partitions[0]
}

func (n *node) elect(topic kafkatest.Topic, kind int8) (code int16) {
	n.cluster.t.Helper()
	reply := n.conn().Do(kafkatest.ElectLeadersRequest(2, kind, topic.Name, 0)).(*kmsg.ElectLeadersResponse)
	requireCode(n.cluster.t, "ElectLeaders", reply.ErrorCode, nil)
	return reply.Topics[0].Partitions[0].ErrorCode
}

func divergedLeaderIsTruncated(t *testing.T, c *cluster) {
	topic, old, next := c.createTopic([]int32{1, 2, 3}, "min.insync.replicas=2"), c.node(1), c.node(2)
	oldEpoch := c.await(topic).LeaderEpoch
	old.write(topic, acksAll, "a", "b")
	c.cut(old, replicationListener)
	old.write(topic, acksLeader, "only here")
	old.write(topic, acksLeader, "nor this", "nor that")
	old.kill()
	newEpoch := c.await(topic, ledBy(2), inSync(2, 3)).LeaderEpoch
	next.write(topic, acksAll, "c")

	for epoch, want := range map[int32][2]int64{
		oldEpoch:     {int64(oldEpoch), 2},
		newEpoch:     {int64(newEpoch), 3},
		newEpoch + 1: {-1, -1},
	} {
		end := next.epochEnd(topic, epoch)
		requireCode(t, "OffsetForLeaderEpoch", end.ErrorCode, nil)
		requireEqual(t, fmt.Sprint("the end of epoch ", epoch), [2]int64{int64(end.LeaderEpoch), end.EndOffset}, want)
	}
	for epoch, want := range map[int32]*kerr.Error{oldEpoch: kerr.FencedLeaderEpoch, newEpoch: nil, newEpoch + 1: kerr.UnknownLeaderEpoch} {
		req := fetchAll(topic)
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch
		requireCode(t, fmt.Sprint("fetch in epoch ", epoch), fetched(next.conn().Do(req)).ErrorCode, want)
	}
	astray := kafkatest.FetchRequest(12, topic, 0, 3)
	astray.Topics[0].Partitions[0].LastFetchedEpoch = oldEpoch
	diverging := fetched(next.conn().Do(astray)).DivergingEpoch
	requireEqual(t, "where a reader of the old log diverges", [2]int64{int64(diverging.Epoch), diverging.EndOffset}, [2]int64{int64(oldEpoch), 2})

	c.repair()
	c.await(topic, ledBy(2), allInSync)
	old.awaitStored(topic, "a", "b", "c")
	requireCode(t, "elect", next.elect(topic, kafkatest.PreferredElection), nil)
	requireCode(t, "elect again", next.elect(topic, kafkatest.PreferredElection), kerr.ElectionNotNeeded)
	c.await(topic, ledBy(1))
	old.awaitServed(topic, "a", "b", "c")
}

func duplicatesAreRecognised(t *testing.T, c *cluster) {
	topic, old, next := c.createTopic([]int32{1, 2, 3}, "min.insync.replicas=2"), c.node(1), c.node(2)
	producer := c.node(3).conn().NewProducerID()
	values := []string{"0", "1", "2", "3", "4", "5"}
	batch := func(sequence int) kafkatest.Batch {
		return kafkatest.Values(fmt.Sprint(sequence)).From(producer, 0, int32(sequence))
	}
	send := func(n *node, sequences ...int) {
		t.Helper()
		for _, sequence := range sequences {
			requireEqual(t, fmt.Sprint("the offset from ", n), n.conn().Append(topic, 0, batch(sequence)), int64(sequence))
		}
	}
	send(old, 0, 1, 2, 3, 4)
	c.cut(old, replicationListener)
	for _, unreplicated := range []int{5, 6} {
		requireCode(t, "acks=1", produced(old.conn().Do(produceRequest(topic, acksLeader, batch(unreplicated)))).ErrorCode, nil)
	}
	old.kill()
	c.await(topic, ledBy(2))
	send(next, 0, 1, 2, 3, 4, 5)
	skipping := produced(next.conn().Do(produceRequest(topic, acksAll, batch(7))))
	requireCode(t, "a gap in the sequence", skipping.ErrorCode, kerr.OutOfOrderSequenceNumber)
	must(t, next.serves(fetchAll(topic), values...))

	// Truncation must also make the old leader forget batch 6, or it would acknowledge the retry and store nothing.
	c.repair()
	c.await(topic, allInSync)
	requireCode(t, "elect", old.elect(topic, kafkatest.PreferredElection), nil)
	c.await(topic, ledBy(1))
	send(old, 4, 5, 6)
	must(t, old.serves(fetchAll(topic), append(values, "6")...))
}

func sigtermHandsOver(t *testing.T, c *cluster) {
	topic, old := c.createTopic([]int32{1, 2, 3}, "min.insync.replicas=2"), c.node(1)
	load := c.startLoad(topic)
	load.awaitProgress()
	// Its proxies stay open and its session lasts, so only the node itself can have told the controller.
	old.process.Stop()
	await(t, func() error { return c.node(2).sees(topic, ledBy(2), inSync(2, 3)) })
	old.unplug()
	load.awaitProgress()
	load.finish()
	load.requireSound(c.witnesses()...)
}

func eligibleReplicaLeads(t *testing.T, c *cluster) {
	topic := c.createTopic([]int32{1, 2, 3}, "min.insync.replicas=2")
	leader, complete, stale := c.node(1), c.node(2), c.node(3)
	stale.stop()
	c.await(topic, inSync(1, 2), eligible())
	leader.write(topic, acksAll, "acknowledged")
	complete.stop()
	c.await(topic, inSync(1), eligible(2))
	leader.write(topic, acksLeader, "never visible")
	leader.kill()

	c.start(stale)
	c.await(topic, ledBy(noLeader), inSync(), eligible(1, 2))
	requireCode(t, "Metadata", stale.metadata(topic.Name).Topics[0].Partitions[0].ErrorCode, kerr.LeaderNotAvailable)
	c.start(complete)
	c.await(topic, ledBy(2), inSync(2, 3), eligible())
	complete.awaitServed(topic, "acknowledged")
}

func wipedReplicaRefills(_ *testing.T, c *cluster) {
	topic, wiped, intact := c.createTopic([]int32{1, 2}, "min.insync.replicas=2", "segment.bytes=1048576"), c.node(1), c.node(2)
	values := wiped.fill(topic, 40)
	intact.stop()
	c.await(topic, inSync(1))
	wiped.kill()
	wiped.wipe()
	c.awaitBrokers() // a new folder may take the id only from a fenced broker
	c.start(wiped)
	c.await(topic, ledBy(noLeader), eligible(2))

	c.start(intact)
	c.await(topic, ledBy(2), allInSync)
	wiped.awaitStored(topic, values...)
	intact.kill()
	c.await(topic, ledBy(1))
	c.start(intact)
	wiped.awaitServed(topic, values...)
}

// strandRecords leaves node 2 as the only live replica, without what write has had node 1 acknowledge.
func (c *cluster) strandRecords(topic kafkatest.Topic, write func()) {
	c.t.Helper()
	c.node(2).stop()
	c.await(topic, inSync(1))
	write()
	c.node(1).kill()
	c.await(topic, ledBy(noLeader))
	c.start(c.node(2))
}

// The loss is real, so this also shows that the load and the checker notice one.
func uncleanElectionMustBeAskedFor(t *testing.T, c *cluster) {
	topic := c.createTopic([]int32{1, 2})
	load := c.startLoad(topic)
	load.awaitProgress()
	c.strandRecords(topic, func() {
		load.awaitProgress()
		load.finish()
		load.requireSound(c.node(1))
	})
	must(t, c.node(2).sees(topic, ledBy(noLeader)))
	requireCode(t, "a preferred election", c.node(3).elect(topic, kafkatest.PreferredElection), kerr.PreferredLeaderNotAvailable)
	requireCode(t, "an unclean election", c.node(3).elect(topic, kafkatest.UncleanElection), nil)
	must(t, c.node(3).sees(topic, ledBy(2), inSync(2)))

	c.repair()
	c.await(topic, ledBy(2), allInSync)
	if found := load.check(0, c.node(1)); found[lost] == "" {
		t.Errorf("the old leader should have lost records, but the checker found %v", found)
	}
}

func topicAllowsUncleanElections(_ *testing.T, c *cluster) {
	topic := c.createTopic([]int32{1, 2}, "unclean.leader.election.enable=true")
	c.node(1).write(topic, acksAll, "kept")
	c.strandRecords(topic, func() { c.node(1).write(topic, acksAll, "given up") })
	c.await(topic, ledBy(2))
	c.node(2).write(topic, acksAll, "in its place")
	c.repair()
	c.node(1).awaitStored(topic, "kept", "in its place")
}

func TestPreferredLeadersReturn(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeCombined, "broker.session.timeout.ms=300000", "leader.imbalance.check.interval.seconds=1")
	topic := c.createTopic([]int32{3, 1, 2})
	c.node(3).stop()
	c.await(topic, ledBy(1))
	c.node(1).write(topic, acksAll, "while it was away")
	c.start(c.node(3))
	c.await(topic, ledBy(3), allInSync)
	c.node(3).awaitServed(topic, "while it was away")
}
