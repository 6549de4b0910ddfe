// Package kafkatest speaks the Kafka protocol for tests: a raw connection that sends exactly what it is
// given, and record batches, both good and deliberately bad. It shares no code with the broker, so a
// misreading of the protocol on one side shows up as a disagreement with the other.
package kafkatest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Patience bounds every wait on a broker. It is long because only a failing test runs into it.
const Patience = 30 * time.Second

// ErrClosed reports that the broker closed the connection where a reply could have begun.
var ErrClosed = errors.New("the broker closed the connection")

// Conn is one connection to a broker. It negotiates nothing and retries nothing: a request goes out at
// the version set on it. Any number of requests may be sent before their replies are read. Its methods
// belong to the test's goroutine, and fail the test on any error that they do not return.
type Conn struct {
	t                 testing.TB
	socket            net.Conn
	nextCorrelationID int32
	awaited           []awaitedReply
}

type awaitedReply struct {
	correlationID int32
	response      kmsg.Response
}

// Dial connects to addr. The connection closes with the test.
func Dial(t testing.TB, addr string) *Conn {
	t.Helper()
	socket, err := net.DialTimeout("tcp", addr, Patience)
	if err != nil {
		t.Fatalf("connect to the broker: %v", err)
	}
	c := &Conn{t: t, socket: socket}
	t.Cleanup(c.Close)
	return c
}

// Close closes the connection. It may be called more than once.
func (c *Conn) Close() { _ = c.socket.Close() }

// Frame encodes a request with its length and header, and expects its reply next in line. The caller
// sends the bytes with SendRaw: in pieces, joined to other frames, or altered.
func (c *Conn) Frame(req kmsg.Request) []byte {
	c.nextCorrelationID++
	if produce, ok := req.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
		response := req.ResponseKind()
		response.SetVersion(req.GetVersion())
		c.awaited = append(c.awaited, awaitedReply{c.nextCorrelationID, response})
	}
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("kafkatest")).AppendRequest(nil, req, c.nextCorrelationID)
}

// Send writes the requests in one piece and does not wait for replies.
func (c *Conn) Send(reqs ...kmsg.Request) {
	c.t.Helper()
	var frames []byte
	for _, req := range reqs {
		frames = append(frames, c.Frame(req)...)
	}
	c.SendRaw(frames)
}

// SendRaw writes bytes as they are. A broker may hang up in the middle of bad input; the next read
// reports that.
func (c *Conn) SendRaw(raw []byte) {
	c.t.Helper()
	_ = c.socket.SetWriteDeadline(time.Now().Add(Patience))
	if _, err := c.socket.Write(raw); err != nil && !isHangUp(err) {
		c.t.Fatalf("send %d bytes: %v", len(raw), err)
	}
}

// Do sends a request and returns its reply.
func (c *Conn) Do(req kmsg.Request) kmsg.Response {
	c.t.Helper()
	c.Send(req)
	return c.Receive()
}

// Receive returns the reply to the oldest unanswered request.
func (c *Conn) Receive() kmsg.Response {
	c.t.Helper()
	response, err := c.TryReceive()
	if err != nil {
		c.t.Fatalf("receive a reply: %v", err)
	}
	return response
}

// TryReceive is Receive for tests in which a failure is an outcome. A closed connection gives ErrClosed.
func (c *Conn) TryReceive() (kmsg.Response, error) {
	frame, err := c.ReadFrame()
	if err != nil {
		return nil, err
	}
	if len(c.awaited) == 0 {
		return nil, fmt.Errorf("a reply of %d bytes that no request asked for", len(frame))
	}
	next := c.awaited[0]
	c.awaited = c.awaited[1:]
	return next.response, next.decode(frame)
}

// ReadFrame returns the next frame undecoded, without its length. A closed connection gives ErrClosed.
func (c *Conn) ReadFrame() ([]byte, error) {
	_ = c.socket.SetReadDeadline(time.Now().Add(Patience))
	var length [4]byte
	if n, err := io.ReadFull(c.socket, length[:]); n == 0 && isHangUp(err) {
		return nil, ErrClosed
	} else if err != nil {
		return nil, fmt.Errorf("read a reply's length: %w", err)
	}
	frame := make([]byte, binary.BigEndian.Uint32(length[:]))
	if _, err := io.ReadFull(c.socket, frame); err != nil {
		return nil, fmt.Errorf("read a reply of %d bytes: %w", len(frame), err)
	}
	return frame, nil
}

// RequireClosed fails the test unless the broker closes the connection without sending anything more.
func (c *Conn) RequireClosed() {
	c.t.Helper()
	switch frame, err := c.ReadFrame(); {
	case err == nil:
		c.t.Fatalf("got a reply of %d bytes, want the connection closed", len(frame))
	case !errors.Is(err, ErrClosed):
		c.t.Fatalf("want the connection closed: %v", err)
	}
}

func (a awaitedReply) decode(frame []byte) error {
	name := kmsg.NameForKey(a.response.Key())
	reader := kbin.Reader{Src: frame}
	if got := reader.Int32(); got != a.correlationID {
		return fmt.Errorf("%s reply has correlation id %d, want %d", name, got, a.correlationID)
	}
	if a.response.Key() == kmsg.ApiVersions.Int16() {
		// The header of this reply never has tags, and a refused version is answered in the layout of v0.
		const unsupportedVersion = 35
		if peek := reader; peek.Int16() == unsupportedVersion {
			a.response.SetVersion(0)
		}
	} else if a.response.IsFlexible() {
		kmsg.SkipTags(&reader)
	}
	if err := a.response.ReadFrom(reader.Src); err != nil {
		return fmt.Errorf("decode %s v%d reply: %w", name, a.response.GetVersion(), err)
	}
	// The decoder overlooks bytes after the last field, which stricter clients refuse.
	if surplus := len(reader.Src) - len(a.response.AppendTo(nil)); surplus > 0 {
		return fmt.Errorf("%s v%d reply has %d bytes more than its fields need", name, a.response.GetVersion(), surplus)
	}
	return nil
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
