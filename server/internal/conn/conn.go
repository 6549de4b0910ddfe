// Package conn is the life of a client's connection: its admission, its login, the order of its requests,
// the memory that they hold, and its pauses.
//
// It reads only the header of a request. What a request means is up to the connection's Session.
// A Conn and its exchanges belong to one pinned Thread at a time. Only Server and Listener are shared between threads.
package conn

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/kafka/errcode"
	"millrace/netpoll"
	"millrace/server/internal/authz"
	"millrace/server/internal/placement"
	"millrace/server/internal/wire"
)

// A connection takes no further Produce request while this many, or ones for this many partitions, are under way.
const (
	maxPipelined      = 64
	maxPipelinedParts = 10_000
)

// MaxHeldRequestBytes bounds a request that is kept outside the budget for frames. Only Produce and Fetch may be larger.
const MaxHeldRequestBytes = 4 << 20

const maxKeptPostponedBytes = 4 << 10

// Session serves the requests of one connection, on its thread.
type Session interface {
	// Supports reports whether a version of an API is served.
	Supports(wire.Header) bool
	// Start takes over a request that is supported, or is ApiVersions of any version. It calls Conn.Begin or
	// Conn.AnswerAtOnce. After an error the caller still owns the request, and closes the connection.
	Start(Request) error
	// Moved says that the connection now belongs to another thread, on which it is called. No request is in flight.
	Moved(*engine.Thread)
	// Closed is called once, at the connection's end. Requests may still be in flight.
	Closed()
}

// Request is a frame whose header has been read.
type Request struct {
	wire.Header
	ClientID []byte
	Body     []byte         // what follows the client id
	Frame    *netpoll.Frame // holds the two above; nil if they are in a copy that lasts until the response
}

// Release gives the request's frame back, after which ClientID and Body are invalid.
func (r Request) Release() {
	if r.Frame != nil {
		r.Frame.Release()
	}
}

// Exchange is a request between its start and its response. The session sets its functions.
type Exchange struct {
	// Respond writes the response, once the request is finished and all before it are answered.
	// It returns the first error in the response, and may reuse the exchange at once.
	Respond func() errcode.Code
	// Hurry, if set, makes the request stop waiting, as its connection is ending.
	// Cancel, if set, says that its response will never be read. Both may be called more than once,
	// and only while the connection is blocked behind the exchange.
	Hurry, Cancel func()

	conn      *Conn
	next      *Exchange
	key       kmsg.Key
	began     time.Duration
	finished  bool
	delayed   bool // its response waits for the end of the connection's pause
	yields    bool // see EndWaitAtNextRequest
	heldBytes int
	parts     int
}

// Conn keeps a client's requests in order.
//
// Produce requests overlap. Any other request waits for those before it, and holds up those after.
// Responses always leave in the order of the requests.
type Conn struct {
	Socket   *netpoll.Conn
	Listener *Listener
	Access   authz.Client

	thread   *Thread
	session  Session
	admitted bool        // false if it was one too many
	login    *login      // nil without SASL
	quota    *quotaState // nil until the cluster has a quota

	first, last   *Exchange // in flight, in the order of the requests
	inFlight      int
	partsInFlight int
	blocker       *Exchange // holds up the requests after it

	postponed      Request // waits for those in flight, if hasPostponed
	hasPostponed   bool
	postponeBuffer []byte

	trail       placement.Trail
	destination *Thread // nil unless it is about to move
	isLeaving   bool    // its socket has begun that move, so its thread must not take it into any list

	heldBytes int
	evicted   bool // it no longer counts toward the thread's memory
	congested bool // it is in the thread's list of those that wait for room in the rings
	ending    bool // it closes when all is answered
	paused    bool // its socket is not being read
}

// Frame starts a request. With InputEnded and Closed, it makes a Conn a netpoll.Session.
func (c *Conn) Frame(frame *netpoll.Frame) {
	switch {
	case c.ending:
		frame.Release()
	case c.login != nil && c.login.state == loginBare:
		c.bareMessage(frame)
	default:
		c.receive(frame)
	}
	c.thread.noteIfCongested(c)
	c.Regulate()
}

func (c *Conn) receive(frame *netpoll.Frame) {
	header, clientID, body, err := wire.ReadHeader(frame.Bytes())
	if err == nil {
		err = c.admit(header)
	}
	request := Request{Header: header, ClientID: clientID, Body: body, Frame: frame}
	switch {
	case err != nil:
		frame.Release()
		c.Refuse(err)
	case c.blocker != nil && c.blocker.yields:
		c.blocker.Hurry()
		c.postpone(request)
	case c.inFlight == 0 || kmsg.Key(header.Key) == kmsg.Produce:
		c.start(request)
	default:
		c.postpone(request)
	}
}

// admit returns why the connection may not make a request.
func (c *Conn) admit(header wire.Header) error {
	key, supported := kmsg.Key(header.Key), c.session.Supports(header)
	if !supported && key != kmsg.ApiVersions { // which tells a newer client what to ask instead
		return fmt.Errorf("version %d of API %d (%s) is not supported", header.Version, header.Key, key.Name())
	}
	if c.login != nil {
		return c.admitByLogin(key, supported)
	}
	return nil
}

func (c *Conn) start(request Request) {
	if err := c.session.Start(request); err != nil {
		request.Release()
		c.Refuse(fmt.Errorf("%s v%d: %w", kmsg.NameForKey(request.Key), request.Version, err))
	}
}

