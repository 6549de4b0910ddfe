package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/batch"
	"millrace/internal/errcode"
	"millrace/internal/mapped"
	"millrace/server/internal/wire"
)

// More records than this are searched for zstd off the pinned thread.
const maxPinnedScanBytes = 256 << 10

// adapt makes what the engine has read fit the client's version, and then finishes the request.
func (x *fetchExchange) adapt() {
	switch {
	case x.header.Version >= wire.FetchZstd:
		x.finish()
	case x.conversion != nil && x.recordBytes() == 0:
		x.endConversion()
	case x.conversion != nil:
		x.elsewhere(x.convert, x.readOnOrEnd)
	case x.recordBytes() > maxPinnedScanBytes:
		x.elsewhere(x.withholdZstd, x.finish)
	default:
		x.withholdZstd()
		x.finish()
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

// withholdZstd ends each partition's records before the first batch in zstd. A client that has reached it gets the error.
func (x *fetchExchange) withholdZstd() {
	for i := range x.work.Parts {
		part := &x.work.Parts[i]
		if part.Records.Length == 0 {
			continue
		}
		switch length, err := lengthBeforeZstd(part.Records.Bytes()); {
		case err != nil:
			refuseRecords(part, errcode.KafkaStorageError)
		case length == 0:
			refuseRecords(part, errcode.UnsupportedCompressionType)
		default:
			part.Records.Length = length
		}
	}
}

func lengthBeforeZstd(stored []byte) (length int, err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	for rest := batch.Batch(stored); rest.Plausible(len(rest)); rest = rest[rest.Size():] {
		if rest.Codec() == batch.Zstd {
			return len(stored) - len(rest), nil
		}
	}
	return len(stored), nil
}
