//go:build interop

package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

const (
	leaderRate       = "leader.replication.throttled.rate"
	followerRate     = "follower.replication.throttled.rate"
	leaderReplicas   = "leader.replication.throttled.replicas"
	followerReplicas = "follower.replication.throttled.replicas"
	groupSession     = "consumer.session.timeout.ms"
	groupHeartbeat   = "consumer.heartbeat.interval.ms"

	ofTopic  = kmsg.ConfigResourceTypeTopic
	ofBroker = kmsg.ConfigResourceTypeBroker
	ofGroup  = kmsg.ConfigResourceTypeGroupConfig

	appendOp   = kmsg.IncrementalAlterConfigOpAppend
	subtractOp = kmsg.IncrementalAlterConfigOpSubtract
)

func alterTopic(version int16, name string, settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	return kafkatest.AlterConfigsRequest(version, ofTopic, name, settings...)
}

func alterBroker(version int16, id string, settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	return kafkatest.AlterConfigsRequest(version, ofBroker, id, settings...)
}

func alterConfigsScenarios() []scenario {
	type request = kmsg.IncrementalAlterConfigsRequest
	scenarios := []scenario{
		{"every version", func(p *probe) {
			topic := p.topic(2)
			for label, version := range versions(0, 1) {
				p.ask(label+" set rates", alterBroker(version, "1", leaderRate+"=1000", followerRate+"=2000"))
				p.ask(label+" set replicas", alterTopic(version, topic.Name, leaderReplicas+"=0:1,1:1", followerReplicas+"=*"))
				p.ask(label+" delete rates", alterBroker(version, "1", leaderRate, followerRate))
				p.ask(label+" delete replicas", alterTopic(version, topic.Name, leaderReplicas, followerReplicas))
			}
		}},
		{"rates", func(p *probe) {
			for _, rate := range []string{"1", "0", "-1", "", " 5 ", "1.5", "fast", "9223372036854775807", "9223372036854775808"} {
				p.ask(fmt.Sprintf("rate %q", rate), alterBroker(1, "1", leaderRate+"="+rate))
			}
			p.ask("delete", alterBroker(1, "1", leaderRate))
		}},
		{"brokers", func(p *probe) {
			for _, id := range []string{"", fmt.Sprint(absentNode), "-1", "one"} {
				p.ask(fmt.Sprintf("set on %q", id), alterBroker(1, id, followerRate+"=1000"))
				p.ask(fmt.Sprintf("delete on %q", id), alterBroker(1, id, followerRate))
			}
		}},
		{"lists of replicas", func(p *probe) {
			topic := p.topic(1)
			for _, list := range []string{"", "*", "0:1", " 0:1 , 5:7 ", "0:1,0:1", "0:1,", "*,0:1", "0", "0:", "0:1:2", "-1:1", "a:b"} {
				p.ask(fmt.Sprintf("list %q", list), alterTopic(1, topic.Name, leaderReplicas+"="+list))
			}
		}},
		{"a topic's values", func(p *probe) {
			topic := p.topic(1)
			for _, setting := range []string{
				"retention.ms=-1", "retention.ms=-2", "retention.ms= +7 ", "retention.ms=", "retention.ms", "no.such.setting",
				"cleanup.policy=compact, delete", "cleanup.policy=", "cleanup.policy=shred", "cleanup.policy=delete,delete",
				"min.cleanable.dirty.ratio=1", "min.cleanable.dirty.ratio=1.1", "min.insync.replicas=0", "min.insync.replicas=9",
				"unclean.leader.election.enable=TRUE", "compression.type=zstd", "compression.gzip.level=0", "segment.bytes=1024",
				"min.compaction.lag.ms=10", "max.compaction.lag.ms=9", "max.compaction.lag.ms=10",
			} {
				p.ask(setting, alterTopic(1, topic.Name, setting))
			}
			p.ask("all or none", alterTopic(1, topic.Name, "flush.ms=1", "flush.messages=0"))
			p.showSettings("result", ofTopic, topic.Name, "retention.ms", "cleanup.policy", "min.cleanable.dirty.ratio",
				"unclean.leader.election.enable", "max.compaction.lag.ms", "flush.ms")
		}},
		{"appending and subtracting", func(p *probe) {
			topic := p.topic(1)
			for i, step := range []struct {
				op      kmsg.IncrementalAlterConfigOp
				setting string
			}{
				{appendOp, "cleanup.policy=compact"}, {appendOp, "cleanup.policy=compact"}, {subtractOp, "cleanup.policy=delete,shred"},
				{appendOp, "cleanup.policy=shred"}, {subtractOp, "cleanup.policy=compact"}, {appendOp, "segment.bytes=1"},
				{appendOp, leaderReplicas + "=1:1,0:1"}, {appendOp, leaderReplicas + "=*"}, {subtractOp, leaderReplicas + "=1:1"},
			} {
				p.ask(fmt.Sprint(i), with(alterTopic(1, topic.Name, step.setting), func(r *request) { r.Resources[0].Configs[0].Op = step.op }))
				p.showSettings(fmt.Sprint(i, " gives"), ofTopic, topic.Name, "cleanup.policy", leaderReplicas)
			}
		}},
		{"a broker's values", func(p *probe) {
			for _, id := range []string{"1", ""} {
				for _, setting := range []string{
					"node.id=2", "log.retention.hours=1", "log.segment.bytes=1", "log.retention.ms=soon", "log.cleanup.policy=shred",
					"ssl.key.password=secret", "log.cleaner.min.compaction.lag.ms=10", "log.cleaner.max.compaction.lag.ms=9",
					"log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", "node.id", "min.insync.replicas=1",
					"log.cleaner.threads=2", "log.cleaner.threads", "no.such.setting=1", "no.such.setting",
				} {
					p.ask(fmt.Sprintf("%s on %q", setting, id), alterBroker(1, id, setting))
					p.settle()
				}
			}
			p.ask("no default for the minimum", alterBroker(1, "", "min.insync.replicas"))
		}},
		{"a group's values", func(p *probe) {
			for _, setting := range []string{
				groupSession + "=44999", groupSession + "=60001", groupSession + "=soon", groupSession + "=50000",
				groupHeartbeat + "=4999", groupHeartbeat + "=15001", groupHeartbeat + "=15000", groupHeartbeat, "retention.ms=1",
			} {
				p.ask(setting, kafkatest.AlterConfigsRequest(1, ofGroup, p.name("group"), setting))
			}
			p.ask("no name", kafkatest.AlterConfigsRequest(1, ofGroup, "", groupSession+"=50000"))
			p.showSettings("result", ofGroup, p.name("group"), groupSession, groupHeartbeat)
		}},
		{"operations", func(p *probe) {
			topic := p.topic(1)
			for op := range kmsg.IncrementalAlterConfigOp(5) {
				setOp := func(r *request) { r.Resources[0].Configs[0].Op = op }
				p.ask(fmt.Sprint(int(op), " on a list"), with(alterTopic(1, topic.Name, leaderReplicas+"=0:1"), setOp))
				p.ask(fmt.Sprint(int(op), " on a rate"), with(alterBroker(1, "1", leaderRate+"=1000"), setOp))
			}
		}},
	}
	plain := func(p *probe) *request { return alterTopic(1, p.topic(1).Name, leaderReplicas+"=0:1") }
	return slices.Concat(scenarios, oddRequests(plain, nil, []oddity[request]{
		{"validate only", func(r *request) { r.ValidateOnly = true }},
		{"no resources", func(r *request) { r.Resources = nil }},
		{"no settings", func(r *request) { r.Resources[0].Configs = nil }},
		{"a resource twice", func(r *request) { r.Resources = twice(r.Resources) }},
		{"a setting twice", func(r *request) { r.Resources[0].Configs = twice(r.Resources[0].Configs) }},
		{"null value", func(r *request) { r.Resources[0].Configs[0].Value = nil }},
		{"unknown setting", func(r *request) { r.Resources[0].Configs[0].Name = "no.such.setting" }},
		{"a broker's setting on a topic", func(r *request) { r.Resources[0].Configs[0].Name = leaderRate }},
		{"unknown topic", func(r *request) { r.Resources[0].ResourceName += "-missing" }},
		{"illegal topic name", func(r *request) { r.Resources[0].ResourceName = "a b" }},
		{"empty topic name", func(r *request) { r.Resources[0].ResourceName = "" }},
		{"unknown kind of resource", func(r *request) { r.Resources[0].ResourceType = 3 }},
	}))
}

