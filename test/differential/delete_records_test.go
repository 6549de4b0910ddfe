//go:build interop

package differential

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

func deleteRecords(version int16, topic kafkatest.Topic, partition int32, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{Version: version, TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic.Name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}}},
	}}
}

// showStart writes down what a consumer finds at the start of partition 0, and just below it.
func (p *probe) showStart(label string, topic kafkatest.Topic) {
	start := p.setup.Offset(topic, 0, kafkatest.Earliest)
	p.ask(label+", at the start", kafkatest.FetchRequest(12, topic, 0, start))
	p.ask(label+", below the start", kafkatest.FetchRequest(12, topic, 0, start-1))
	p.ask(label+", earliest", kafkatest.ListOffsetsRequest(7, topic, 0, kafkatest.Earliest))
	p.ask(label+", by time", kafkatest.ListOffsetsRequest(7, topic, 0, 0))
	p.ask(label+", end of the epoch", kafkatest.EpochEndRequest(4, topic.Name, 0, 0))
}

func deleteRecordsScenarios() []scenario {
	return []scenario{
		{"every version", func(p *probe) {
			topic := p.topic(1)
			p.fill(topic, 0, unevenTimes...)
			for label, version := range versions(0, 2) {
				p.ask(label, deleteRecords(version, topic, 0, 2+int64(version)))
				p.showStart(label, topic)
			}
			p.ask("produce", kafkatest.ProduceRequest(9, topic, 0, oneRecord))
		}},
		{"offsets", func(p *probe) {
			topic := p.topic(1)
			p.ask("all of an empty log", deleteRecords(2, topic, 0, -1))
			p.fill(topic, 0, unevenTimes...)
			for _, offset := range []int64{0, -2, 11, 5, 3, -1, 10} {
				p.ask(fmt.Sprint(offset), deleteRecords(2, topic, 0, offset))
				p.showStart(fmt.Sprint(offset), topic)
			}
			p.ask("produce", kafkatest.ProduceRequest(9, topic, 0, oneRecord))
		}},
		{"policies", func(p *probe) {
			for _, policy := range []string{"compact", "compact,delete", ""} {
				topic, batch := p.topic(1, "cleanup.policy="+policy), kafkatest.Values("value")
				batch.Records[0].Key = []byte("key")
				p.fill(topic, 0, batch)
				p.ask("policy "+policy, deleteRecords(2, topic, 0, 1))
			}
		}},
		{"odd requests", func(p *probe) {
			topic := p.topic(1)
			p.fill(topic, 0, unevenTimes...)
			p.ask("unknown topic", deleteRecords(2, p.missingTopic(), 0, 0))
			p.ask("illegal name", deleteRecords(2, kafkatest.Topic{Name: "a b"}, 0, 0))
			p.ask("unknown partition", deleteRecords(2, topic, 1, 0))
			p.ask("negative partition", deleteRecords(2, topic, -1, 0))
			p.ask("no topics", &kmsg.DeleteRecordsRequest{Version: 2})
		}},
		{"no time to wait", func(p *probe) {
			topic := p.topic(1)
			p.fill(topic, 0, unevenTimes...)
			for i, timeout := range []int32{0, -1} {
				p.ask(fmt.Sprint("timeout ", timeout), with(deleteRecords(2, topic, 0, int64(1+i)), func(r *kmsg.DeleteRecordsRequest) { r.TimeoutMillis = timeout }))
			}
		}},
		{"a producer outlives its records", func(p *probe) {
			topic := p.topic(1)
			p.ask("first", send{0, 0, 2}.request(9, topic, 0, inventedProducer))
			p.ask("delete", deleteRecords(2, topic, 0, -1))
			p.ask("retry", send{0, 0, 2}.request(9, topic, 0, inventedProducer))
			p.ask("gap", send{0, 5, 1}.request(9, topic, 0, inventedProducer))
			p.ask("next", send{0, 2, 1}.request(9, topic, 0, inventedProducer))
		}},
	}
}
