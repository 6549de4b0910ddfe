//go:build interop

package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

var (
	oneRecord = kafkatest.Values("one").Bytes()
	badCRC    = flipByte(-1)(kafkatest.Values("bad").Bytes())
	badMagic  = header(func(h *kmsg.RecordBatch) { h.Magic = 1 }).Bytes()
)

func acks(value int16) func(*kmsg.ProduceRequest) {
	return func(req *kmsg.ProduceRequest) { req.Acks = value }
}

// alsoProduce adds a partition to a request, under the last topic entry if that names the same topic.
func alsoProduce(topic kafkatest.Topic, partition int32, records []byte) func(*kmsg.ProduceRequest) {
	return func(req *kmsg.ProduceRequest) {
		entry := kafkatest.ProduceRequest(req.Version, topic, partition, records).Topics[0]
		if last := &req.Topics[len(req.Topics)-1]; last.Topic == topic.Name {
			last.Partitions = append(last.Partitions, entry.Partitions...)
		} else {
			req.Topics = append(req.Topics, entry)
		}
	}
}

// A produceCase gives the request for one version. Topic a has two partitions.
type produceCase struct {
	name    string
	request func(p *probe, version int16, a kafkatest.Topic) *kmsg.ProduceRequest
}

// toPartition is the case of a request with one partition of topic a.
func toPartition(name string, partition int32, records []byte, edits ...func(*kmsg.ProduceRequest)) produceCase {
	return produceCase{name, func(_ *probe, version int16, a kafkatest.Topic) *kmsg.ProduceRequest {
		return with(kafkatest.ProduceRequest(version, a, partition, records), edits...)
	}}
}

func transactionalID(req *kmsg.ProduceRequest) { req.TransactionID = new("some-id") }

var transactionalBatch = attributes(kafkatest.TransactionalBit).From(inventedProducer, 0, 0).Bytes()

// produceCases are each sent at every version. Null records are not among them, because Kafka neither
// answers them nor closes the connection; TestNullRecordsAreRefused, one folder up, covers ours.
var produceCases = []produceCase{
	toPartition("acks all", 0, oneRecord),
	toPartition("acks 1", 0, oneRecord, acks(1)),
	toPartition("acks 2", 0, oneRecord, acks(2)),
	toPartition("acks -2", 0, oneRecord, acks(-2)),
	toPartition("timeout zero", 0, oneRecord, func(r *kmsg.ProduceRequest) { r.TimeoutMillis = 0 }),
	toPartition("timeout negative", 0, oneRecord, func(r *kmsg.ProduceRequest) { r.TimeoutMillis = -1 }),
	toPartition("unknown partition", 2, oneRecord),
	toPartition("negative partition", -1, oneRecord),
	toPartition("empty records", 0, []byte{}),
	toPartition("bad CRC", 0, badCRC),
	toPartition("a refused record", 0, kafkatest.Timed(kafkatest.Timestamp, farFuture).Bytes()),
	toPartition("zstd", 0, kafkatest.Values("z").Compressed(kafkatest.Zstd).Bytes()),
	toPartition("no topics", 0, nil, func(r *kmsg.ProduceRequest) { r.Topics = nil }),
	toPartition("a topic without partitions", 0, nil, func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions = nil }),
	toPartition("empty name and zero id", 0, oneRecord, func(r *kmsg.ProduceRequest) { r.Topics[0].Topic, r.Topics[0].TopicID = "", [16]byte{} }),
	toPartition("transactional id on a plain batch", 0, oneRecord, transactionalID),
	toPartition("transactional batch without a transactional id", 0, transactionalBatch),
	toPartition("transactional batch before any coordinator exists", 0, transactionalBatch, transactionalID),
	toPartition("unknown partition before bad magic", 2, badMagic),
	toPartition("unknown partition before bad acks", 2, oneRecord, acks(2)),
	toPartition("bad magic before bad acks", 0, badMagic, acks(2)),
	toPartition("bad acks before bad CRC", 0, badCRC, acks(2)),
	{"unknown topic", func(p *probe, v int16, _ kafkatest.Topic) *kmsg.ProduceRequest {
		return kafkatest.ProduceRequest(v, p.missingTopic(), 0, oneRecord)
	}},
	{"good and bad partitions together", func(p *probe, v int16, a kafkatest.Topic) *kmsg.ProduceRequest {
		return with(kafkatest.ProduceRequest(v, a, 1, badCRC),
			alsoProduce(a, 0, oneRecord), alsoProduce(a, 5, oneRecord), alsoProduce(p.missingTopic(), 0, oneRecord))
	}},
	{"a transactional batch fails its neighbours", func(_ *probe, v int16, a kafkatest.Topic) *kmsg.ProduceRequest {
		return with(kafkatest.ProduceRequest(v, a, 0, oneRecord), alsoProduce(a, 1, transactionalBatch))
	}},
	{"a partition twice", func(_ *probe, v int16, a kafkatest.Topic) *kmsg.ProduceRequest {
		return with(kafkatest.ProduceRequest(v, a, 0, oneRecord), alsoProduce(a, 0, kafkatest.Values("second", "entry").Bytes()))
	}},
	{"a topic twice", func(_ *probe, v int16, a kafkatest.Topic) *kmsg.ProduceRequest {
		req := kafkatest.ProduceRequest(v, a, 0, oneRecord)
		req.Topics = append(req.Topics, kafkatest.ProduceRequest(v, a, 1, oneRecord).Topics...)
		return req
	}},
}

