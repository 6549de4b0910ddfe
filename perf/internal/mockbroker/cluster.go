package mockbroker

import (
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Fence takes a node down: it hangs up on every request, leaves the ISRs, and others take over what it led.
// The quorum's epoch rises if it led that.
func (b *Broker) Fence(node int32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down[node] = true
	if b.quorumLeader == node {
		b.quorumLeader = node%int32(len(b.listeners)) + 1
		b.quorumEpoch++
	}
	for _, logs := range b.topics {
		for i := range logs {
			if log := &logs[i]; log.leader == node {
				log.leader = b.live(log.replicas)[0]
				log.epoch++
			}
		}
	}
}

// Unfence brings a node back, in sync and leading nothing.
func (b *Broker) Unfence(node int32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.down, node)
}

func (b *Broker) live(nodes []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(nodes), func(node int32) bool { return b.down[node] })
}

// newLogs puts a topic without an assignment on the first node.
func newLogs(topic kmsg.CreateTopicsRequestTopic) []log {
	logs := slices.Repeat([]log{{replicas: []int32{1}, leader: 1}}, max(0, int(topic.NumPartitions)))
	for _, assignment := range topic.ReplicaAssignment {
		logs = append(logs, log{replicas: assignment.Replicas, leader: assignment.Replicas[0]})
	}
	return logs
}

func (b *Broker) metadata(request *kmsg.MetadataRequest, response *kmsg.MetadataResponse) {
	for i, listener := range b.listeners {
		if node, addr := int32(i+1), listener.Addr().(*net.TCPAddr); !b.down[node] {
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: node, Host: addr.IP.String(), Port: int32(addr.Port)})
		}
	}
	response.ControllerID = b.quorumLeader
	for _, wanted := range request.Topics {
		topic := kmsg.MetadataResponseTopic{Topic: wanted.Topic}
		for i, log := range b.topics[*wanted.Topic] {
			topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{
				Partition: int32(i), Leader: log.leader, LeaderEpoch: log.epoch, Replicas: log.replicas, ISR: b.live(log.replicas),
			})
		}
		response.Topics = append(response.Topics, topic)
	}
}

func (b *Broker) describeQuorum(response *kmsg.DescribeQuorumResponse) {
	state := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: b.quorumLeader, LeaderEpoch: b.quorumEpoch}
	for i := range b.listeners {
		state.CurrentVoters = append(state.CurrentVoters, kmsg.DescribeQuorumResponseTopicPartitionReplicaState{ReplicaID: int32(i + 1)})
	}
	response.Topics = []kmsg.DescribeQuorumResponseTopic{{Partitions: []kmsg.DescribeQuorumResponseTopicPartition{state}}}
}
