//go:build interop

package differential

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

func describeTopicPartitionsScenarios() []scenario {
	type (
		request = kmsg.DescribeTopicPartitionsRequest
		cursor  = kmsg.DescribeTopicPartitionsRequestCursor
	)
	// Topics a and b, asked for in the other order.
	plain := func(p *probe) *request {
		a, b := p.topic(3), p.topic(2)
		return kafkatest.DescribeTopicPartitionsRequest(b.Name, a.Name)
	}
	scenarios := []scenario{
		{"page by page", func(p *probe) {
			req := plain(p)
			for req.ResponsePartitionLimit = 1; req.ResponsePartitionLimit <= 5; req.ResponsePartitionLimit++ {
				for page := range 6 {
					label := fmt.Sprintf("limit %d, page %d", req.ResponsePartitionLimit, page)
					next := p.ask(label, req).(*kmsg.DescribeTopicPartitionsResponse).NextCursor
					if req.Cursor = (*cursor)(next); next == nil {
						break
					}
				}
			}
		}},
		{"illegal names", func(p *probe) { p.ask("request", kafkatest.DescribeTopicPartitionsRequest(p.illegalNames()...)) }},
	}
	return append(scenarios, oddRequests(plain, nil, []oddity[request]{
		{"two topics", func(*request) {}},
		{"all topics", func(r *request) { r.Topics = nil }},
		{"all topics from a cursor", func(r *request) { r.Topics, r.Cursor = nil, &cursor{Topic: r.Topics[1].Topic, Partition: 2} }},
		{"a topic twice", func(r *request) { r.Topics = twice(r.Topics) }},
		{"unknown topic", func(r *request) { r.Topics[0].Topic += "-missing" }},
		{"limit zero", func(r *request) { r.ResponsePartitionLimit = 0 }},
		{"limit negative", func(r *request) { r.ResponsePartitionLimit = -1 }},
		{"cursor at a topic that is not asked for", func(r *request) { r.Cursor = &cursor{Topic: "other"} }},
		{"cursor beyond the partitions", func(r *request) { r.Cursor = &cursor{Topic: r.Topics[1].Topic, Partition: 9} }},
		{"cursor negative", func(r *request) { r.Cursor = &cursor{Topic: r.Topics[1].Topic, Partition: -1} }},
	})...)
}

func createPartitionsScenarios() []scenario {
	type request = kmsg.CreatePartitionsRequest
	plain := func(p *probe) *request { return kafkatest.CreatePartitionsRequest(3, p.topic(2).Name, 4) }
	assign := func(assignments ...[]int32) func(*request) {
		return func(r *request) {
			r.Topics = kafkatest.CreatePartitionsRequest(3, r.Topics[0].Topic, 4, assignments...).Topics
		}
	}
	scenarios := []scenario{{"every version", func(p *probe) {
		topic := p.topic(1)
		for label, version := range versions(0, 3) {
			req := kafkatest.CreatePartitionsRequest(version, topic.Name, int32(version)+2)
			p.ask(label, req)
			p.ask(label+" again", req)
		}
		p.showTopics()
		p.fill(p.setup.AwaitTopic(topic.Name), 4, kafkatest.Values("new"))
		p.showLog(topic, 4)
	}}}
	return append(scenarios, oddRequests(plain, (*probe).showTopics, []oddity[request]{
		{"validate only", func(r *request) { r.ValidateOnly = true }},
		{"fewer", func(r *request) { r.Topics[0].Count = 1 }},
		{"count negative", func(r *request) { r.Topics[0].Count = -1 }},
		{"no topics", func(r *request) { r.Topics = nil }},
		{"a topic twice", func(r *request) { r.Topics = twice(r.Topics) }},
		{"unknown topic", func(r *request) { r.Topics[0].Topic += "-missing" }},
		{"empty topic name", func(r *request) { r.Topics[0].Topic = "" }},
		{"assigned", assign([]int32{1}, []int32{1})},
		{"an empty list of assignments", func(r *request) { r.Topics[0].Assignment = []kmsg.CreatePartitionsRequestTopicAssignment{} }},
		{"too few assignments", assign([]int32{1})},
		{"too many assignments", assign([]int32{1}, []int32{1}, []int32{1})},
		{"assigned to nobody", assign([]int32{1}, nil)},
		{"assigned to a broker twice", assign([]int32{1}, []int32{1, 1})},
		{"assigned to an unknown broker", assign([]int32{1}, []int32{absentNode})},
	})...)
}