func replaceConfigsScenarios() []scenario {
	type request = kmsg.AlterConfigsRequest
	scenarios := []scenario{
		{"every version", func(p *probe) {
			topic := p.topic(1, "flush.messages=5")
			for label, version := range versions(0, 2) {
				p.ask(label, kafkatest.ReplaceConfigsRequest(version, ofTopic, topic.Name, fmt.Sprint("delete.retention.ms=", version)))
				p.showSettings(label+" gives", ofTopic, topic.Name, "flush.messages", "delete.retention.ms")
			}
		}},
		{"a broker and a group", func(p *probe) {
			p.ask("broker", kafkatest.ReplaceConfigsRequest(2, ofBroker, "1", "message.max.bytes=2000000"))
			p.showSettings("broker set", ofBroker, "1", "message.max.bytes")
			p.ask("broker, fixed", kafkatest.ReplaceConfigsRequest(2, ofBroker, "1", "node.id=1"))
			p.ask("broker, nothing", kafkatest.ReplaceConfigsRequest(2, ofBroker, "1"))
			p.showSettings("broker cleared", ofBroker, "1", "message.max.bytes")
			p.ask("group", kafkatest.ReplaceConfigsRequest(2, ofGroup, p.name("group"), groupSession+"=50000"))
			p.showSettings("group set", ofGroup, p.name("group"), groupSession)
		}},
	}
	plain := func(p *probe) *request {
		return kafkatest.ReplaceConfigsRequest(2, ofTopic, p.topic(1, "flush.messages=5").Name, "delete.retention.ms=6")
	}
	result := func(p *probe) {
		p.showSettings("result", ofTopic, p.name("a"), "flush.messages", "delete.retention.ms")
	}
	return slices.Concat(scenarios, oddRequests(plain, result, []oddity[request]{
		{"validate only", func(r *request) { r.ValidateOnly = true }},
		{"no resources", func(r *request) { r.Resources = nil }},
		{"no settings", func(r *request) { r.Resources[0].Configs = nil }},
		// Kafka never answers a request that has a resource twice.
		{"a setting twice", func(r *request) { r.Resources[0].Configs = twice(r.Resources[0].Configs) }},
		{"null value", func(r *request) { r.Resources[0].Configs[0].Value = nil }},
		{"unknown setting", func(r *request) { r.Resources[0].Configs[0].Name = "no.such.setting" }},
		{"unknown topic", func(r *request) { r.Resources[0].ResourceName += "-missing" }},
		{"unknown kind of resource", func(r *request) { r.Resources[0].ResourceType = 3 }},
	}))
}
