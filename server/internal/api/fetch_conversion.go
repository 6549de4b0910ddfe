package api

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafka/legacy"
	"millrace/internal/sys/mapped"
	"millrace/server/internal/wire"
)

// maxConvertedBytes bounds the message sets of a response, which stay in memory until the client reads them.
const maxConvertedBytes = 1 << 20

// fetchConversion is what a Fetch that is answered with message sets needs besides.
//
// Such a client cannot be told to pass a marker or an empty batch, and would ask for it for ever. So
// where a read yields no message, the broker reads on: the request can go to the engine many times.
type fetchConversion struct {
	parts      []convertedPart // as work.Parts
	format     legacy.Format
	hardLimits bool // no partition gets more than it asks for
	room, used int
	deadline   time.Time
	rotation   int // of work.Parts, until the end
}

type convertedPart struct {
	messages []byte
	maxBytes int
	skipped  bool // the last read moved its offset and yielded no message
}

func (x *fetchExchange) beginConversion() {
	work := x.work
	work.Follower = nil // no broker is this old, and skipped offsets must not count as replicated
	work.MaxBytes = min(work.MaxBytes, maxConvertedBytes)
	work.MinBytes = min(work.MinBytes, work.MaxBytes)
	v := &fetchConversion{
		parts: make([]convertedPart, len(work.Parts)), hardLimits: x.header.Version < wire.FetchMaxBytes,
		room: work.MaxBytes, deadline: time.Now().Add(time.Duration(work.MaxWaitMs) * time.Millisecond),
	}
	if x.header.Version >= wire.FetchTimestamps {
		v.format = legacy.Format1
	}
	// A client that knows no limit on a response keeps its partitions in one order, and the first would starve the rest.
	if v.hardLimits && len(work.Parts) > 1 {
		v.rotation = rand.IntN(len(work.Parts))
		rotate(work.Parts, v.rotation)
	}
	for i := range work.Parts {
		v.parts[i].maxBytes = max(work.Parts[i].MaxBytes, 0)
	}
	x.conversion = v
}

// rotate moves the first count entries to the end.
func rotate[T any](list []T, count int) {
	slices.Reverse(list[:count])
	slices.Reverse(list[count:])
	slices.Reverse(list)
}

// continueConversion converts what the engine has read on a goroutine, and then goes on on this thread.
func (x *fetchExchange) continueConversion() {
	hasRecords := slices.ContainsFunc(x.work.Parts, func(part engine.FetchPart) bool { return part.Records.Length > 0 })
	if !hasRecords {
		x.endConversion()
		return
	}
	s := x.session
	err := s.Tasks.Go(kmsg.Fetch.Name(), func(context.Context) {
		x.convert(s.codecs)
		s.handler.Post(x.readOnOrEnd)
	})
	if err == nil {
		return
	}
	for i := range x.work.Parts { // The broker is stopping.
		if part := &x.work.Parts[i]; part.Records.Length > 0 {
			refuseRecords(part, errcode.NotLeaderOrFollower)
		}
	}
	x.readOnOrEnd()
}

func refuseRecords(part *engine.FetchPart, code errcode.Code) {
	part.Records.Release()
	part.Code, part.HighWatermark, part.LogStartOffset = code, -1, -1
}

// convert turns the records that were read into messages, and releases them. It is slow.
func (x *fetchExchange) convert(codecs *codecPool) {
	v := x.conversion
	for i := range x.work.Parts {
		part, converted := &x.work.Parts[i], &v.parts[i]
		converted.skipped = false
		if part.Records.Length > 0 && v.hasRoom() {
			codecs.use(func(w *codecWorker) {
				if err := v.convertPart(w.converter, part, converted); err != nil {
					refuseRecords(part, errcode.KafkaStorageError)
				}
			})
		}
		part.Records.Release()
	}
}

func (v *fetchConversion) hasRoom() bool { return v.used == 0 || v.used < v.room }

// convertPart fails on a fault in a mapping.
func (v *fetchConversion) convertPart(converter *legacy.Converter, part *engine.FetchPart, converted *convertedPart) (err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	limit := min(converted.maxBytes, v.room-v.used)
	messages, skipTo, code := converter.ToMessages(part.Records.Bytes(), legacy.Read{Format: v.format, Offset: part.Offset, MaxBytes: limit})
	if v.hardLimits {
		messages = messages[:min(len(messages), converted.maxBytes)] // a cut message tells the client to ask for more
	}
	switch {
	case code != errcode.None:
		refuseRecords(part, code)
	case messages == nil && skipTo > part.Offset:
		// The client's limit is for messages, and would make for many rounds.
		part.Offset, part.MaxBytes, converted.skipped = skipTo, maxConvertedBytes, true
	case len(messages) <= limit || v.used == 0:
		converted.messages = slices.Clone(messages) // without the room that they took before compression
		v.used += len(messages)
	}
	return nil
}

// readOnOrEnd reads again if a partition has skipped ahead. That read waits only while the client has nothing to hear.
func (x *fetchExchange) readOnOrEnd() {
	v, work := x.conversion, x.work
	if x.session.conn.IsEnding() || !v.hasRoom() || !slices.ContainsFunc(v.parts, func(p convertedPart) bool { return p.skipped }) {
		x.endConversion()
		return
	}
	for i := range work.Parts {
		part := &work.Parts[i]
		if part.Partition != nil && (v.used > 0 && !v.parts[i].skipped || part.Code != errcode.None) {
			part.Partition, v.deadline = nil, time.Time{}
		}
		v.parts[i].skipped = false
	}
	work.MaxWaitMs = time.Until(v.deadline).Milliseconds()
	x.session.pinned.Fetch(work)
}

func (x *fetchExchange) endConversion() {
	if v := x.conversion; v.rotation > 0 {
		rotate(x.work.Parts, len(v.parts)-v.rotation)
		rotate(v.parts, len(v.parts)-v.rotation)
	}
	x.complete()
}
