package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/errcode"
)

// adapt makes what the engine has read fit the client's version, and then finishes the request.
func (x *fetchExchange) adapt() {
	switch {
	case x.conversion == nil:
		x.complete()
	case x.recordBytes() == 0:
		x.endConversion()
	default:
		x.elsewhere(x.convert, x.readOnOrEnd)
	}
}

func (x *fetchExchange) recordBytes() (total int) {
	for i := range x.work.Parts {
		total += x.work.Parts[i].Records.Length
	}
	return total
}

// elsewhere runs work on a goroutine, and then next on this thread. A broker that is stopping refuses the records instead.
func (x *fetchExchange) elsewhere(work, next func()) {
	p := x.conn.processor
	if p.broker.tasks.start(kmsg.Fetch.Name(), func(context.Context) {
		work()
		p.handler.Post(next)
	}) {
		return
	}
	for i := range x.work.Parts {
		if part := &x.work.Parts[i]; part.Records.Length > 0 {
			refuseRecords(part, errcode.NotLeaderOrFollower)
		}
	}
	next()
}

func refuseRecords(part *engine.FetchPart, code errcode.Code) {
	part.Records.Release()
	part.Code, part.HighWatermark, part.LogStartOffset = code, -1, -1
}