// postpone keeps a copy of a request that has to wait. Its frame would hold budget that the writes
// before it may need, since they wait for the fetches of followers.
func (c *Conn) postpone(request Request) {
	defer request.Release()
	if len(request.Body) > MaxHeldRequestBytes {
		c.Refuse(fmt.Errorf("a request behind a Produce has %d bytes, and the limit is %d", len(request.Body), MaxHeldRequestBytes))
		return
	}
	c.postponeBuffer = append(append(c.postponeBuffer[:0], request.ClientID...), request.Body...)
	idBytes := len(request.ClientID)
	c.postponed = Request{Header: request.Header, ClientID: c.postponeBuffer[:idBytes], Body: c.postponeBuffer[idBytes:]}
	c.hasPostponed = true
	c.hold(len(request.Body))
	if len(c.postponeBuffer) > maxKeptPostponedBytes {
		c.postponeBuffer = nil // not worth keeping for the next
	}
}

func (c *Conn) takePostponed() Request {
	request := c.postponed
	c.postponed, c.hasPostponed = Request{}, false
	c.release(len(request.Body))
	return request
}

// Begin gives a request its place in the order of responses.
func (c *Conn) Begin(e *Exchange, key kmsg.Key) {
	e.conn, e.next, e.finished, e.yields = c, nil, false, false
	e.key, e.began = key, c.thread.pinned.TurnBegan()
	e.heldBytes, e.parts = 0, 0
	if c.first == nil {
		c.first = e
	} else {
		c.last.next = e
	}
	c.last = e
	c.inFlight++
}

// CountParts says how many partitions a Produce request has, as those in flight are bounded too.
func (e *Exchange) CountParts(parts int) {
	e.parts += parts
	e.conn.partsInFlight += parts
}

// BlockBehind holds up the connection's later requests until the exchange is finished, or until Unblock.
// Outside Session.Start, either takes effect at the next Regulate.
func (c *Conn) BlockBehind(e *Exchange) { c.blocker = e }

// EndWaitAtNextRequest is for an exchange that the connection is blocked behind. It is hurried if another request comes.
func (e *Exchange) EndWaitAtNextRequest() { e.yields = true }

// Unblock undoes BlockBehind.
func (c *Conn) Unblock() { c.blocker = nil }

// Finish marks a request as done, and sends the responses whose turn has come.
func (e *Exchange) Finish() {
	c := e.conn
	e.finished = true
	if c.blocker == e {
		c.blocker = nil
	}
	c.answer()
}

func (c *Conn) answer() {
	for c.first != nil && c.first.finished && !c.first.delayed {
		e := c.first
		c.first = e.next
		c.inFlight--
		c.partsInFlight -= e.parts
		c.release(e.heldBytes)
		key, began := e.key, e.began
		e.conn, e.next = nil, nil // an idle exchange must not keep either alive
		firstError := e.Respond()
		c.thread.Counters.CountAnswer(key, began, firstError)
	}
	if c.hasPostponed && c.inFlight == 0 {
		c.start(c.takePostponed())
	}
	c.Regulate()
}

// AnswerAtOnce responds to a request that needs no exchange. No other may be in flight.
func (c *Conn) AnswerAtOnce(request Request, response kmsg.Response) {
	c.Socket.Write(wire.Encode(request.CorrelationID, response))
	c.thread.Counters.CountAnswer(kmsg.Key(request.Key), c.thread.pinned.TurnBegan(), wire.FirstError(response))
}

// Regulate lets frames flow exactly when the next one could be taken.
func (c *Conn) Regulate() {
	if c.ending {
		c.windDown()
	}
	if c.destination != nil {
		c.moveWhenQuiet()
	}
	blocked := c.blocker != nil && !c.blocker.yields || c.hasPostponed
	pipelineFull := c.inFlight >= maxPipelined || c.partsInFlight >= maxPipelinedParts
	pause := blocked || pipelineFull || c.congested || c.isOverQuota() || c.ending || c.drainsForMove()
	switch {
	case pause && !c.paused:
		c.Socket.Pause()
	case !pause && c.paused:
		c.Socket.Resume()
	}
	c.paused = pause
}

// windDown ends the waits of a connection that is ending, and closes it once all is answered.
func (c *Conn) windDown() {
	if c.blocker != nil && c.blocker.Hurry != nil {
		c.blocker.Hurry()
	}
	if c.isOverQuota() {
		c.cutPauseShort()
	}
	if c.inFlight == 0 && !c.hasPostponed {
		c.Socket.Shutdown()
	}
}

// IsEnding reports whether the connection closes once its requests are answered.
func (c *Conn) IsEnding() bool { return c.ending }

// InputEnded answers what has been asked, without further waiting, and then closes the connection.
func (c *Conn) InputEnded(reason error) {
	if reason != nil {
		c.complain(reason)
	}
	c.ending = true
	c.Regulate()
}

// Refuse closes the connection once the earlier requests are answered, as Kafka does. A reason is logged.
func (c *Conn) Refuse(reason error) {
	c.takePostponed()
	c.InputEnded(reason)
}

// Abort closes the connection at once, and logs why.
func (c *Conn) Abort(reason error) {
	c.complain(reason)
	c.Socket.Abort()
}

// Closed lets the requests in flight run out; the socket ignores their responses.
func (c *Conn) Closed(reason error) {
	c.Refuse(reason)
	if c.admitted {
		c.session.Closed()
		c.thread.remove(c)
	}
}
