package cluster

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

const noLeader = -1

type partitionState = kmsg.DescribeTopicPartitionsResponseTopicPartition

// An expectation says what is wrong with a partition's state, if anything.
type expectation func(partitionState) error

func ledBy(id int32) expectation {
	return func(p partitionState) error { return differs("leader", p.LeaderID, id) }
}

func ledByOtherThan(id int32) expectation {
	return func(p partitionState) error {
		if p.LeaderID == id || p.LeaderID == noLeader {
			return fmt.Errorf("the leader is %d, want one other than %d", p.LeaderID, id)
		}
		return nil
	}
}

func ledByPreferred(p partitionState) error { return ledBy(p.Replicas[0])(p) }

func inSync(ids ...int32) expectation {
	return func(p partitionState) error { return differs("ISR", sorted(p.ISR), sorted(ids)) }
}

func allInSync(p partitionState) error { return inSync(p.Replicas...)(p) }

func eligible(ids ...int32) expectation {
	return func(p partitionState) error { return differs("ELR", sorted(p.EligibleLeaderReplicas), sorted(ids)) }
}

func placedOn(ids ...int32) expectation {
	return func(p partitionState) error { return differs("replicas", p.Replicas, ids) }
}

func (n *node) describe(topic string) kmsg.DescribeTopicPartitionsResponseTopic {
	n.cluster.t.Helper()
	return n.conn().Do(kafkatest.DescribeTopicPartitionsRequest(topic)).(*kmsg.DescribeTopicPartitionsResponse).Topics[0]
}

// sees checks every partition of a topic as this broker describes it.
func (n *node) sees(topic kafkatest.Topic, expectations ...expectation) error {
	n.cluster.t.Helper()
	described := n.describe(topic.Name)
	err := kerr.ErrorForCode(described.ErrorCode)
	for _, partition := range described.Partitions {
		for _, expect := range expectations {
			err = errors.Join(err, expect(partition))
		}
	}
	if err != nil {
		return fmt.Errorf("%v on topic %s: %w", n, topic.Name, err)
	}
	return nil
}

// await waits until all witnesses see what is expected of every partition, and returns the state of the first.
func (c *cluster) await(topic kafkatest.Topic, expectations ...expectation) partitionState {
	c.t.Helper()
	c.awaitEachWitness(func(n *node) error { return n.sees(topic, expectations...) })
	return c.witnesses()[0].describe(topic.Name).Partitions[0]
}

func (c *cluster) awaitEachWitness(check func(*node) error) {
	c.t.Helper()
	await(c.t, func() error { return errors.Join(collect(c.witnesses(), check)...) })
}

func (n *node) metadata(topics ...string) *kmsg.MetadataResponse {
	n.cluster.t.Helper()
	return n.conn().Do(kafkatest.MetadataRequest(12, topics...)).(*kmsg.MetadataResponse)
}

// awaitBrokers waits until the witnesses list each other, and no other broker.
func (c *cluster) awaitBrokers() {
	c.t.Helper()
	c.awaitEachWitness(func(n *node) error {
		listed := collect(n.metadata().Brokers, func(b kmsg.MetadataResponseBroker) int32 { return b.NodeID })
		return differs(fmt.Sprint("brokers known to ", n), sorted(listed), sorted(idsOf(c.witnesses())))
	})
}

// createTopic makes a topic of one partition, named after the test, and waits until its first replica leads it.
func (c *cluster) createTopic(replicas []int32, settings ...string) kafkatest.Topic {
	c.t.Helper()
	c.topics++
	name := fmt.Sprint(strings.ReplaceAll(path.Base(c.t.Name()), "=", "-"), ".", c.topics)
	req := kafkatest.CreateTopicsRequest(7, name, -1, settings...)
	req.Topics[0].ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
	return c.create(req)
}

// spreadTopic makes a topic whose replicas the cluster places.
func (c *cluster) spreadTopic(name string, partitions int32, replicas int16, settings ...string) kafkatest.Topic {
	c.t.Helper()
	return c.create(spreadRequest(name, partitions, replicas, settings...))
}

func spreadRequest(name string, partitions int32, replicas int16, settings ...string) *kmsg.CreateTopicsRequest {
	req := kafkatest.CreateTopicsRequest(7, name, partitions, settings...)
	req.Topics[0].ReplicationFactor = replicas
	return req
}

func (c *cluster) create(req *kmsg.CreateTopicsRequest) kafkatest.Topic {
	c.t.Helper()
	created := c.witnesses()[0].conn().Do(req).(*kmsg.CreateTopicsResponse).Topics[0]
	requireCode(c.t, "create "+created.Topic, created.ErrorCode, nil)
	topic := kafkatest.Topic{Name: created.Topic, ID: created.TopicID}
	c.await(topic, ledByPreferred, allInSync)
	return topic
}

type (
	quorumState = kmsg.DescribeQuorumResponseTopicPartition
	memberState = kmsg.DescribeQuorumResponseTopicPartitionReplicaState
)

func memberIDs(members []memberState) []int32 {
	return sorted(collect(members, func(m memberState) int32 { return m.ReplicaID }))
}

// awaitQuorum waits until DescribeQuorum succeeds and the check passes.
func (c *cluster) awaitQuorum(check func(quorumState) error) (quorum quorumState) {
	c.t.Helper()
	await(c.t, func() error {
		reply := c.witnesses()[0].conn().Do(kafkatest.DescribeQuorumRequest(2)).(*kmsg.DescribeQuorumResponse)
		if err := kerr.ErrorForCode(reply.ErrorCode); err != nil {
			return fmt.Errorf("DescribeQuorum: %w", err)
		}
		quorum = reply.Topics[0].Partitions[0]
		return errors.Join(kerr.ErrorForCode(quorum.ErrorCode), check(quorum))
	})
	return quorum
}

// awaitVoters waits until exactly these nodes vote, and all have the whole log. It returns their leader.
func (c *cluster) awaitVoters(ids ...int32) *node {
	c.t.Helper()
	return c.node(c.awaitQuorum(func(quorum quorumState) error {
		if slices.ContainsFunc(quorum.CurrentVoters, func(m memberState) bool { return m.LogEndOffset < quorum.HighWatermark }) {
			return fmt.Errorf("a voter is behind: %+v", quorum)
		}
		return differs("voters", memberIDs(quorum.CurrentVoters), sorted(ids))
	}).LeaderID)
}
