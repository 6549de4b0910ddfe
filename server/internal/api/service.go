// Package api answers Kafka's requests. Each API has a file here, which declares its versions and the rights that it needs.
//
// Produce and Fetch run on the pinned thread of their connection, and do not allocate. Every other request
// is a call, which is decoded and answered on a goroutine of its own unless its API is served by direct.
package api

import (
	"log/slog"
	"sync/atomic"
	"weak"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/config"
	"millrace/internal/controller"
	"millrace/internal/kafka/batch"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
	"millrace/server/internal/conn"
	"millrace/server/internal/coordinators"
	"millrace/server/internal/fetchsession"
	"millrace/server/internal/scrub"
	"millrace/server/internal/tasks"
	"millrace/server/internal/wire"
)

// Options are the parts of a broker that requests work with.
type Options struct {
	Settings     *config.Broker
	ClusterID    string
	Metadata     *controller.MetadataCache
	Quorum       *controller.QuorumClient
	Admin        *controller.Admin
	ProducerIDs  *controller.ProducerIDs
	Engine       *engine.Engine
	Catalog      *catalog.Catalog
	Authorizer   *authz.Authorizer
	Coordinators *coordinators.Coordinators
	Scrubber     *scrub.Scrubber
	Tasks        *tasks.Group
	Logger       *slog.Logger
}

// Service is what the requests of all threads share. It is safe for concurrent use.
type Service struct {
	Options
	fetchSessions      fetchSessionCaches
	codecs             *codecPool
	slots              callSlots
	threads            []*thread   // by number; each is for its own thread alone
	warnedOfFewBrokers atomic.Bool // so that not every retry of every client is logged
}

// NewService returns the APIs of a broker.
func NewService(options Options) *Service {
	settings, threads := options.Settings, options.Engine.HandlerCount()
	return &Service{
		Options:       options,
		fetchSessions: newFetchSessionCaches(settings),
		codecs:        newCodecPool(threads, settings.SocketRequestMaxBytes),
		slots:         newCallSlots(threads),
		threads:       make([]*thread, threads),
	}
}

// thread is what the requests of one pinned thread share. It belongs to that thread.
type thread struct {
	*Service
	pinned       *engine.Thread
	handler      *engine.Handler // the way back to this thread from another goroutine
	validator    batch.Validator
	scratch      []byte // a response, between its encoding and its connection's queue
	idleProduces idleList[produceExchange]
	idleFetches  idleList[fetchExchange]
}

// SessionsOn returns the function that makes the sessions of one pinned thread's connections.
func (s *Service) SessionsOn(pinned *engine.Thread) func(*conn.Conn) conn.Session {
	t := &thread{Service: s, pinned: pinned, handler: pinned.Handler()}
	s.threads[t.handler.Number()] = t
	return func(c *conn.Conn) conn.Session { return &session{thread: t, conn: c} }
}

// session is what the requests of one connection share. It belongs to the connection's thread.
type session struct {
	*thread
	conn *conn.Conn

	refusalMattersUntilMs int64                              // to the order of idempotent batches
	fetchSession          weak.Pointer[fetchsession.Session] // the last one used; the cache decides how long it lives
}

func (s *session) Closed() { s.leaveFetchSession() }

func (s *session) Supports(header wire.Header) bool { return findAPI(header) != nil }

func (s *session) Moved(to *engine.Thread) { s.thread = s.threads[to.Handler().Number()] }

func (s *session) Start(request conn.Request) error {
	a := findAPI(request.Header)
	if a == nil && kmsg.Key(request.Key) == kmsg.ApiVersions {
		refuseAPIVersions(s, request)
		return nil
	}
	return a.start(s, request)
}
