//go:build interop

package differential

import (
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// inventedProducer lies far above the ids that a broker grants in a run. Brokers accept any id, and a fixed
// one keeps the batches the same for both.
const inventedProducer int64 = 1 << 40

// A send is one batch of an idempotent producer.
type send struct {
	epoch    int16
	sequence int32
	records  int
}

func (s send) request(version int16, topic kafkatest.Topic, partition int32, producer int64) *kmsg.ProduceRequest {
	batch := kafkatest.Values(slices.Repeat([]string{"value"}, s.records)...).From(producer, s.epoch, s.sequence)
	return kafkatest.ProduceRequest(version, topic, partition, batch.Bytes())
}

var sendSequences = []struct {
	name  string
	sends []send
}{
	{"in order", []send{{0, 0, 2}, {0, 2, 3}, {0, 5, 1}}},
	{"retry of the last batch", []send{{0, 0, 2}, {0, 2, 3}, {0, 2, 3}, {0, 5, 1}}},
	{"retry of the fifth last and the sixth last", []send{{0, 0, 1}, {0, 1, 1}, {0, 2, 1}, {0, 3, 1}, {0, 4, 1}, {0, 5, 1}, {0, 1, 1}, {0, 0, 1}}},
	{"retry with another length", []send{{0, 0, 3}, {0, 0, 2}, {0, 0, 4}, {0, 1, 2}}},
	{"a gap, then the missing batch", []send{{0, 0, 1}, {0, 2, 1}, {0, 1, 1}, {0, 2, 1}}},
	{"first sequence not zero", []send{{0, 17, 2}, {0, 19, 1}, {0, 0, 1}}},
	{"first epoch not zero", []send{{4, 17, 1}, {4, 0, 1}, {4, 18, 1}}},
	{"new epoch from zero", []send{{0, 0, 2}, {1, 0, 2}, {1, 2, 1}}},
	{"new epoch not from zero", []send{{0, 0, 2}, {1, 2, 1}, {0, 2, 1}}},
	{"old epoch", []send{{3, 0, 1}, {2, 1, 1}, {2, 0, 1}, {3, 1, 1}}},
	{"retry from before a new epoch", []send{{0, 0, 1}, {0, 1, 1}, {1, 0, 1}, {0, 1, 1}}},
	{"highest epoch", []send{{0, 0, 1}, {math.MaxInt16, 0, 1}, {0, 0, 1}}},
	{"sequence wraps between batches", []send{{0, math.MaxInt32 - 1, 2}, {0, 0, 1}, {0, math.MaxInt32 - 1, 2}}},
	{"sequence wraps within a batch", []send{{0, math.MaxInt32 - 1, 4}, {0, math.MaxInt32 - 1, 4}, {0, 0, 1}, {0, 2, 1}}},
}

func idempotenceScenarios() []scenario {
	scenarios := []scenario{
		{"producers and partitions count apart", func(p *probe) {
			topic := p.topic(2)
			p.ask("first", send{0, 0, 2}.request(9, topic, 0, inventedProducer))
			p.ask("other producer", send{0, 0, 2}.request(9, topic, 0, inventedProducer+1))
			p.ask("other partition", send{0, 0, 2}.request(9, topic, 1, inventedProducer))
			p.ask("no producer", kafkatest.ProduceRequest(9, topic, 0, oneRecord))
			p.ask("retry", send{0, 0, 2}.request(9, topic, 0, inventedProducer))
			p.showLog(topic, 0)
		}},
		{"retry on a LogAppendTime topic", func(p *probe) {
			req := send{0, 0, 2}.request(9, p.topic(1, logAppendTime...), 0, inventedProducer)
			p.ask("first", req)
			p.ask("retry", req)
		}},
		{"a refused batch takes no sequence", func(p *probe) {
			topic := p.topic(1)
			p.ask("first", send{0, 0, 1}.request(9, topic, 0, inventedProducer))
			p.ask("refused", kafkatest.ProduceRequest(9, topic, 0, kafkatest.Timed(farFuture).From(inventedProducer, 0, 1).Bytes()))
			p.ask("after it", send{0, 2, 1}.request(9, topic, 0, inventedProducer))
			p.ask("in its place", send{0, 1, 1}.request(9, topic, 0, inventedProducer))
		}},
	}
	for _, row := range sendSequences {
		scenarios = append(scenarios,
			scenario{row.name + ", on an empty log", func(p *probe) { p.sendInTurn(row.sends) }},
			scenario{row.name + ", after other records", func(p *probe) { p.sendInTurn(row.sends, threeRecords()) }},
		)
	}
	return scenarios
}

// sendInTurn uses the oldest and the newest version, each on a partition that already holds the given batches.
func (p *probe) sendInTurn(sends []send, earlier ...kafkatest.Batch) {
	topic := p.topic(2)
	for partition, version := range []int16{3, 13} {
		p.fill(topic, int32(partition), earlier...)
		for i, s := range sends {
			p.ask(fmt.Sprintf("v%d send %d", version, i), s.request(version, topic, int32(partition), inventedProducer))
		}
		p.showLog(topic, int32(partition))
	}
}
