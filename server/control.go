package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/errcode"
	"millrace/server/internal/wire"
)

const (
	// Decoded, a request can take a hundred times its size. Only Produce and Fetch may be larger.
	maxControlBytes   = 4 << 20
	largeControlBytes = 64 << 10
	maxLargeControls  = 4
)

var errStopping = errors.New("the broker is stopping")

// call is the setting of a request that runs on a goroutine of its own, and so may wait.
type call struct {
	ctx      context.Context
	broker   *Broker
	listener string
	identity *identity
	// These are set for a request that waits.
	clientID, clientHost string
}

// control makes an API's start function from one that answers a decoded request.
// A nil answer says that the request is malformed.
func control[Request kmsg.Request](answer func(*call, Request) kmsg.Response) func(*connection, rawRequest) error {
	return func(c *connection, raw rawRequest) error { return startControl(c, raw, false, answer) }
}

// waiting is control for a request that may wait for other requests, and so must hold nothing that
// they need. It works on a copy of its frame, and its context ends with its connection.
func waiting[Request kmsg.Request](answer func(*call, Request) kmsg.Response) func(*connection, rawRequest) error {
	return func(c *connection, raw rawRequest) error { return startControl(c, raw, true, answer) }
}

func startControl[Request kmsg.Request](c *connection, raw rawRequest, waits bool, answer func(*call, Request) kmsg.Response) error {
	if len(raw.rest) > maxControlBytes {
		return fmt.Errorf("the request has %d bytes, and the limit for this API is %d", len(raw.rest), maxControlBytes)
	}
	b, handler, received := c.processor.broker, c.processor.handler, raw
	setting, cancel := &call{ctx: b.tasks.ctx, broker: b, listener: c.listener, identity: c.identity}, context.CancelFunc(func() {})
	if waits {
		raw.frame, raw.rest = nil, bytes.Clone(raw.rest)
		setting.clientID, setting.clientHost = string(raw.clientID), "/"+c.identity.host.String()
		setting.ctx, cancel = context.WithCancel(setting.ctx)
	}
	var response []byte
	var err error
	e := &exchange{respond: func() {
		raw.release()
		if c.stopWaiting = nil; err != nil {
			c.refuse(fmt.Errorf("%s v%d: %w", kmsg.NameForKey(raw.Key), raw.Version, err))
		}
		c.socket.Write(response)
	}}
	if !b.tasks.start(kmsg.NameForKey(raw.Key), func(context.Context) {
		defer cancel()
		response, err = serveControl(setting, raw, waits, answer)
		handler.Post(e.finish)
	}) {
		cancel()
		return errStopping
	}
	if waits {
		received.release()
		c.stopWaiting = cancel
	}
	c.begin(e)
	c.exclusive = e
	return nil
}

func serveControl[Request kmsg.Request](c *call, raw rawRequest, waits bool, answer func(*call, Request) kmsg.Response) (_ []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			c.broker.logger.Error("a request met a bug", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
			err = errors.New("the request met a bug")
		}
	}()
	leave := func() {}
	if len(raw.rest) > largeControlBytes {
		c.broker.largeRequests <- struct{}{}
		leave = sync.OnceFunc(func() { <-c.broker.largeRequests })
		defer leave()
	}
	request, body := kmsg.RequestForKey(raw.Key), raw.rest
	request.SetVersion(raw.Version)
	if request.IsFlexible() {
		if body, err = wire.SkipTags(body); err != nil {
			return nil, err
		}
	}
	if err := request.ReadFrom(body); err != nil {
		return nil, err
	}
	if waits {
		leave()
	}
	response := answer(c, request.(Request))
	if response == nil {
		return nil, errors.New("a field has a value that does not exist")
	}
	return encodeResponse(raw.CorrelationID, response), nil
}

func encodeResponse(correlationID int32, response kmsg.Response) []byte {
	// A client reads ApiVersions before it knows which headers we speak.
	flexibleHeader := response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16()
	return wire.EncodeResponse(correlationID, flexibleHeader, response.AppendTo)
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
	ctx, cancel := context.WithTimeout(c.ctx, controllerTimeout)
	defer cancel()
	change(ctx)
	if err := c.broker.refreshCatalog(); err != nil {
		c.broker.logger.Error("cannot apply a change of metadata", "error", err.Error())
	}
}

// tasks are the goroutines that work for connections. They must end before the handlers do.
type tasks struct {
	mu      sync.Mutex
	ctx     context.Context // ends at close, so that none waits on for a quorum that is down
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (t *tasks) open() { t.ctx, t.cancel = context.WithCancel(context.Background()) }

// start runs work under a profile label, or reports false if the broker is stopping.
func (t *tasks) start(apiName string, work func(context.Context)) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Go(func() { pprof.Do(t.ctx, pprof.Labels("api", apiName), work) })
	return true
}

func (t *tasks) close() error {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
	return nil
}
