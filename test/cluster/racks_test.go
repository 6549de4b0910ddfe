package cluster

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

var rackOf = map[int32]string{1: "east", 2: "east", 3: "east", 4: "west"}

func TestRacks(t *testing.T) {
	t.Parallel()
	c := newCluster(t, []roles{combined, brokerOnly, brokerOnly, brokerOnly}, patient...)
	for _, n := range c.nodes {
		n.settings = []string{"broker.rack=" + rackOf[n.id], "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector"}
	}
	c.start(c.nodes...)
	c.run("replicas are spread over racks", replicasSpanRacks)
	c.run("a consumer reads in its own rack", consumerReadsInItsRack)
}

func replicasSpanRacks(t *testing.T, c *cluster) {
	for _, broker := range c.node(2).metadata().Brokers {
		requireEqual(t, "rack", broker.Rack, new(rackOf[broker.NodeID]))
	}
	topic := c.spreadTopic("spread", 12, 2)
	leaders := map[int32]bool{}
	for _, p := range c.node(1).describe(topic.Name).Partitions {
		leaders[p.LeaderID] = true
		if rackOf[p.Replicas[0]] == rackOf[p.Replicas[1]] {
			t.Errorf("partition %d lies in one rack, on %v", p.Partition, p.Replicas)
		}
	}
	requireEqual(t, "brokers that lead", len(leaders), len(c.nodes))
}

func consumerReadsInItsRack(t *testing.T, c *cluster) {
	topic, leader, near := c.createTopic([]int32{1, 2, 4}), c.node(1), c.node(4)
	from := func(rack string, offset int64) *kmsg.FetchRequest {
		req := kafkatest.FetchRequest(12, topic, 0, offset)
		req.Rack = rack
		return req
	}
	awaitDirections := func(replica int32) {
		t.Helper()
		await(t, func() error {
			return differs("preferred replica", fetched(leader.conn().Do(from("west", 0))).PreferredReadReplica, replica)
		})
	}
	leader.write(topic, acksAll, "a")
	awaitDirections(near.id)
	for _, rack := range []string{"", "east", "north"} {
		must(t, leader.serves(from(rack, 0), "a"))
	}
	await(t, func() error { return near.serves(from("west", 0), "a") })

	// A follower hides what it has stored until the leader says that it is committed.
	c.cut(c.node(2), replicationListener)
	leader.write(topic, acksLeader, "b")
	near.awaitStored(topic, "a", "b")
	must(t, near.serves(from("west", 0), "a"))
	c.heal()
	must(t, near.serves(waiting(from("west", 1), kafkatest.Patience), "b"))

	near.stop()
	awaitDirections(-1)
	must(t, leader.serves(from("west", 0), "a", "b"))
}
