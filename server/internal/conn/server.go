package conn

import (
	"log/slog"

	"millrace/internal/auth/access"
	"millrace/internal/auth/quota"
	"millrace/internal/auth/sasl"
	"millrace/internal/config"
	"millrace/internal/sys/capacity"
	"millrace/internal/sys/lending"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
	"millrace/server/internal/placement"
	"millrace/server/internal/tasks"
)

// Options are what connections work with.
type Options struct {
	Settings   *config.Broker
	Shares     capacity.Shares
	Threads    int // how many pinned ones there are
	Catalog    *catalog.Catalog
	Authorizer *authz.Authorizer
	Tasks      *tasks.Group
	Logger     *slog.Logger
}

// Server is what the connections of all threads share. It is safe for concurrent use.
type Server struct {
	Options
	Listeners []*Listener // as Settings.Listeners
	admission *admission
	ledger    *quota.Ledger
	memory    *lending.Pool // see Thread.memory
	board     *placement.Board
	threads   []*Thread // by number. Of another's, a thread may use only the handler.
}

// Listener is the terms on which one port takes clients. It never changes.
type Listener struct {
	config.Listener
	link   access.Link
	logins *sasl.Server // nil without SASL
}

// NewServer returns a server without connections.
func NewServer(options Options) *Server {
	s := &Server{Options: options, admission: newAdmission(options.Settings, options.Shares), ledger: quota.NewLedger(options.Settings.QuotaWindow.Burst())}
	s.memory = lending.NewPool(options.Settings.MemoryBytes/requestMemoryShare, options.Threads)
	s.board, s.threads = placement.NewBoard(options.Threads), make([]*Thread, options.Threads)
	for _, settings := range s.Settings.Listeners {
		stored := func() sasl.Store { return s.Authorizer.StoredCredentials(s.Catalog.Current(), settings) }
		s.Listeners = append(s.Listeners, &Listener{Listener: settings, link: s.Authorizer.LinkOf(settings), logins: authz.SASLServer(settings.Logins, stored)})
	}
	return s
}

// Connections returns how many are open, by the name of their listener.
func (s *Server) Connections() map[string]int {
	counts := make(map[string]int)
	for _, l := range s.Listeners {
		counts[l.Name] = s.admission.count(l)
	}
	return counts
}
