package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
	"millrace/server/internal/conn"
	"millrace/server/internal/wire"
)

// controllerTimeout bounds a change to the metadata.
const controllerTimeout = 30 * time.Second

var errBug = errors.New("the request met a bug")

// call is a request that runs on a goroutine of its own, and so may wait, unless its API is served by direct.
// It has no way to its connection, which belongs to a pinned thread.
type call struct {
	*Service
	ctx      context.Context
	listener string
	identity *authz.Identity
	// freeSlot gives the request's slot to another, before a wait.
	freeSlot func()
	// These are set for a request that is served by waiting or direct.
	clientID, clientHost string
	firstError           errcode.Code // in the response
}

// answerFunc answers a decoded request. A nil answer says that the request is malformed.
type answerFunc[Request kmsg.Request] = func(*call, Request) kmsg.Response

// control makes an API's start function from one that answers a decoded request.
func control[Request kmsg.Request](answer answerFunc[Request]) func(*session, conn.Request) error {
	return func(s *session, request conn.Request) error { return startCall(s, request, false, answer) }
}

// waiting is control for a request that may wait for other requests, and so must hold nothing that
// they need. It works on a copy of its frame, and its context ends with its connection.
func waiting[Request kmsg.Request](answer answerFunc[Request]) func(*session, conn.Request) error {
	return func(s *session, request conn.Request) error { return startCall(s, request, true, answer) }
}

func startCall[Request kmsg.Request](s *session, received conn.Request, waits bool, answer answerFunc[Request]) error {
	weight, err := weigh(received, conn.MaxHeldRequestBytes)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(s.Tasks.Context())
	c := s.newCall(ctx)
	e, request := &conn.Exchange{Cancel: cancel}, received
	if waits {
		request = conn.Request{Header: received.Header, Body: bytes.Clone(received.Body)}
		c.noteClient(received)
		e.Hurry = cancel
	}

	var response []byte
	var failure error
	name := kmsg.NameForKey(request.Key)
	e.Respond = func() errcode.Code {
		request.Release()
		switch {
		case errors.Is(failure, context.Canceled):
			s.conn.Refuse(nil)
		case failure != nil:
			s.conn.Refuse(fmt.Errorf("%s v%d: %w", name, request.Version, failure))
		}
		s.conn.Socket.Write(response)
		return c.firstError
	}
	err = s.Tasks.Go(name, func(context.Context) {
		defer cancel()
		response, failure = serveCall(c, request, weight, waits, answer)
		s.handler.Post(e.Finish)
	})
	if err != nil {
		cancel()
		return err
	}
	if waits {
		received.Release()
	}
	s.conn.Begin(e, kmsg.Key(request.Key))
	s.conn.BlockBehind(e)
	e.Hold(weight)
	return nil
}

func (s *session) newCall(ctx context.Context) *call {
	return &call{Service: s.Service, ctx: ctx, listener: s.conn.Listener.Name, identity: s.conn.Access.Identity, freeSlot: func() {}}
}

func (c *call) noteClient(received conn.Request) {
	c.clientID, c.clientHost = string(received.ClientID), "/"+c.identity.Host.String()
}

// logBug is for a deferred function that has recovered from a panic.
func (c *call) logBug(cause any) {
	c.Logger.Error("a request met a bug", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
}

// weigh checks a request's size and counts, and returns about how many bytes of memory it will take.
func weigh(request conn.Request, maxBytes int) (int, error) {
	if len(request.Body) > maxBytes {
		return 0, fmt.Errorf("the request has %d bytes, and the limit for this API is %d", len(request.Body), maxBytes)
	}
	entries, err := wire.CountEntries(request.Header, request.Body)
	return 2*(len(request.Body)+len(request.ClientID)) + entries*bytesPerEntry, err
}

// serveCall runs on the request's goroutine, and returns the frame of its response.
func serveCall[Request kmsg.Request](c *call, raw conn.Request, weight int, waits bool, answer answerFunc[Request]) (_ []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			c.logBug(cause)
			err = errBug
		}
	}()
	c.freeSlot, err = c.slots.take(c.ctx, weight, waits)
	if err != nil {
		return nil, err
	}
	defer c.freeSlot()
	request, err := wire.Decode[Request](raw.Header, raw.Body)
	if err != nil {
		return nil, err
	}
	if waits {
		c.freeSlot()
	}
	response := answer(c, request)
	if response == nil {
		return nil, errors.New("a field has a value that does not exist")
	}
	c.firstError = wire.FirstError(response)
	return wire.Encode(raw.CorrelationID, response), nil
}

// describe returns an error as the code and the nullable message of a response.
func describe(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	return int16(errcode.Of(err)), new(err.Error())
}

// changeMetadata runs a change through the controller, and returns once this broker shows it.
func (c *call) changeMetadata(change func(context.Context)) {
	c.freeSlot()
	ctx, cancel := context.WithTimeout(c.ctx, controllerTimeout)
	defer cancel()
	change(ctx)
	c.Catalog.CatchUp()
}

// changeWithin is changeMetadata for a request with a timeout. Clients that do not set one send 0 or less.
func (c *call) changeWithin(timeoutMillis int32, change func(context.Context)) {
	c.changeMetadata(func(ctx context.Context) {
		if timeoutMillis > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Duration(timeoutMillis)*time.Millisecond)
			defer cancel()
		}
		change(ctx)
	})
}