func electLeadersScenarios() []scenario {
	type request = kmsg.ElectLeadersRequest
	plain := func(p *probe) *request {
		return kafkatest.ElectLeadersRequest(2, kafkatest.PreferredElection, p.topic(2).Name, 1, 0)
	}
	scenarios := []scenario{{"every version", func(p *probe) {
		topic := p.topic(1)
		for label, version := range versions(0, 2) {
			p.ask(label+" preferred", kafkatest.ElectLeadersRequest(version, kafkatest.PreferredElection, topic.Name, 0, 1))
			p.ask(label+" unclean", kafkatest.ElectLeadersRequest(version, kafkatest.UncleanElection, topic.Name, 0, -1))
		}
	}}}
	return append(scenarios, oddRequests(plain, nil, []oddity[request]{
		{"all topics", func(r *request) { r.Topics = nil }},
		{"no topics", func(r *request) { r.Topics = r.Topics[:0] }},
		{"no partitions", func(r *request) { r.Topics[0].Partitions = nil }},
		{"a topic twice", func(r *request) { r.Topics = twice(r.Topics) }},
		{"a partition twice", func(r *request) { r.Topics[0].Partitions = []int32{0, 0} }},
		{"unknown topic", func(r *request) { r.Topics[0].Topic += "-missing" }},
		{"unknown kind of election", func(r *request) { r.ElectionType = 2 }},
	})...)
}

func offsetForLeaderEpochScenarios() []scenario {
	type request = kmsg.OffsetForLeaderEpochRequest
	plain := func(p *probe) *request {
		topic := p.topic(2)
		p.fill(topic, 0, kafkatest.Values("one", "two"))
		return kafkatest.EpochEndRequest(4, topic.Name, 0, 0)
	}
	scenarios := []scenario{{"every version", func(p *probe) {
		name := plain(p).Topics[0].Topic
		for label, version := range versions(2, 4) {
			for _, epoch := range []int32{-2, -1, 0, 1} {
				p.ask(fmt.Sprint(label, " epoch ", epoch), kafkatest.EpochEndRequest(version, name, 0, epoch))
				p.ask(fmt.Sprint(label, " epoch ", epoch, " of an empty log"), kafkatest.EpochEndRequest(version, name, 1, epoch))
			}
		}
	}}}
	return append(scenarios, oddRequests(plain, nil, []oddity[request]{
		{"no topics", func(r *request) { r.Topics = nil }},
		{"no partitions", func(r *request) { r.Topics[0].Partitions = nil }},
		{"a topic twice", func(r *request) { r.Topics = twice(r.Topics) }},
		{"a partition twice", func(r *request) { r.Topics[0].Partitions = twice(r.Topics[0].Partitions) }},
		{"unknown topic", func(r *request) { r.Topics[0].Topic += "-missing" }},
		{"unknown partition", func(r *request) { r.Topics[0].Partitions[0].Partition = 2 }},
		{"negative partition", func(r *request) { r.Topics[0].Partitions[0].Partition = -1 }},
		{"current leader epoch", func(r *request) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = 0 }},
		{"newer leader epoch", func(r *request) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = 1 }},
		{"older leader epoch", func(r *request) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = -2 }},
		{"debugging replica", func(r *request) { r.ReplicaID = -2 }},
		{"another replica", func(r *request) { r.ReplicaID = absentNode }},
	})...)
}
