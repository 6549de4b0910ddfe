package peer

import (
	"cmp"
	"container/list"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"millrace/internal/kafka/errcode"
	"millrace/internal/sys/quiet"
	"millrace/internal/transport"
)

const (
	greetingTimeout = 5 * time.Second
	idleTimeout     = 2 * time.Minute
	callTimeout     = 30 * time.Second
	acceptBackoff   = 50 * time.Millisecond

	defaultMaxStrangers = 128
	maxConnections      = 4096
)

type handler func(ctx context.Context, from Identity, body []byte) (any, error)

// Server answers calls on the controller port.
type Server struct {
	// Met is told of each caller's greeting, unless it is nil. It must be set before Serve.
	Met func(Identity)

	self     func() Identity
	gate     transport.Gate
	logger   *slog.Logger
	handlers [methodCount]atomic.Pointer[handler]

	mu          sync.Mutex
	strangers   list.List // of net.Conn, oldest first
	connections atomic.Int32
}

// NewServer returns a server that greets with what self returns at the time.
func NewServer(self func() Identity, gate transport.Gate, logger *slog.Logger) *Server {
	return &Server{self: self, gate: gate, logger: quiet.New(logger)}
}

// Handle starts to serve a method. Until then its callers are told that this is not the controller.
func Handle[Request, Result any](s *Server, method Method, answer func(context.Context, Identity, Request) (Result, error)) {
	h := handler(func(ctx context.Context, from Identity, body []byte) (any, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, errcode.Errorf(errcode.InvalidRequest, "the request is malformed")
		}
		return answer(ctx, from, request)
	})
	s.handlers[method].Store(&h)
}

// Serve answers calls until ctx ends. It then closes the listener, and returns after the last handler.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		<-ctx.Done()
		_ = listener.Close() // Accept reports it.
	})
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			if ctx.Err() == nil {
				s.logger.Warn("cannot accept on the controller listener", "error", err.Error())
				time.Sleep(acceptBackoff)
			}
			continue
		}
		stranger := s.addStranger(conn)
		running.Go(func() {
			hangUp := func() { _ = conn.Close() }
			defer hangUp()
			defer context.AfterFunc(ctx, hangUp)()
			defer s.removeStranger(stranger)
			admitted, err := s.gate.Admit(ctx, conn)
			if err == nil {
				s.report(conn, s.converse(ctx, admitted, stranger))
			} else if ctx.Err() == nil && !errors.Is(err, io.EOF) {
				s.logger.Warn("refused a connection to the controller listener", "from", conn.RemoteAddr().String(), "error", err.Error())
			}
		})
	}
}

// addStranger has the oldest make room.
func (s *Server) addStranger(conn net.Conn) *list.Element {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.strangers.Len() == cmp.Or(s.gate.MaxStrangers, defaultMaxStrangers) {
		_ = s.strangers.Remove(s.strangers.Front()).(net.Conn).Close() // Its goroutine sees that.
	}
	return s.strangers.PushBack(conn)
}

func (s *Server) removeStranger(stranger *list.Element) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.strangers.Remove(stranger)
}

func (s *Server) report(conn net.Conn, err error) {
	if _, foreign := errors.AsType[*ForeignError](err); foreign {
		s.logger.Warn("refused a peer from another cluster; check its controller.quorum settings and its data folder",
			"from", conn.RemoteAddr().String(), "error", err.Error())
	} else if errors.Is(err, errProtocol) {
		s.logger.Warn("closed a connection to the controller listener that is not from a millrace node; Kafka clients use a broker's listener",
			"from", conn.RemoteAddr().String())
	}
}

func (s *Server) converse(ctx context.Context, conn *transport.Admitted, stranger *list.Element) error {
	if err := conn.SetDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return err
	}
	from, err := readGreeting(conn)
	if err != nil {
		return err
	}
	if s.Met != nil {
		s.Met(from)
	}
	self := s.self()
	if err := errors.Join(writeFrame(conn.Conn, kindGreeting, self), self.check(from)); err != nil {
		return err
	}
	if !self.sharesCluster(from) {
		return s.answer(ctx, conn, from, false)
	}
	s.removeStranger(stranger)
	defer s.connections.Add(-1)
	if s.connections.Add(1) > maxConnections {
		return nil
	}
	for {
		if err := conn.SetDeadline(time.Now().Add(idleTimeout)); err != nil {
			return err
		}
		if err := s.answer(ctx, conn, from, true); err != nil {
			return err
		}
	}
}

func (s *Server) answer(ctx context.Context, conn *transport.Admitted, from Identity, member bool) error {
	limit := uint32(smallFrameBytes)
	if member {
		limit = maxFrameBytes
	}
	kind, body, err := readFrame(conn, limit)
	if err != nil {
		return err
	}
	if Method(kind) >= methodCount {
		return errProtocol
	}
	if err := conn.Check(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var result any
	h := s.handlers[kind].Load()
	mayCall := member || Method(kind) == Status
	if h != nil && mayCall {
		result, err = (*h)(ctx, from, body)
	} else {
		err = errcode.Errorf(errcode.NotController, "node %d has not joined the quorum yet", s.self().Node)
	}
	if err := conn.Check(); err != nil { // the handler may have waited
		return err
	}
	if err := conn.SetDeadline(time.Now().Add(callTimeout)); err != nil {
		return err
	}
	if err != nil {
		return writeFrame(conn.Conn, kindRefusal, errcode.Error{Code: errcode.Of(err), Message: err.Error()})
	}
	return writeFrame(conn.Conn, kindResult, result)
}
