package cluster

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

func TestAdministration(t *testing.T) {
	t.Parallel()
	// One of the voters leads, two follow, and node 4 has only a copy of the metadata.
	c := startCluster(t, []roles{combined, combined, combined, brokerOnly}, patient...)
	c.run("every broker describes the whole cluster", everyBrokerDescribesTheCluster)
	c.run("changes show on the broker that answered", changesShowAtOnce)
	c.run("producer ids differ between brokers", producerIDsDiffer)
	c.run("more replicas than brokers", tooManyReplicas)
	c.run("CreatePartitions", createPartitions)
	c.run("a reassignment changes the replica count", reassignmentChangesTheCount)
	c.run("a reassignment can be cancelled", reassignmentIsCancelled)
	for _, side := range []string{"leader", "follower"} {
		c.run("a throttle on the "+side, func(t *testing.T, c *cluster) { throttleHoldsBackAMove(t, c, side) })
	}
	c.run("UnregisterBroker", unregisterBroker)
}

func (n *node) describeCluster(withFenced bool) *kmsg.DescribeClusterResponse {
	n.cluster.t.Helper()
	req := kafkatest.DescribeClusterRequest(2)
	req.IncludeFencedBrokers = withFenced
	reply := n.conn().Do(req).(*kmsg.DescribeClusterResponse)
	requireCode(n.cluster.t, "DescribeCluster", reply.ErrorCode, nil)
	return reply
}

func everyBrokerDescribesTheCluster(t *testing.T, c *cluster) {
	want := collect(c.nodes, func(n *node) string { return fmt.Sprintf("%d at %s", n.id, n.addr()) })
	clusterID := *c.node(1).metadata().ClusterID
	for _, n := range c.nodes {
		described, metadata := n.describeCluster(false), n.metadata()
		for api, endpoints := range map[string][]string{
			"DescribeCluster": collect(described.Brokers, func(b kmsg.DescribeClusterResponseBroker) string { return endpoint(b.NodeID, b.Host, b.Port) }),
			"Metadata":        collect(metadata.Brokers, func(b kmsg.MetadataResponseBroker) string { return endpoint(b.NodeID, b.Host, b.Port) }),
		} {
			requireEqual(t, fmt.Sprint(api, " at ", n), slices.Sorted(slices.Values(endpoints)), want)
		}
		requireEqual(t, "cluster ids", []string{described.ClusterID, *metadata.ClusterID}, []string{clusterID, clusterID})
		c.node(metadata.ControllerID) // admin clients must be able to reach it
	}
	c.awaitVoters(1, 2, 3)
	c.awaitQuorum(func(quorum quorumState) error { return differs("observers", memberIDs(quorum.Observers), []int32{4}) })
}