// unacknowledgedCases are sent with acks=0, where the only sign of failure is a closed connection.
var unacknowledgedCases = []produceCase{
	toPartition("accepted", 0, oneRecord),
	toPartition("unknown partition", 2, oneRecord),
	toPartition("bad CRC", 0, badCRC),
	toPartition("bad magic", 0, badMagic),
	toPartition("transactional batch", 0, transactionalBatch),
	toPartition("no topics", 0, nil, func(r *kmsg.ProduceRequest) { r.Topics = nil }),
	{"one bad partition of two", func(_ *probe, v int16, a kafkatest.Topic) *kmsg.ProduceRequest {
		return with(kafkatest.ProduceRequest(v, a, 0, oneRecord), alsoProduce(a, 1, badCRC))
	}},
}

func produceScenarios() []scenario {
	scenarios := []scenario{
		{"many topics and partitions", produceWidely},
		{"min.insync.replicas above the replica count", func(p *probe) {
			topic := p.topic(1, "min.insync.replicas=2")
			for _, value := range []int16{1, -1} {
				p.ask(fmt.Sprint("acks ", value), with(kafkatest.ProduceRequest(9, topic, 0, oneRecord), acks(value)))
			}
			p.showLog(topic, 0)
		}},
	}
	for _, c := range produceCases {
		scenarios = append(scenarios, scenario{c.name, func(p *probe) {
			topic := p.topic(2)
			for label, version := range versions(3, 13) {
				p.ask(label, c.request(p, version, topic))
			}
			p.showLog(topic, 0)
			p.showLog(topic, 1)
		}})
	}
	for _, c := range unacknowledgedCases {
		scenarios = append(scenarios, scenario{"acks 0, " + c.name, func(p *probe) {
			topic := p.topic(2)
			for label, version := range versions(3, 13) {
				p.connection().Send(with(c.request(p, version, topic), acks(0)))
				p.ask("after "+label, kafkatest.ListOffsetsRequest(7, topic, 0, kafkatest.Latest))
			}
			p.showLog(topic, 0)
		}})
	}
	return scenarios
}

func produceWidely(p *probe) {
	const partitions = 5
	topics := []kafkatest.Topic{p.topic(partitions), p.topic(partitions, "flush.messages=1")}
	req := kafkatest.ProduceRequest(13, topics[0], 0, nil)
	req.Topics[0].Partitions = nil
	for _, topic := range topics {
		for partition := range int32(partitions) {
			values := slices.Repeat([]string{topic.Name}, int(partition)+1)
			with(req, alsoProduce(topic, partition, kafkatest.Values(values...).Bytes()))
		}
	}
	p.ask("first", req)
	p.ask("second", req)
	for _, topic := range topics {
		for partition := range int32(partitions) {
			p.showLog(topic, partition)
		}
	}
}
