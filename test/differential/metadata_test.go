//go:build interop

package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

func allowCreation(req *kmsg.MetadataRequest) { req.AllowAutoTopicCreation = true }

func askOperations(req *kmsg.MetadataRequest) {
	req.IncludeClusterAuthorizedOperations, req.IncludeTopicAuthorizedOperations = true, true
}

func metadataOf(version int16, topics ...kmsg.MetadataRequestTopic) *kmsg.MetadataRequest {
	req := kafkatest.MetadataRequest(version)
	req.Topics = append([]kmsg.MetadataRequestTopic{}, topics...)
	return req
}

func (p *probe) illegalNames() []string {
	return []string{"", ".", "..", p.name("a b"), p.name("a/b"), "../" + p.name("up"), p.name("é"), p.name("nul\x00"), p.nameOfLength(250)}
}

func (p *probe) nameOfLength(length int) string {
	return p.name(strings.Repeat("n", length-len(p.topicPrefix)))
}

// metadataRequests are each sent at every version from the oldest that can express them. Topics a and b exist.
var metadataRequests = []struct {
	name    string
	oldest  int16
	request func(p *probe, version int16, a, b kafkatest.Topic) *kmsg.MetadataRequest
}{
	{"by name", 0, func(_ *probe, v int16, a, b kafkatest.Topic) *kmsg.MetadataRequest {
		return kafkatest.MetadataRequest(v, b.Name, a.Name)
	}},
	{"null list", 1, func(_ *probe, v int16, _, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return kafkatest.MetadataRequest(v)
	}},
	{"empty list", 0, func(_ *probe, v int16, _, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return metadataOf(v)
	}},
	{"a name twice", 0, func(_ *probe, v int16, a, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return kafkatest.MetadataRequest(v, a.Name, a.Name)
	}},
	{"unknown name beside a known one", 4, func(p *probe, v int16, a, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return kafkatest.MetadataRequest(v, p.missingTopic().Name, a.Name)
	}},
	{"illegal names", 4, func(p *probe, v int16, _, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return kafkatest.MetadataRequest(v, p.illegalNames()...)
	}},
	{"illegal names with creation allowed", 0, func(p *probe, v int16, _, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return with(kafkatest.MetadataRequest(v, p.illegalNames()...), allowCreation)
	}},
	{"internal topics that do not exist", 4, func(_ *probe, v int16, _, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return kafkatest.MetadataRequest(v, "__consumer_offsets", "__cluster_metadata")
	}},
	{"authorized operations", 8, func(p *probe, v int16, a, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return with(kafkatest.MetadataRequest(v, a.Name, p.missingTopic().Name, ".."), askOperations)
	}},
	{"authorized operations of all topics", 8, func(_ *probe, v int16, _, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return with(kafkatest.MetadataRequest(v), askOperations)
	}},
	{"by id", 10, func(_ *probe, v int16, a, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return metadataOf(v, kmsg.MetadataRequestTopic{TopicID: a.ID}, kmsg.MetadataRequestTopic{TopicID: a.ID})
	}},
	{"unknown id", 10, func(p *probe, v int16, _, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return with(metadataOf(v, kmsg.MetadataRequestTopic{TopicID: p.missingTopic().ID}), allowCreation, askOperations)
	}},
	{"one by id and one by name", 12, func(_ *probe, v int16, a, b kafkatest.Topic) *kmsg.MetadataRequest {
		return metadataOf(v, kmsg.MetadataRequestTopic{TopicID: a.ID}, kmsg.MetadataRequestTopic{Topic: &b.Name})
	}},
	{"the id of one with the name of another", 10, func(_ *probe, v int16, a, b kafkatest.Topic) *kmsg.MetadataRequest {
		return metadataOf(v, kmsg.MetadataRequestTopic{TopicID: a.ID, Topic: &b.Name})
	}},
	{"neither name nor id", 10, func(_ *probe, v int16, _, _ kafkatest.Topic) *kmsg.MetadataRequest {
		return metadataOf(v, kmsg.MetadataRequestTopic{})
	}},
}

func metadataScenarios() []scenario {
	scenarios := []scenario{
		{"automatic creation", func(p *probe) {
			for label, version := range versions(0, 13) {
				name := p.name(label)
				p.ask(label, with(kafkatest.MetadataRequest(version, name), allowCreation))
				p.setup.AwaitTopic(name)
				p.ask(label+" afterwards", kafkatest.MetadataRequest(version, name))
			}
		}},
		{"no creation unless allowed", func(p *probe) {
			p.ask("first", kafkatest.MetadataRequest(12, p.missingTopic().Name))
			p.settle()
			p.ask("afterwards", kafkatest.MetadataRequest(12))
		}},
	}
	for _, row := range metadataRequests {
		scenarios = append(scenarios, scenario{row.name, func(p *probe) {
			a, b := p.topic(1), p.topic(3)
			for label, version := range versions(row.oldest, 13) {
				p.ask(label, row.request(p, version, a, b))
			}
		}})
	}
	return scenarios
}
