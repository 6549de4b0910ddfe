// Package mockbroker is an in-memory broker for testing the generator. It decodes with kmsg, so it shares no
// mistakes with the generator's own codecs, and it can be made to answer wrongly.
package mockbroker

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Reply is about to be sent. A Tamper function may change it.
type Reply struct {
	CorrelationID int32
	Request       kmsg.Request
	Body          kmsg.Response
	Number        int  // among the replies to this API, from 1
	Hang          bool // send nothing
	Close         bool // close the connection instead
	Dribble       bool // send a few bytes at a time
}

// Tamper sees every reply, on the goroutine of its connection.
type Tamper func(*Reply)

// Broker is a running mock. Its nodes, with ids from 1, share one store.
type Broker struct {
	listeners []net.Listener
	tamper    Tamper

	mu       sync.Mutex
	topics   map[string][]log
	replies  map[int16]int
	appended chan struct{} // closed and replaced at each append

	down                      map[int32]bool
	quorumLeader, quorumEpoch int32
}

// Listen serves each address as a node until Close. tamper may be nil.
func Listen(tamper Tamper, addrs ...string) (*Broker, error) {
	b := &Broker{
		tamper:       tamper,
		topics:       map[string][]log{},
		replies:      map[int16]int{},
		appended:     make(chan struct{}),
		down:         map[int32]bool{},
		quorumLeader: 1,
	}
	for _, addr := range addrs {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			b.Close()
			return nil, err
		}
		b.listeners = append(b.listeners, listener)
	}
	for i, listener := range b.listeners {
		go b.accept(listener, int32(i+1))
	}
	return b, nil
}

// Start runs a mock of some nodes on free loopback ports until the test ends.
func Start(t *testing.T, nodes int, tamper Tamper) *Broker {
	t.Helper()
	b, err := Listen(tamper, slices.Repeat([]string{"127.0.0.1:0"}, nodes)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b
}

// Addr returns the address of the first node.
func (b *Broker) Addr() string { return b.listeners[0].Addr().String() }

// Close stops accepting. Connections end when their clients close them.
func (b *Broker) Close() {
	for _, listener := range b.listeners {
		_ = listener.Close()
	}
}

// Topics returns how many exist.
func (b *Broker) Topics() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.topics)
}

// Replies returns how many requests of an API it has handled.
func (b *Broker) Replies(key kmsg.Key) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.replies[key.Int16()]
}

func (b *Broker) accept(listener net.Listener, node int32) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go b.serve(conn, node)
	}
}

func (b *Broker) serve(conn net.Conn, node int32) {
	defer conn.Close() //nolint:errcheck // the client sees any failure
	for {
		request, correlationID, err := readRequest(conn)
		if err != nil {
			return
		}
		reply := b.handle(request, node)
		reply.CorrelationID = correlationID
		if b.tamper != nil {
			b.tamper(&reply)
		}
		if reply.Close {
			return
		}
		if reply.Hang {
			continue
		}
		if err := reply.write(conn); err != nil {
			return
		}
	}
}

func readRequest(conn net.Conn) (kmsg.Request, int32, error) {
	var header struct {
		Length        int32
		Key, Version  int16
		CorrelationID int32
		ClientIDSize  int16
	}
	if err := binary.Read(conn, binary.BigEndian, &header); err != nil {
		return nil, 0, err
	}
	rest := make([]byte, int(header.Length)+4-binary.Size(header))
	if _, err := io.ReadFull(conn, rest); err != nil {
		return nil, 0, err
	}
	request := kmsg.RequestForKey(header.Key)
	request.SetVersion(header.Version)
	body := rest[max(0, header.ClientIDSize):]
	if request.IsFlexible() {
		body = body[1:] // no tagged fields
	}
	return request, header.CorrelationID, request.ReadFrom(body)
}

func (r Reply) write(conn net.Conn) error {
	header := make([]byte, 8)
	if r.Body.IsFlexible() && r.Body.Key() != kmsg.ApiVersions.Int16() {
		header = append(header, 0) // no tagged fields
	}
	frame := r.Body.AppendTo(header)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	binary.BigEndian.PutUint32(frame[4:], uint32(r.CorrelationID))
	for r.Dribble && len(frame) > 3 {
		if _, err := conn.Write(frame[:3]); err != nil {
			return err
		}
		frame = frame[3:]
	}
	_, err := conn.Write(frame)
	return err
}
