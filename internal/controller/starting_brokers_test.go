package controller

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"millrace/internal/auth/access"
	"millrace/internal/state/metadata"
)

// startWithoutDefault starts three controllers that have no default.replication.factor. The first two are brokers.
func startWithoutDefault(t *testing.T, newBrokerWait time.Duration) *cluster {
	c := planCluster(t)
	for id, options := range c.options {
		options.DefaultReplicationFactor, options.Settings.NewBrokerWait = 0, newBrokerWait
		c.options[id] = options
	}
	c.start(1, 2, 3)
	must(t, c.nodes[1].Metadata.AwaitLevel(patient(t), metadata.Level2))
	must(t, serve(t, c.nodes[1], metadata.Broker{}))
	must(t, serve(t, c.nodes[2], metadata.Broker{}))
	return c
}

func expectHeldBack(t *testing.T, result TopicResult, reason string) {
	t.Helper()
	if !errors.Is(result.Err, ErrBrokersStarting) || !strings.Contains(result.Err.Error(), reason) {
		t.Fatalf("got %v, want a topic held back because %q", result.Err, reason)
	}
}

func expectReplicaCount(t *testing.T, result TopicResult, want int) {
	t.Helper()
	must(t, result.Err)
	if got := result.Topic.Partitions[0].Replicas; len(got) != want {
		t.Fatalf("the replicas are %v, want %d", got, want)
	}
}

func TestATopicWaitsForAVoterThatHasYetToRegister(t *testing.T) {
	c := startWithoutDefault(t, 0)
	admin := c.nodes[1].Admin
	results := admin.CreateTopics(patient(t), []TopicSpec{spec("open"), {Name: "given", Partitions: 1, ReplicationFactor: 1}}, false)
	expectHeldBack(t, results[0], "node 3")
	expectReplicaCount(t, results[1], 1)

	briefly, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	expectHeldBack(t, admin.CreateTopicsPatiently(briefly, []TopicSpec{spec("open")}, false)[0], "node 3")

	created := make(chan TopicResult)
	go func() { created <- admin.CreateTopicsPatiently(patient(t), []TopicSpec{spec("open")}, false)[0] }()
	must(t, serve(t, c.nodes[3], metadata.Broker{}))
	expectReplicaCount(t, <-created, 3)
}

func TestNoTopicWaitsForAMereControllerEvenIfItIsDown(t *testing.T) {
	c := startWithoutDefault(t, 0)
	must(t, c.nodes[3].DeclareAccess(patient(t), access.Declaration{}))
	c.kill(3)
	expectReplicaCount(t, c.nodes[1].Admin.CreateTopics(patient(t), []TopicSpec{spec("t")}, false)[0], 2)
}

func TestOnlyANewBrokerIsASignOfMore(t *testing.T) {
	c := startWithoutDefault(t, time.Hour)
	must(t, c.nodes[3].DeclareAccess(patient(t), access.Declaration{}))
	results := c.nodes[1].Admin.CreateTopics(patient(t), []TopicSpec{spec("t"), {Name: "given", Partitions: 1, ReplicationFactor: 1}}, false)
	expectHeldBack(t, results[0], "only 2")
	expectReplicaCount(t, results[1], 1)

	c.kill(1, 2, 3)
	for id, options := range c.options {
		options.QuorumTimeout = 500 * time.Millisecond
		c.options[id] = options
	}
	c.start(1, 2, 3)
	must(t, serve(t, c.nodes[1], metadata.Broker{}))
	expectReplicaCount(t, c.nodes[1].Admin.CreateTopics(patient(t), []TopicSpec{spec("t")}, false)[0], 2)
}

// registerOnly leaves a broker fenced, as it is while it opens its partitions.
func registerOnly(t *testing.T, c *Controller) {
	t.Helper()
	must(t, c.Session.Register(patient(t), metadata.RegisterBroker{Broker: metadata.Broker{ID: c.options.NodeID}, PreviousEpoch: -1}))
}

func TestATopicWaitsUntilANewBrokerServes(t *testing.T) {
	c := startWithoutDefault(t, time.Hour)
	last := c.nodes[3]
	registerOnly(t, last)
	wide := []TopicSpec{{Name: "wide", Partitions: 3, ReplicationFactor: -1}}
	for _, node := range c.nodes {
		expectHeldBack(t, node.Admin.CreateTopics(patient(t), wide, false)[0], "broker 3 has registered")
	}

	created := make(chan TopicResult)
	go func() { created <- c.nodes[1].Admin.CreateTopicsPatiently(patient(t), wide, false)[0] }()
	must(t, last.Session.Serve(patient(t), func() uint64 { return last.Metadata.Image().Index() }))
	result := <-created
	expectReplicaCount(t, result, 3)
	leaders := map[int32]bool{}
	for _, p := range result.Topic.Partitions {
		leaders[p.Leader] = true
		if len(p.ISR) != 3 {
			t.Errorf("the ISR is %v, want all brokers", p.ISR)
		}
	}
	if len(leaders) != 3 {
		t.Errorf("the leaders are %v, want all brokers", leaders)
	}
}

func TestTheWaitForANewBrokerToServeEnds(t *testing.T) {
	c := startWithoutDefault(t, 300*time.Millisecond)
	registerOnly(t, c.nodes[3])
	expectReplicaCount(t, c.nodes[1].Admin.CreateTopicsPatiently(patient(t), []TopicSpec{spec("t")}, false)[0], 3)
}

func TestNoTopicWaitsForABrokerThatHasServedBefore(t *testing.T) {
	c := startWithoutDefault(t, time.Hour)
	must(t, serve(t, c.nodes[3], metadata.Broker{}))
	fence := metadata.FenceBroker{ID: 3, Epoch: c.nodes[3].Session.Epoch()}
	c.nodes[3].Session.stopBeating()
	_, err := c.nodes[1].Quorum.propose(patient(t), fence)
	must(t, err)
	expectReplicaCount(t, c.nodes[1].Admin.CreateTopics(patient(t), []TopicSpec{spec("t")}, true)[0], 3)

	c.kill(1, 2, 3) // The next active controller finds a fenced broker, and no topic.
	for id, options := range c.options {
		options.QuorumTimeout = 500 * time.Millisecond
		c.options[id] = options
	}
	c.start(1, 2, 3)
	must(t, serve(t, c.nodes[1], metadata.Broker{}))
	expectReplicaCount(t, c.nodes[1].Admin.CreateTopics(patient(t), []TopicSpec{spec("t")}, false)[0], 3)
}
