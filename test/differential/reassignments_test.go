//go:build interop

package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

func alterReassignmentsScenarios() []scenario {
	type request = kmsg.AlterPartitionAssignmentsRequest
	plain := func(p *probe) *request { return kafkatest.ReassignRequest(1, p.topic(1).Name, 0, []int32{1}) }
	moveTo := func(replicas []int32) func(*request) {
		return func(r *request) { r.Topics[0].Partitions[0].Replicas = replicas }
	}
	scenarios := []scenario{{"every version", func(p *probe) {
		topic := p.topic(1)
		for label, version := range versions(0, 1) {
			p.ask(label+" to where it is", kafkatest.ReassignRequest(version, topic.Name, 0, []int32{1}))
			p.ask(label+" cancel", kafkatest.ReassignRequest(version, topic.Name, 0, nil))
		}
		p.showTopics()
	}}}
	return append(scenarios, oddRequests(plain, (*probe).showTopics, []oddity[request]{
		{"no topics", func(r *request) { r.Topics = nil }},
		{"no partitions", func(r *request) { r.Topics[0].Partitions = nil }},
		{"a topic twice", func(r *request) { r.Topics = twice(r.Topics) }},
		{"a partition twice", func(r *request) { r.Topics[0].Partitions = twice(r.Topics[0].Partitions) }},
		{"unknown topic", func(r *request) { r.Topics[0].Topic += "-missing" }},
		{"unknown partition", func(r *request) { r.Topics[0].Partitions[0].Partition = 1 }},
		{"to nobody", moveTo([]int32{})},
		{"to a broker twice", moveTo([]int32{1, 1})},
		{"to an unknown broker", moveTo([]int32{absentNode})},
		{"to a negative id", moveTo([]int32{-1})},
		{"the same count where no other is allowed", func(r *request) { r.AllowReplicationFactorChange = false }},
		{"another count where none is allowed", func(r *request) {
			r.AllowReplicationFactorChange, r.Topics[0].Partitions[0].Replicas = false, []int32{1, absentNode}
		}},
	})...)
}

func listReassignments(version int16, topic string) *kmsg.ListPartitionReassignmentsRequest {
	req := kmsg.NewPtrListPartitionReassignmentsRequest()
	req.Version, req.Topics = version, []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: topic, Partitions: []int32{0}}}
	return req
}

func listReassignmentsScenarios() []scenario {
	type request = kmsg.ListPartitionReassignmentsRequest
	return oddRequests(func(p *probe) *request { return listReassignments(0, p.topic(1).Name) }, nil, []oddity[request]{
		{"one partition", func(*request) {}},
		{"all topics", func(r *request) { r.Topics = nil }},
		{"no topics", func(r *request) { r.Topics = r.Topics[:0] }},
		{"unknown topic", func(r *request) { r.Topics[0].Topic += "-missing" }},
		{"unknown partitions", func(r *request) { r.Topics[0].Partitions = []int32{-1, 1} }},
	})
}

func describeLogDirs(version int16, topic string, partitions ...int32) *kmsg.DescribeLogDirsRequest {
	return &kmsg.DescribeLogDirsRequest{Version: version, Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func describeLogDirsScenarios() []scenario {
	type request = kmsg.DescribeLogDirsRequest
	plain := func(p *probe) *request {
		topic := p.topic(3)
		p.fill(topic, 0, kafkatest.Values("one", "two"), kafkatest.Sized(5000))
		return describeLogDirs(5, topic.Name, 1, 0)
	}
	scenarios := []scenario{{"every version", func(p *probe) {
		req := plain(p)
		for label, version := range versions(1, 5) {
			req.Version = version
			p.ask(label, req)
		}
	}}}
	return append(scenarios, oddRequests(plain, nil, []oddity[request]{
		{"all topics", func(r *request) { r.Topics = nil }},
		{"no topics", func(r *request) { r.Topics = r.Topics[:0] }},
		{"no partitions", func(r *request) { r.Topics[0].Partitions = nil }},
		{"a topic twice", func(r *request) { r.Topics = twice(r.Topics) }},
		{"unknown topic", func(r *request) { r.Topics[0].Topic += "-missing" }},
		{"unknown partitions", func(r *request) { r.Topics[0].Partitions = []int32{-1, 3} }},
	})...)
}
