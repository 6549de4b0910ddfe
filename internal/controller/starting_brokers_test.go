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
