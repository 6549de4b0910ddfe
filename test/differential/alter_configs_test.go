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
)

func alterTopic(version int16, name string, settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	return kafkatest.AlterConfigsRequest(version, kmsg.ConfigResourceTypeTopic, name, settings...)
}

func alterBroker(version int16, id string, settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	return kafkatest.AlterConfigsRequest(version, kmsg.ConfigResourceTypeBroker, id, settings...)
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
		{"empty topic name", func(r *request) { r.Resources[0].ResourceName = "" }},
		{"unknown kind of resource", func(r *request) { r.Resources[0].ResourceType = 3 }},
	}))
}