func (n *node) createPartitions(topic string, count int32, assignments ...[]int32) (code int16) {
	n.cluster.t.Helper()
	return n.conn().Do(kafkatest.CreatePartitionsRequest(3, topic, count, assignments...)).(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode
}

func (n *node) deleteTopic(name string) {
	n.cluster.t.Helper()
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.Version, req.TopicNames = 5, []string{name}
	requireCode(n.cluster.t, "delete "+name, n.conn().Do(req).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode, nil)
}

// Each change goes to another broker than the one before, which must know of that one too.
func changesShowAtOnce(t *testing.T, c *cluster) {
	topic := kafkatest.Topic{Name: "fleeting"}
	for round := range 2 * len(c.nodes) {
		creator, grower, deleter := c.nodes[round%4], c.nodes[(round+1)%4], c.nodes[(round+2)%4]
		created := creator.conn().Do(spreadRequest(topic.Name, 2, 4)).(*kmsg.CreateTopicsResponse).Topics[0]
		requireCode(t, "create", created.ErrorCode, nil)
		requireEqual(t, "partitions after creating", len(creator.metadata(topic.Name).Topics[0].Partitions), 2)
		requireCode(t, "grow", grower.createPartitions(topic.Name, 3), nil)
		requireEqual(t, "partitions after growing", len(grower.metadata(topic.Name).Topics[0].Partitions), 3)
		deleter.deleteTopic(topic.Name)
		requireCode(t, "after deleting", deleter.metadata(topic.Name).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	}
	for _, n := range c.nodes {
		n.awaitDropped(topic)
	}
}

// awaitDropped waits until the node has no folder for partition 0.
func (n *node) awaitDropped(topic kafkatest.Topic) {
	n.cluster.t.Helper()
	kafkatest.Eventually(n.cluster.t, fmt.Sprint(n, " has removed its replica"), func() bool {
		_, err := os.Stat(n.partitionDir(topic, 0))
		return os.IsNotExist(err)
	})
}

func producerIDsDiffer(t *testing.T, c *cluster) {
	granted := map[int64]bool{}
	for _, n := range slices.Repeat(c.nodes, 3) {
		id := n.conn().NewProducerID()
		if granted[id] {
			t.Fatalf("%v gave out id %d a second time", n, id)
		}
		granted[id] = true
	}
}

func tooManyReplicas(t *testing.T, c *cluster) {
	refused := c.node(4).conn().Do(spreadRequest("five", 1, 5)).(*kmsg.CreateTopicsResponse).Topics[0]
	requireCode(t, "five replicas on four brokers", refused.ErrorCode, kerr.InvalidReplicationFactor)
	requireCode(t, "the topic", c.node(4).describe("five").ErrorCode, kerr.UnknownTopicOrPartition)
}

func createPartitions(t *testing.T, c *cluster) {
	topic, n := c.createTopic([]int32{1, 2}), c.node(4)
	c.node(1).write(topic, acksAll, "before")
	requireCode(t, "an unknown broker", n.createPartitions(topic.Name, 2, []int32{3, 9}), kerr.InvalidReplicaAssignment)
	requireCode(t, "another replica count", n.createPartitions(topic.Name, 2, []int32{3}), kerr.InvalidReplicaAssignment)
	requireCode(t, "assigned", n.createPartitions(topic.Name, 2, []int32{4, 3}), nil)
	requireCode(t, "placed", n.createPartitions(topic.Name, 5), nil)
	requireCode(t, "fewer", n.createPartitions(topic.Name, 4), kerr.InvalidPartitions)

	partitions := n.describe(topic.Name).Partitions
	requireEqual(t, "replica counts", collect(partitions, func(p partitionState) int { return len(p.Replicas) }), []int{2, 2, 2, 2, 2})
	must(t, placedOn(4, 3)(partitions[1]))
	c.awaitEachWitness(func(n *node) error { return differs("partitions", len(n.describe(topic.Name).Partitions), 5) })
	for _, p := range partitions[1:] {
		requireEqual(t, "first offset", c.node(p.LeaderID).conn().Append(topic, p.Partition, kafkatest.Values("after")), 0)
	}
	must(t, c.node(1).serves(fetchAll(topic), "before"))
}

func unregisterBroker(t *testing.T, c *cluster) {
	topic, gone, asked := c.createTopic([]int32{4, 1}), c.node(4), c.node(2)
	fencing := func() map[int32]bool {
		fenced := map[int32]bool{}
		for _, broker := range asked.describeCluster(true).Brokers {
			fenced[broker.NodeID] = broker.IsFenced
		}
		return fenced
	}
	unregister := func() int16 {
		return asked.conn().Do(&kmsg.UnregisterBrokerRequest{BrokerID: gone.id}).(*kmsg.UnregisterBrokerResponse).ErrorCode
	}
	gone.kill()
	c.awaitBrokers()
	requireEqual(t, "fenced brokers", fencing(), map[int32]bool{1: false, 2: false, 3: false, 4: true})
	requireCode(t, "unregister", unregister(), nil)
	requireEqual(t, "fenced brokers", fencing(), map[int32]bool{1: false, 2: false, 3: false})
	requireCode(t, "unregister again", unregister(), kerr.BrokerIDNotRegistered)
	c.await(topic, ledBy(1), inSync(1))
	c.node(1).write(topic, acksAll, "without it")

	c.start(gone)
	c.await(topic, allInSync)
	gone.awaitStored(topic, "without it")
}
