// Package admin is the broker's HTTP listener for operators: metrics, probes, profiles and a status page.
package admin

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"millrace/internal/config"
)

const (
	defaultMaxConnections = 256
	maxHeaderBytes        = 32 << 10
	readTimeout           = 10 * time.Second
	writeTimeout          = 30 * time.Second // a profile adds its own duration
	idleTimeout           = 2 * time.Minute
)

// Node is what the listener reports on. Its methods are safe for concurrent use, and return within seconds.
type Node interface {
	Report() *Report
	// Health and Readiness return the reason against, or nil.
	Health() error
	Readiness() error
}

// Options configure a Server.
type Options struct {
	Address string // host:port
	// Token may be empty only if the address is a loopback one.
	Token config.Secret
	// MaxConnections may be open, and others wait. Zero means 256.
	MaxConnections int
	Node           Node
	// KeepsSecrets reports whether the node hides the names of topics and groups from strangers on its other listeners.
	KeepsSecrets func() bool
	Logger       *slog.Logger
}

// Server is a running listener.
type Server struct {
	http     *http.Server
	listener net.Listener
	done     chan struct{}
}

// Start listens and serves.
func Start(options Options) (*Server, error) {
	listener, err := net.Listen("tcp", options.Address)
	if err != nil {
		return nil, err
	}
	s := &Server{listener: listener, done: make(chan struct{}), http: &http.Server{
		Handler: routes(options), MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(options.Logger.Handler(), slog.LevelWarn),
	}}
	go func() {
		defer close(s.done)
		if err := s.http.Serve(netutil.LimitListener(listener, cmp.Or(options.MaxConnections, defaultMaxConnections))); !errors.Is(err, http.ErrServerClosed) {
			options.Logger.Error("the admin listener has stopped", "error", err.Error())
		}
	}()
	return s, nil
}

func routes(options Options) http.Handler {
	withheld := func() bool { return options.Token.Reveal() == "" && options.KeepsSecrets() }
	node := namelessNode{options.Node, withheld}
	guarded := http.NewServeMux()
	routePage(guarded, node)
	guarded.Handle("GET /metrics", metricsHandler(node))
	routeProfiles(guarded)

	all := http.NewServeMux()
	all.Handle("GET /healthz", probe(options.Node.Health))
	all.Handle("GET /readyz", probe(options.Node.Readiness))
	all.Handle("/", guard(options.Token, withholdProfiles(withheld, guarded)))
	return all
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}

// Addr returns the bound address.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Close frees the port and drops the requests under way.
func (s *Server) Close() error {
	err := s.http.Close()
	<-s.done
	return err
}
