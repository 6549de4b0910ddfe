//go:build interop

package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

type deletion = kmsg.DeleteTopicsRequestTopic

func deleteByName(version int16, names ...string) *kmsg.DeleteTopicsRequest {
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.Version, req.TopicNames = version, names
	for _, name := range names {
		req.Topics = append(req.Topics, deletion{Topic: &name})
	}
	return req
}

// deletions are sent at v6, the first with ids. Topics a and b exist.
var deletions = []struct {
	name    string
	entries func(a, b, missing kafkatest.Topic) []deletion
}{
	{"nothing", func(_, _, _ kafkatest.Topic) []deletion { return nil }},
	{"by id", func(a, _, _ kafkatest.Topic) []deletion { return []deletion{{TopicID: a.ID}} }},
	{"one by id and one by name", func(a, b, _ kafkatest.Topic) []deletion { return []deletion{{TopicID: a.ID}, {Topic: &b.Name}} }},
	{"unknown id", func(a, _, missing kafkatest.Topic) []deletion {
		return []deletion{{TopicID: missing.ID}, {TopicID: a.ID}}
	}},
	{"neither name nor id", func(_, _, _ kafkatest.Topic) []deletion { return []deletion{{}} }},
	{"name and id in one entry", func(a, _, _ kafkatest.Topic) []deletion { return []deletion{{Topic: &a.Name, TopicID: a.ID}} }},
	{"a name twice", func(a, b, _ kafkatest.Topic) []deletion {
		return []deletion{{Topic: &a.Name}, {Topic: &b.Name}, {Topic: &a.Name}}
	}},
	{"an id twice", func(a, _, _ kafkatest.Topic) []deletion { return []deletion{{TopicID: a.ID}, {TopicID: a.ID}} }},
	{"a topic by name and again by id", func(a, _, _ kafkatest.Topic) []deletion { return []deletion{{Topic: &a.Name}, {TopicID: a.ID}} }},
}

func deleteTopicsScenarios() []scenario {
	scenarios := []scenario{
		{"every version", func(p *probe) {
			for label, version := range versions(1, 6) {
				name := p.topic(2).Name
				p.ask(label, deleteByName(version, name, p.missingTopic().Name))
				p.ask(label+" again", deleteByName(version, name))
			}
			p.showTopics()
		}},
		{"illegal names", func(p *probe) { p.ask("delete", deleteByName(5, p.illegalNames()...)) }},
		{"a name twice before ids", func(p *probe) {
			name := p.topic(1).Name
			p.ask("delete", deleteByName(5, name, name))
			p.showTopics()
		}},
		{"a deleted topic is gone for every API", useAfterDeletion},
		{"a new topic of the same name starts empty", recreateTopic},
	}
	for _, row := range deletions {
		scenarios = append(scenarios, scenario{row.name, func(p *probe) {
			req := deleteByName(6)
			req.Topics = row.entries(p.topic(1), p.topic(1), p.missingTopic())
			p.ask("delete", req)
			p.showTopics()
		}})
	}
	return scenarios
}

// deletedTopic returns a topic that held records of an idempotent producer.
func (p *probe) deletedTopic() kafkatest.Topic {
	topic := p.topic(1)
	p.fill(topic, 0, kafkatest.Values("old", "older").From(inventedProducer, 0, 0))
	p.ask("delete", deleteByName(6, topic.Name))
	p.settle()
	return topic
}

func (p *probe) useByNameAndID(topic kafkatest.Topic) {
	batch := kafkatest.Values("new", "newer").From(inventedProducer, 0, 0).Bytes()
	p.ask("produce by id", kafkatest.ProduceRequest(13, topic, 0, batch))
	p.ask("fetch by id", kafkatest.FetchRequest(13, topic, 0, 0))
	p.ask("metadata by id", metadataOf(12, kmsg.MetadataRequestTopic{TopicID: topic.ID}))
	p.ask("offset by name", kafkatest.ListOffsetsRequest(7, topic, 0, kafkatest.Latest))
	p.ask("produce by name", kafkatest.ProduceRequest(12, topic, 0, batch))
	p.ask("fetch by name", kafkatest.FetchRequest(12, topic, 0, 0))
	p.ask("metadata by name", kafkatest.MetadataRequest(12, topic.Name))
}

func useAfterDeletion(p *probe) { p.useByNameAndID(p.deletedTopic()) }

func recreateTopic(p *probe) {
	old := p.deletedTopic()
	p.setup.CreateTopic(old.Name, 1)
	p.useByNameAndID(old)
}
