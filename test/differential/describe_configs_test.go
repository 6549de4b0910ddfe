//go:build interop

package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// showSettings writes down the named settings of a resource, once every change so far has taken effect.
func (p *probe) showSettings(label string, kind kmsg.ConfigResourceType, name string, settings ...string) {
	p.t.Helper()
	p.settle()
	p.ask(label, kafkatest.DescribeConfigsRequest(4, kind, name, settings...))
}

func describeConfigsScenarios() []scenario {
	type request = kmsg.DescribeConfigsRequest
	scenarios := []scenario{
		{"every version", func(p *probe) {
			topic := p.topic(1, "max.message.bytes=5000")
			for label, version := range versions(1, 4) {
				p.ask(label, with(kafkatest.DescribeConfigsRequest(version, ofTopic, topic.Name, "max.message.bytes", "segment.bytes"),
					func(r *request) { r.IncludeDocumentation = true }))
			}
		}},
		{"a whole topic", func(p *probe) {
			p.showSettings("request", ofTopic, p.topic(1, "cleanup.policy=compact", followerReplicas+"=*").Name)
		}},
		{"a broker", func(p *probe) {
			p.showSettings("request", ofBroker, "1", "node.id", "auto.create.topics.enable", "default.replication.factor", "num.partitions",
				"log.cleanup.policy", "log.segment.bytes", "log.cleaner.min.cleanable.ratio", "log.retention.bytes", "compression.type",
				"log.retention.hours", "log.retention.ms", "broker.rack", "offsets.retention.minutes", "transaction.max.timeout.ms")
		}},
		{"levels", func(p *probe) {
			topic := p.topic(1, "max.message.bytes=3000000")
			p.setup.Configure(ofBroker, "", "message.max.bytes=1000000")
			p.setup.Configure(ofBroker, "1", "message.max.bytes=2000000", leaderRate+"=1000")
			p.showSettings("topic", ofTopic, topic.Name, "max.message.bytes")
			p.showSettings("broker", ofBroker, "1", "message.max.bytes", leaderRate)
			p.showSettings("cluster", ofBroker, "", "message.max.bytes", "log.segment.bytes")
			p.setup.Configure(ofBroker, "", "message.max.bytes")
			p.setup.Configure(ofBroker, "1", "message.max.bytes", leaderRate)
			p.showSettings("cluster, afterwards", ofBroker, "", "message.max.bytes")
		}},
		{"other brokers", func(p *probe) {
			for _, id := range []string{fmt.Sprint(absentNode), "-1", "one"} {
				p.showSettings(id, ofBroker, id)
			}
		}},
		{"groups", func(p *probe) {
			p.showSettings("unknown", ofGroup, p.name("group"), groupSession, groupHeartbeat)
			p.showSettings("no name", ofGroup, "")
		}},
	}
	plain := func(p *probe) *request {
		return kafkatest.DescribeConfigsRequest(4, ofTopic, p.topic(1).Name, "segment.bytes")
	}
	return slices.Concat(scenarios, oddRequests(plain, nil, []oddity[request]{
		{"no synonyms", func(r *request) { r.IncludeSynonyms = false }},
		{"no resources", func(r *request) { r.Resources = nil }},
		{"a resource twice", func(r *request) { r.Resources = twice(r.Resources) }},
		{"a setting twice", func(r *request) { r.Resources[0].ConfigNames = twice(r.Resources[0].ConfigNames) }},
		{"unknown setting", func(r *request) { r.Resources[0].ConfigNames[0] = "no.such.setting" }},
		{"unknown topic", func(r *request) { r.Resources[0].ResourceName += "-missing" }},
		{"illegal topic name", func(r *request) { r.Resources[0].ResourceName = "a b" }},
		{"empty topic name", func(r *request) { r.Resources[0].ResourceName = "" }},
		{"unknown kind of resource", func(r *request) { r.Resources[0].ResourceType = 3 }},
	}))
}

func listConfigResourcesScenarios() []scenario {
	return []scenario{{"types", func(p *probe) {
		p.setup.Configure(ofGroup, p.name("group"), groupSession+"=50000")
		p.settle()
		p.ask("v0", &kmsg.ListConfigResourcesRequest{})
		for _, types := range [][]int8{nil, {2}, {4}, {16}, {32}, {2, 32, 2}, {2, 3}, {0}} {
			p.ask(fmt.Sprint(types), &kmsg.ListConfigResourcesRequest{Version: 1, ResourceTypes: types})
		}
	}}}
}
