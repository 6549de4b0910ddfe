//go:build interop

package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

func initProducerID(version int16) *kmsg.InitProducerIDRequest {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.Version, req.TransactionTimeoutMillis = version, 60_000
	return req
}

var producerIDRequests = []struct {
	name string
	edit func(*kmsg.InitProducerIDRequest)
}{
	{"a new id each time", func(*kmsg.InitProducerIDRequest) {}},
	{"negative timeout", func(r *kmsg.InitProducerIDRequest) { r.TransactionTimeoutMillis = -1 }},
	{"a former id and epoch", func(r *kmsg.InitProducerIDRequest) { r.ProducerID, r.ProducerEpoch = inventedProducer, 3 }},
	{"an id without an epoch", func(r *kmsg.InitProducerIDRequest) { r.ProducerID = inventedProducer }},
	{"an epoch without an id", func(r *kmsg.InitProducerIDRequest) { r.ProducerEpoch = 3 }},
	{"empty transactional id", func(r *kmsg.InitProducerIDRequest) { r.TransactionalID = new("") }},
	{"transactional id before any coordinator exists", func(r *kmsg.InitProducerIDRequest) { r.TransactionalID = new("some-id") }},
}

func initProducerIDScenarios() []scenario {
	scenarios := []scenario{{"a granted id can produce", func(p *probe) {
		topic := p.topic(1)
		p.ask("produce", kafkatest.ProduceRequest(9, topic, 0, kafkatest.Values("a").From(p.setup.NewProducerID(), 0, 0).Bytes()))
		p.showLog(topic, 0)
	}}}
	for _, row := range producerIDRequests {
		scenarios = append(scenarios, scenario{row.name, func(p *probe) {
			p.setup.NewProducerID() // Kafka refuses the first request for one, while it obtains a block
			for label, version := range versions(0, 5) {
				p.ask(label, with(initProducerID(version), row.edit))
			}
		}})
	}
	return scenarios
}
