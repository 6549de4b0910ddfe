package cluster

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// reassign moves partition 0. With no replicas, it cancels a move.
func (n *node) reassign(topic kafkatest.Topic, replicas ...int32) (code int16) {
	n.cluster.t.Helper()
	reply := n.conn().Do(kafkatest.ReassignRequest(1, topic.Name, 0, replicas)).(*kmsg.AlterPartitionAssignmentsResponse)
	requireCode(n.cluster.t, "AlterPartitionReassignments", reply.ErrorCode, nil)
	return reply.Topics[0].Partitions[0].ErrorCode
}

// moves describes the reassignments that are under way.
func (n *node) moves() (moves []string) {
	n.cluster.t.Helper()
	reply := n.conn().Do(kmsg.NewPtrListPartitionReassignmentsRequest()).(*kmsg.ListPartitionReassignmentsResponse)
	requireCode(n.cluster.t, "ListPartitionReassignments", reply.ErrorCode, nil)
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			moves = append(moves, fmt.Sprint("adding ", p.AddingReplicas, ", removing ", p.RemovingReplicas))
		}
	}
	return moves
}

func (n *node) configure(kind kmsg.ConfigResourceType, name string, settings ...string) {
	n.cluster.t.Helper()
	n.conn().Configure(kind, name, settings...)
}

func reassignmentChangesTheCount(t *testing.T, c *cluster) {
	topic, asked := c.createTopic([]int32{1}), c.node(2)
	requireCode(t, "to an unknown broker", asked.reassign(topic, 1, 9), kerr.InvalidReplicaAssignment)
	load := c.startLoad(topic)
	for _, replicas := range [][]int32{{1, 2, 3}, {4, 3}, {2, 1}} {
		load.awaitProgress()
		requireCode(t, fmt.Sprint("to ", replicas), asked.reassign(topic, replicas...), nil)
		c.await(topic, placedOn(replicas...), allInSync, ledByPreferred)
		requireEqual(t, "moves", asked.moves(), nil)
	}
	load.awaitProgress()
	load.finish()
	load.requireSound(c.node(1), c.node(2))
	c.node(3).awaitDropped(topic)
	c.node(4).awaitDropped(topic)
}

func reassignmentIsCancelled(t *testing.T, c *cluster) {
	topic, asked := c.createTopic([]int32{1, 2}), c.node(4)
	c.node(1).write(topic, acksAll, "stays")
	c.cut(c.node(3), replicationListener)
	requireCode(t, "move", asked.reassign(topic, 2, 3), nil)
	requireEqual(t, "moves", asked.moves(), []string{"adding [3], removing [1]"})
	requireCode(t, "cancel", asked.reassign(topic), nil)
	requireEqual(t, "moves", asked.moves(), nil)
	requireCode(t, "cancel again", asked.reassign(topic), kerr.NoReassignmentInProgress)

	state := c.await(topic, ledBy(1), inSync(1, 2))
	requireEqual(t, "replicas", sorted(state.Replicas), []int32{1, 2})
	c.node(3).awaitDropped(topic)
	c.node(1).awaitServed(topic, "stays")
}

// throttleHoldsBackAMove throttles node 1 as a leader, or node 2 as a follower. At that rate the move would take hours.
func throttleHoldsBackAMove(t *testing.T, c *cluster, side string) {
	const batches = 64
	source, target := c.node(1), c.node(2)
	throttled, free := c.createTopic([]int32{1, 3}), c.createTopic([]int32{1, 3})
	values := source.fill(throttled, batches)
	source.fill(free, 2*batches)
	limited := map[string]*node{"leader": source, "follower": target}[side]
	rate := side + ".replication.throttled.rate"
	limited.configure(kmsg.ConfigResourceTypeBroker, fmt.Sprint(limited.id), rate+"=1000")
	limited.configure(kmsg.ConfigResourceTypeTopic, throttled.Name, fmt.Sprintf("%s.replication.throttled.replicas=0:%d", side, limited.id))

	requireCode(t, "move", source.reassign(throttled, 1, 3, 2), nil)
	requireCode(t, "move", source.reassign(free, 1, 3, 2), nil)
	c.await(free, inSync(1, 2, 3))
	// Replicas in the ISR are never throttled.
	source.write(throttled, acksAll, "meanwhile")
	requireEqual(t, "moves once a later and larger one is over", source.moves(), []string{"adding [2], removing []"})

	limited.configure(kmsg.ConfigResourceTypeBroker, fmt.Sprint(limited.id), rate)
	c.await(throttled, inSync(1, 2, 3))
	target.awaitStored(throttled, append(values, "meanwhile")...)
}
