package api

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/errcode"
	"millrace/server/internal/conn"
	"millrace/server/internal/wire"
)

// maxDirectBytes bounds a request that is decoded on a pinned thread. It is room for a commit of some 200 partitions.
const maxDirectBytes = 4 << 10

// beginFunc sets a decoded request going. It calls respond once, on any thread, at once or later.
type beginFunc[Request kmsg.Request] = func(c *call, request Request, respond func(kmsg.Response))

// direct is waiting for the requests that clients send to their coordinators all day. A small one gets no goroutine:
// it is begun on its connection's thread, where begin must be brief and must not wait.
// needsGoroutine, unless it is nil, picks the requests for which begin cannot promise that.
func direct[Request kmsg.Request](begin beginFunc[Request], needsGoroutine func(Request) bool) func(*session, conn.Request) error {
	startOnGoroutine := waiting(func(c *call, request Request) kmsg.Response {
		responses := make(chan kmsg.Response, 1)
		begin(c, request, func(response kmsg.Response) { responses <- response })
		return <-responses
	})
	return func(s *session, received conn.Request) error {
		if len(received.Body) > maxDirectBytes {
			return startOnGoroutine(s, received)
		}
		weight, err := weigh(received, maxDirectBytes)
		if err != nil {
			return err
		}
		request, err := wire.Decode[Request](received.Header, bytes.Clone(received.Body))
		if err != nil {
			return err
		}
		if needsGoroutine != nil && needsGoroutine(request) {
			return startOnGoroutine(s, received)
		}
		x := s.beginDirect(received, weight)
		defer x.failOnPanic()
		begin(x.call, request, x.respond)
		return nil
	}
}

// directExchange is a call that has no goroutine.
type directExchange struct {
	conn.Exchange
	session   *session
	call      *call
	header    wire.Header
	responded atomic.Bool
	response  kmsg.Response // nil if the request met a bug
}

// beginDirect takes over a request that has been decoded, and releases its frame.
func (s *session) beginDirect(received conn.Request, weight int) *directExchange {
	// A broker that stops closes its coordinators, which ends the wait.
	ctx, cancel := context.WithCancel(context.Background())
	x := &directExchange{session: s, call: s.newCall(ctx), header: received.Header}
	x.call.noteClient(received)
	x.Respond, x.Hurry, x.Cancel = x.write, cancel, cancel
	received.Release()
	s.conn.Begin(&x.Exchange, kmsg.Key(received.Key))
	s.conn.BlockBehind(&x.Exchange)
	x.Hold(weight)
	return x
}

// respond is for any thread.
func (x *directExchange) respond(response kmsg.Response) {
	isFirst := x.responded.CompareAndSwap(false, true)
	if isFirst {
		x.response = response
		x.session.handler.Respond(x.Finish)
	}
}

func (x *directExchange) failOnPanic() {
	if cause := recover(); cause != nil {
		x.call.logBug(cause)
		x.respond(nil)
	}
}

func (x *directExchange) write() errcode.Code {
	if x.response == nil {
		x.session.conn.Refuse(fmt.Errorf("%s v%d: %w", kmsg.NameForKey(x.header.Key), x.header.Version, errBug))
		return errcode.None
	}
	x.session.conn.Socket.Write(wire.Encode(x.header.CorrelationID, x.response))
	return wire.FirstError(x.response)
}
