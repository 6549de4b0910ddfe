package server

import (
	"millrace/engine"
	"millrace/internal/kafka/errcode"
)

// AppendUnchecked stores a batch that no client may send.
func (b *Broker) AppendUnchecked(topic string, index int32, batch []byte) errcode.Code {
	partition, _ := b.role.catalog.Current().ByName(topic).Replica(index, false)
	work := engine.Append{Parts: []engine.AppendPart{{Partition: partition, Batch: batch}}}
	b.role.engine.Submit(&work)
	return work.Parts[0].Code
}
