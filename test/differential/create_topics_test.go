//go:build interop

package differential

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

type assignment = kmsg.CreateTopicsRequestTopicReplicaAssignment

func validateOnly(req *kmsg.CreateTopicsRequest) { req.ValidateOnly = true }

func replicas(partition int32, brokers ...int32) assignment {
	return assignment{Partition: partition, Replicas: brokers}
}

// topicShapes are tried on a cluster of one broker, whose id is 1.
var topicShapes = []struct {
	name              string
	partitions        int32
	replicationFactor int16
	assignments       []assignment
}{
	{"defaults", -1, -1, nil},
	{"explicit counts", 3, 1, nil},
	{"no partitions", 0, 1, nil},
	{"negative partitions", -2, 1, nil},
	{"two billion partitions", 2_000_000_000, 1, nil},
	{"no replicas", 1, 0, nil},
	{"negative replicas", 1, -2, nil},
	{"more replicas than brokers", 1, 2, nil},
	{"neither partitions nor replicas", 0, 0, nil},
	{"assignment", -1, -1, []assignment{replicas(0, 1), replicas(1, 1)}},
	{"assignment out of order", -1, -1, []assignment{replicas(1, 1), replicas(0, 1)}},
	{"assignment beside a partition count", 1, -1, []assignment{replicas(0, 1)}},
	{"assignment beside a replication factor", -1, 1, []assignment{replicas(0, 1)}},
	{"assignment with a gap", -1, -1, []assignment{replicas(0, 1), replicas(2, 1)}},
	{"assignment that starts at 1", -1, -1, []assignment{replicas(1, 1)}},
	{"assignment of a negative partition", -1, -1, []assignment{replicas(-1, 1)}},
	{"assignment of a partition twice", -1, -1, []assignment{replicas(0, 1), replicas(0, 1)}},
	{"assignment without replicas", -1, -1, []assignment{replicas(0)}},
	{"assignment to an unknown broker", -1, -1, []assignment{replicas(0, 7)}},
	{"assignment to a broker twice", -1, -1, []assignment{replicas(0, 1, 1)}},
}

var topicSettings = [][]string{
	{"segment.bytes=1048576", "segment.ms=60000", "segment.index.bytes=4096", "index.interval.bytes=100"},
	{"flush.messages=1", "flush.ms=0", "max.message.bytes=0", "min.insync.replicas=2"},
	{"message.timestamp.type=LogAppendTime", "message.timestamp.before.max.ms=0", "message.timestamp.after.max.ms=0"},
	{"segment.ms=1000", "segment.ms=2000"},
	{"segment.ms= 1000 "},
	{"segment.ms=+1000"},
	{"segment.ms=604800000"},
	{"segment.bytes=1048575"},
	{"segment.bytes=2147483648"},
	{"segment.bytes=big"},
	{"segment.bytes=1e7"},
	{"segment.bytes="},
	{"segment.bytes"},
	{"segment.ms=0"},
	{"segment.index.bytes=3"},
	{"index.interval.bytes=-1"},
	{"flush.messages=0"},
	{"flush.ms=-1"},
	{"max.message.bytes=-1"},
	{"min.insync.replicas=0"},
	{"message.timestamp.type=createtime"},
	{"message.timestamp.before.max.ms=-1"},
	{"message.timestamp.after.max.ms=-1"},
	{"no.such.setting=1"},
	{"log.segment.bytes=1048576"},
	{"=1"},
}

func createTopicsScenarios() []scenario {
	scenarios := []scenario{
		{"every version", createAtEveryVersion},
		{"names", createWithOddNames},
		{"a name twice beside a good one", func(p *probe) {
			req := kafkatest.CreateTopicsRequest(7, p.name("twice"), 1)
			req.Topics = append(req.Topics, kafkatest.CreateTopicsRequest(7, p.name("once"), 1).Topics[0], req.Topics[0])
			p.createAndDescribe(req)
		}},
		{"a refused topic beside a good one", func(p *probe) {
			req := kafkatest.CreateTopicsRequest(7, p.name("bad"), 0)
			req.Topics = append(req.Topics, kafkatest.CreateTopicsRequest(7, p.name("good"), 2).Topics[0])
			p.createAndDescribe(req)
		}},
		{"no topics", func(p *probe) {
			p.ask("create", with(kafkatest.CreateTopicsRequest(7, "", 1), func(req *kmsg.CreateTopicsRequest) { req.Topics = nil }))
		}},
		{"an existing name wins over other faults", func(p *probe) {
			name := p.topic(1).Name
			p.ask("no partitions", kafkatest.CreateTopicsRequest(7, name, 0))
			p.ask("bad setting", kafkatest.CreateTopicsRequest(7, name, 1, "segment.ms=0"))
			p.ask("validation", with(kafkatest.CreateTopicsRequest(7, name, 1), validateOnly))
		}},
		{"a bad setting beside a bad count", func(p *probe) {
			p.ask("create", kafkatest.CreateTopicsRequest(7, p.name("new"), 0, "segment.ms=0"))
		}},
	}
	for _, shape := range topicShapes {
		scenarios = append(scenarios, scenario{shape.name, func(p *probe) {
			req := kafkatest.CreateTopicsRequest(7, p.name("new"), shape.partitions)
			req.Topics[0].ReplicationFactor, req.Topics[0].ReplicaAssignment = shape.replicationFactor, shape.assignments
			p.createAndDescribe(req)
		}})
	}
	for _, settings := range topicSettings {
		scenarios = append(scenarios, scenario{fmt.Sprint("settings ", settings), func(p *probe) {
			p.ask("create", kafkatest.CreateTopicsRequest(7, p.name("new"), 1, settings...))
		}})
	}
	return scenarios
}

// createAndDescribe validates a request, sends it in earnest, and shows what came of it.
func (p *probe) createAndDescribe(req *kmsg.CreateTopicsRequest) {
	p.ask("validate", with(new(*req), validateOnly))
	p.ask("create", req)
	p.showTopics()
}

// showTopics writes down which of the scenario's topics exist.
func (p *probe) showTopics() {
	p.settle()
	p.ask("topics", kafkatest.MetadataRequest(9))
}

func createAtEveryVersion(p *probe) {
	for label, version := range versions(2, 7) {
		req := kafkatest.CreateTopicsRequest(version, p.name(label), 2, "segment.ms=60000")
		p.ask(label+" validate", with(new(*req), validateOnly))
		p.ask(label, req)
		p.ask(label+" again", req)
	}
	p.settle()
	p.ask("its id", kafkatest.MetadataRequest(12, p.name("v7")))
	p.showTopics()
}

func createWithOddNames(p *probe) {
	legal := []string{p.nameOfLength(249), p.name("Az09._-"), p.name("x.y"), p.name("UPPER"), p.name("upper"), p.name("ends-0")}
	for _, name := range append(legal, append(p.illegalNames(), p.name("x_y"), "__cluster_metadata")...) {
		p.ask(fmt.Sprintf("%.12q of %d bytes", p.shorten(name), len(name)), kafkatest.CreateTopicsRequest(4, name, 1))
	}
	for i, name := range legal {
		p.ask(fmt.Sprint("produce ", i), kafkatest.ProduceRequest(9, p.setup.AwaitTopic(name), 0, oneRecord))
	}
	p.showTopics()
}
