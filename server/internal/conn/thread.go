package conn

import (
	"cmp"
	"time"

	"millrace/engine"
	"millrace/internal/admin"
	"millrace/internal/auth/acl"
	"millrace/internal/sys/invariants"
	"millrace/internal/sys/lending"
	"millrace/internal/sys/quiet"
	"millrace/internal/transport/certs"
	"millrace/netpoll"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
	"millrace/server/internal/monitor"
	"millrace/server/internal/placement"
)

// maxCheckedConns keeps the invariants from slowing the tests that have thousands of connections.
const maxCheckedConns = 100

// Thread is the connections of one pinned thread. Its methods and fields are for that thread alone.
type Thread struct {
	Counters monitor.Counters

	server     *Server
	pinned     *engine.Thread
	newSession func(*Conn) Session

	conns     map[*Conn]struct{} // those that were admitted
	placement placement.Thread
	memory    *lending.Share // for its requests that have left their frames behind
	congested []*Conn        // paused until the rings have room
	overQuota pausedConns

	closeWarnings quiet.Limiter
}

// NewThread returns the connections of a handler's thread. Each gets a session from newSession.
// It must be called for all threads before any runs.
func (s *Server) NewThread(pinned *engine.Thread, newSession func(*Conn) Session) *Thread {
	handler := pinned.Handler()
	t := &Thread{
		server: s, pinned: pinned, newSession: newSession, conns: make(map[*Conn]struct{}),
		placement: s.board.Thread(handler.Number()), memory: s.memory.NewShare(handler.Wake),
	}
	s.threads[handler.Number()] = t
	return t
}

// Accept begins a connection, or closes it if it is one too many.
func (t *Thread) Accept(l *Listener, socket *netpoll.Conn) *Conn {
	who := &authz.Identity{
		Client: acl.Client{Principal: cmp.Or(socket.PeerName(), certs.Anonymous), Host: socket.RemoteAddr().Addr().Unmap()},
		Link:   l.link,
	}
	c := &Conn{Socket: socket, Listener: l, Access: t.server.Authorizer.NewClient(who), thread: t}
	c.session = t.newSession(c)
	if err := t.server.admission.enter(l, who.Host); err != nil {
		c.Abort(err)
		return c
	}
	c.admitted = true
	t.conns[c] = struct{}{}
	t.placement.Open(&c.trail)
	if l.logins != nil {
		c.demandLogin()
	}
	return c
}

func (t *Thread) remove(c *Conn) {
	t.server.admission.leave(c.Listener, c.Access.Identity.Host)
	delete(t.conns, c)
	t.placement.Close(&c.trail)
	c.releaseAll()
}

// BeginTurn lets those connections go on that no longer have to pause.
func (t *Thread) BeginTurn() {
	if len(t.congested) > 0 && !t.pinned.Congested() {
		for _, c := range t.congested {
			c.congested = false
			c.Regulate()
		}
		clear(t.congested)
		t.congested = t.congested[:0]
	}
	t.endQuotaPauses()
	if t.placement.HasPeers() {
		t.measureLoad()
	}
}

// EndTurn returns how long the thread may sleep, up to a limit.
func (t *Thread) EndTurn(limit time.Duration) time.Duration {
	t.Counters.EndTurn(t.pinned.Handler())
	t.keepWithinMemory(nil) // Another thread may need what this one has borrowed.
	if invariants.Enabled && len(t.conns) <= maxCheckedConns {
		t.checkMemory()
	}
	return t.overQuota.timeLeft(limit, t.pinned.SteadyMs())
}

// noteIfCongested has a connection pause if its request has found a ring full.
func (t *Thread) noteIfCongested(c *Conn) {
	if t.pinned.Congested() && !c.congested && !c.isLeaving {
		c.congested = true
		t.congested = append(t.congested, c)
	}
}

// complain logs why a connection is closed, at a rate that no client can raise.
func (c *Conn) complain(reason error) {
	t := c.thread
	t.Counters.CountFault()
	allowed, leftOut := t.closeWarnings.Allow(quiet.OnceASecond, t.pinned.NowMs())
	if allowed {
		t.server.Logger.Warn("closing a connection", "peer", c.Socket.RemoteAddr().String(), "reason", reason.Error(), "others_not_logged", leftOut)
	}
}

// Traffic returns what the connection's thread has counted for a topic.
func (c *Conn) Traffic(t *catalog.Topic) *admin.Traffic { return c.thread.Counters.TrafficOf(t) }
