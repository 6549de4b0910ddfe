package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/links"
)

func TestReplication(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, patient...)
	c.run("a follower names the leader", followerNamesTheLeader)
	c.run("acks=all waits for the whole ISR", acksAllWaitsForTheWholeISR)
	c.run("connections are per peer", connectionsArePerPeer)
	c.run("below the minimum ISR", belowTheMinimumISR)
	c.run("a deposed leader fails its waiting writes", deposedLeaderFailsWaitingWrites)
}

func followerNamesTheLeader(t *testing.T, c *cluster) {
	topic := c.createTopic([]int32{1, 2})
	epoch := c.await(topic).LeaderEpoch
	wantHint := fmt.Sprintf("leader 1 in epoch %d, [1 at %s]", epoch, c.node(1).addr())
	hint := func(id, epoch int32, endpoints []string) string {
		return fmt.Sprintf("leader %d in epoch %d, %v", id, epoch, endpoints)
	}
	// Node 3 has no replica at all.
	for _, n := range []*node{c.node(2), c.node(3)} {
		for version := int16(3); version <= 13; version++ {
			what := fmt.Sprintf("Produce v%d at %v", version, n)
			reply := n.conn().Do(kafkatest.ProduceRequest(version, topic, 0, kafkatest.Values("astray").Bytes())).(*kmsg.ProduceResponse)
			requireCode(t, what, produced(reply).ErrorCode, kerr.NotLeaderForPartition)
			if leader := produced(reply).CurrentLeader; version >= 10 {
				endpoints := collect(reply.Brokers, func(b kmsg.ProduceResponseBroker) string { return endpoint(b.NodeID, b.Host, b.Port) })
				requireEqual(t, what, hint(leader.LeaderID, leader.LeaderEpoch, endpoints), wantHint)
			}
		}
		for version := int16(4); version <= 18; version++ {
			what := fmt.Sprintf("Fetch v%d at %v", version, n)
			reply := n.conn().Do(kafkatest.FetchRequest(version, topic, 0, 0)).(*kmsg.FetchResponse)
			requireCode(t, what, fetched(reply).ErrorCode, kerr.NotLeaderForPartition)
			if leader := fetched(reply).CurrentLeader; version >= 16 {
				endpoints := collect(reply.Brokers, func(b kmsg.FetchResponseBroker) string { return endpoint(b.NodeID, b.Host, b.Port) })
				requireEqual(t, what, hint(leader.LeaderID, leader.LeaderEpoch, endpoints), wantHint)
			}
		}
		offsets := n.conn().Do(kafkatest.ListOffsetsRequest(7, topic, 0, kafkatest.Latest)).(*kmsg.ListOffsetsResponse)
		requireCode(t, "ListOffsets", offsets.Topics[0].Partitions[0].ErrorCode, kerr.NotLeaderForPartition)
		requireCode(t, "OffsetForLeaderEpoch", n.epochEnd(topic, epoch).ErrorCode, kerr.NotLeaderForPartition)
	}
	must(t, c.node(1).serves(fetchAll(topic)))
}

func endpoint(id int32, host string, port int32) string {
	return fmt.Sprintf("%d at %s:%d", id, host, port)
}

func acksAllWaitsForTheWholeISR(t *testing.T, c *cluster) {
	topic, leader := c.createTopic([]int32{1, 2, 3}, "min.insync.replicas=2"), c.node(1)
	leader.write(topic, acksAll, "a")
	for _, n := range c.witnesses() {
		entries, err := n.stored(topic, 0)
		must(t, err)
		must(t, differingValues(fmt.Sprint("files of ", n, " at the acknowledgement"), entries, []string{"a"}))
	}

	// Two replicas are as many as the minimum, but the third is still in the ISR.
	c.cut(c.node(3), replicationListener)
	hasty := produceRequest(topic, acksAll, kafkatest.Values("b"))
	hasty.TimeoutMillis = 200
	requireCode(t, "acks=all", produced(leader.conn().Do(hasty)).ErrorCode, kerr.RequestTimedOut)
	leader.write(topic, acksLeader, "c")
	producer, consumer := kafkatest.Dial(t, leader.addr()), kafkatest.Dial(t, leader.addr())
	producer.Send(produceRequest(topic, acksAll, kafkatest.Values("d")))
	consumer.Send(waiting(kafkatest.FetchRequest(12, topic, 0, 1), kafkatest.Patience))
	c.node(2).awaitStored(topic, "a", "b", "c", "d")

	must(t, leader.serves(fetchAll(topic), "a"))
	requireEqual(t, "latest offset", leader.conn().Offset(topic, 0, kafkatest.Latest), 1)
	for offset := int64(1); offset <= 4; offset++ {
		result := fetched(leader.conn().Do(waiting(kafkatest.FetchRequest(12, topic, 0, offset), 10*time.Millisecond)))
		requireCode(t, "fetch above the watermark", result.ErrorCode, nil)
		requireEqual(t, "bytes and watermark", []int{len(result.RecordBatches), int(result.HighWatermark)}, []int{0, 1})
	}
	beyond := fetched(leader.conn().Do(kafkatest.FetchRequest(12, topic, 0, 5)))
	requireCode(t, "fetch beyond the log", beyond.ErrorCode, kerr.OffsetOutOfRange)

	c.heal()
	released := produced(producer.Receive())
	requireCode(t, "the waiting write", released.ErrorCode, nil)
	requireEqual(t, "its offset", released.BaseOffset, 3)
	if len(fetched(consumer.Receive()).RecordBatches) == 0 {
		t.Error("the waiting consumer got nothing when the watermark rose")
	}
	must(t, leader.serves(fetchAll(topic), "a", "b", "c", "d"))
}

