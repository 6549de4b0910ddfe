//go:build interop

package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// group returns the id of a group that no other scenario uses, once its coordinator is ready.
func (p *probe) group(short string) string {
	p.t.Helper()
	p.setup.AwaitCoordinator(p.name(short))
	return p.name(short)
}

func (p *probe) showOffsets(label, group string) {
	p.t.Helper()
	p.ask(label, kafkatest.OffsetFetchRequest(9, group, kafkatest.Topic{}))
}

func offsetCommitScenarios() []scenario {
	type request = kmsg.OffsetCommitRequest
	partition := func(r *request) *kmsg.OffsetCommitRequestTopicPartition { return &r.Topics[0].Partitions[0] }
	var scenarios []scenario
	for _, odd := range []oddity[request]{
		{"plain", func(*request) {}},
		{"metadata and leader epoch", func(r *request) { partition(r).Metadata, partition(r).LeaderEpoch = new("note"), 3 }},
		{"longest metadata", func(r *request) { partition(r).Metadata = new(strings.Repeat("m", 4096)) }},
		{"too much metadata", func(r *request) { partition(r).Metadata = new(strings.Repeat("m", 4097)) }},
		{"negative offset", func(r *request) { partition(r).Offset = -5 }},
		{"retention", func(r *request) { r.RetentionTimeMillis = 3_600_000 }},
		{"missing partition", func(r *request) { partition(r).Partition = 7 }},
		{"negative partition", func(r *request) { partition(r).Partition = -1 }},
		{"missing topic", func(r *request) { r.Topics[0].Topic += "x"; r.Topics[0].TopicID = [16]byte{1} }},
		{"no topics", func(r *request) { r.Topics = nil }},
		{"a partition twice", func(r *request) { r.Topics[0].Partitions = twice(r.Topics[0].Partitions); partition(r).Offset = 1 }},
		{"a generation of no group", func(r *request) { r.Generation, r.MemberID = 1, "who" }},
		{"a member without a generation", func(r *request) { r.MemberID = "who" }},
	} {
		scenarios = append(scenarios, scenario{odd.name, func(p *probe) {
			topic := p.topic(2)
			for label, version := range versions(2, 10) {
				group := p.group(label)
				p.ask(label, with(kafkatest.OffsetCommitRequest(version, group, topic, 0, 42), odd.edit))
				p.showOffsets(label+" stored", group)
			}
		}})
	}
	return scenarios
}

func offsetFetchScenarios() []scenario {
	var scenarios []scenario
	for name, request := range map[string]func(p *probe, version int16, topic kafkatest.Topic) kmsg.Request{
		"some partitions": func(p *probe, version int16, topic kafkatest.Topic) kmsg.Request {
			return kafkatest.OffsetFetchRequest(version, p.group("g"), topic, 0, 1, 7, -1)
		},
		"all": func(p *probe, version int16, topic kafkatest.Topic) kmsg.Request {
			return kafkatest.OffsetFetchRequest(max(version, 2), p.group("g"), topic)
		},
		"missing group": func(p *probe, version int16, topic kafkatest.Topic) kmsg.Request {
			return kafkatest.OffsetFetchRequest(version, p.group("missing"), topic, 0)
		},
		"missing topic": func(p *probe, version int16, _ kafkatest.Topic) kmsg.Request {
			return kafkatest.OffsetFetchRequest(version, p.group("g"), p.missingTopic(), 0)
		},
	} {
		scenarios = append(scenarios, scenario{name, func(p *probe) {
			topic := p.topic(2)
			p.setup.Do(kafkatest.OffsetCommitRequest(9, p.group("g"), topic, 0, 42))
			for label, version := range versions(1, 10) {
				p.ask(label, request(p, version, topic))
			}
		}})
	}
	return append(scenarios, scenario{"a topic that was deleted and made again", func(p *probe) {
		topic, group := p.topic(1), p.group("g")
		p.setup.Do(kafkatest.OffsetCommitRequest(9, group, topic, 0, 42))
		p.setup.Do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{topic.Name}, TimeoutMillis: 10_000})
		p.settle()
		p.ask("fetch", kafkatest.OffsetFetchRequest(9, group, p.setup.CreateTopic(topic.Name, 1), 0))
	}})
}

func offsetDeleteScenarios() []scenario {
	return []scenario{{"with and without members", func(p *probe) {
		read, other, group := p.topic(1), p.assignable(1), p.group("g")
		request := &kmsg.OffsetDeleteRequest{Group: group}
		for _, topic := range []kafkatest.Topic{read, other, p.missingTopic()} {
			request.Topics = append(request.Topics, kmsg.OffsetDeleteRequestTopic{
				Topic: topic.Name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}, {Partition: 7}},
			})
		}
		p.ask("no group", request)
		p.ask("empty id", &kmsg.OffsetDeleteRequest{Topics: request.Topics})
		p.setup.Do(kafkatest.OffsetCommitRequest(9, group, read, 0, 1))
		p.setup.Do(kafkatest.OffsetCommitRequest(9, group, other, 0, 1))
		p.setup.Do(kafkatest.ConsumerJoinRequest(1, group, "m", read.Name))
		p.ask("with a member", request)
		p.showOffsets("left", group)
		p.setup.Do(consumerBeat(group, "m", -1))
		p.ask("without", request)
		p.showOffsets("left in the end", group)
	}}}
}

func txnOffsetCommitScenarios() (scenarios []scenario) {
	for label, version := range versions(0, 6) {
		scenarios = append(scenarios, scenario{label, func(p *probe) { commitInTransaction(p, version) }})
	}
	return scenarios
}

func commitInTransaction(p *probe, version int16) {
	topic, group, id := p.topic(1), p.group("g"), p.name("id")
	var producer *kmsg.InitProducerIDResponse
	kafkatest.Eventually(p.t, "the transaction has a coordinator", func() bool {
		p.setup.Do(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: id})
		producer = p.setup.Do(with(initProducerID(4), func(r *kmsg.InitProducerIDRequest) { r.TransactionalID = &id })).(*kmsg.InitProducerIDResponse)
		return producer.ErrorCode == 0
	})
	type request = kmsg.TxnOffsetCommitRequest
	commit := func(label string, edits ...func(*request)) {
		p.ask(label, with(&request{
			Version: version, TransactionalID: id, Group: group, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{
				Topic: topic.Name, TopicID: topic.ID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: 7}, {Offset: 42, LeaderEpoch: 3}},
			}},
		}, edits...))
	}
	end := &kmsg.EndTxnRequest{Version: 5, TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Commit: true}
	if version < 5 {
		end.Version = 4
		commit("before it is added")
		p.setup.Do(&kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Group: group})
	}
	commit("a generation of no group", func(r *request) { r.Generation, r.MemberID = 1, "who" })
	commit("another epoch", func(r *request) { r.ProducerEpoch++ })
	commit("another producer", func(r *request) { r.ProducerID = inventedProducer })
	commit("empty group id", func(r *request) { r.Group = "" })
	commit("commit")
	stable := with(kafkatest.OffsetFetchRequest(9, group, topic, 0), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = true })
	p.ask("pending", kafkatest.OffsetFetchRequest(9, group, topic, 0))
	p.ask("pending, required stable", stable)
	p.setup.Do(end)
	kafkatest.Eventually(p.t, "the marker arrives", func() bool { return p.setup.Committed(group, topic, 0)[0] >= 0 })
	p.ask("committed", stable)
}