func connectionsArePerPeer(t *testing.T, c *cluster) {
	const partitions = 90
	topic := c.spreadTopic("wide", partitions, 3)
	for _, p := range c.node(1).describe(topic.Name).Partitions {
		c.node(p.LeaderID).conn().Append(topic, p.Partition, kafkatest.Values("everywhere"))
	}
	for _, from := range c.witnesses() {
		for _, to := range c.witnesses() {
			// Each of a node's threads may have its own.
			open := c.network.Connections(links.Link{From: from.id, To: to.id, Listener: replicationListener})
			if from != to && (open < 1 || open > threadsPerNode) {
				t.Errorf("%v has %d connections to %v, for %d partitions", from, open, to, partitions/3)
			}
		}
	}
}

func belowTheMinimumISR(t *testing.T, c *cluster) {
	topic, leader, follower := c.createTopic([]int32{1, 2}, "min.insync.replicas=2"), c.node(1), c.node(2)
	leader.write(topic, acksAll, "a")
	c.cut(follower, replicationListener)
	producer := kafkatest.Dial(t, leader.addr())
	producer.Send(produceRequest(topic, acksAll, kafkatest.Values("b")))
	leader.awaitStored(topic, "a", "b")
	follower.kill()
	requireCode(t, "the waiting write", produced(producer.Receive()).ErrorCode, kerr.NotEnoughReplicasAfterAppend)

	refused := produced(leader.conn().Do(produceRequest(topic, acksAll, kafkatest.Values("refused"))))
	requireCode(t, "a new write", refused.ErrorCode, kerr.NotEnoughReplicas)
	leader.write(topic, acksLeader, "c")
	c.await(topic, ledBy(1), inSync(1))
	must(t, leader.serves(fetchAll(topic), "a"))

	c.repair()
	c.await(topic, allInSync)
	leader.write(topic, acksAll, "d")
	must(t, leader.serves(fetchAll(topic), "a", "b", "c", "d"))
}

func deposedLeaderFailsWaitingWrites(t *testing.T, c *cluster) {
	topic, old := c.createTopic([]int32{1, 2}), c.node(1)
	c.cut(old, replicationListener)
	producer := kafkatest.Dial(t, old.addr())
	producer.Send(produceRequest(topic, acksAll, kafkatest.Values("unreplicated")))
	old.awaitStored(topic, "unreplicated")
	requireCode(t, "reorder the replicas", old.reassign(topic, 2, 1), nil)
	requireCode(t, "elect", old.elect(topic, kafkatest.PreferredElection), nil)
	requireCode(t, "the waiting write", produced(producer.Receive()).ErrorCode, kerr.NotLeaderForPartition)

	// The reply that carries the old leader's record is still on its way, and must be ignored.
	c.await(topic, ledBy(2))
	c.heal()
	c.node(2).write(topic, acksAll, "replicated")
	old.awaitStored(topic, "replicated")
	c.node(2).awaitStored(topic, "replicated")
}

func TestTheISRShrinksByLagAndGrowsAgain(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeCombined, "broker.session.timeout.ms=300000", "replica.lag.time.max.ms=1500")
	topic, leader := c.createTopic([]int32{1, 2, 3}), c.node(1)
	c.cut(c.node(3), replicationListener)
	leader.write(topic, acksAll, "without node 3")
	c.await(topic, ledBy(1), inSync(1, 2))
	c.awaitBrokers() // node 3 is slow, but not fenced

	c.heal()
	c.await(topic, ledBy(1), allInSync)
	c.node(3).awaitStored(topic, "without node 3")
}
