package server

import (
	"time"

	"millrace/engine"
	"millrace/netpoll"
	"millrace/server/internal/conn"
	"millrace/server/internal/follower"
)

// processor is the network side of one pinned thread: its sockets, its clients' connections and its fetchers.
// The thread's handler calls it in each turn. Other threads reach it only through handler.Post.
type processor struct {
	*netpoll.Loop
	handler     *engine.Handler
	pinned      *engine.Thread
	connections *conn.Thread
	fetchers    *follower.Set
}

// startThreads gives each of the engine's handlers a processor, and sets them running.
func (r *brokerRole) startThreads() {
	r.engine.Start(func(number int, pinned *engine.Thread) engine.Processor {
		loop := r.network.Loop(number)
		p := &processor{
			Loop: loop, handler: pinned.Handler(), pinned: pinned,
			connections: r.connections.NewThread(pinned, r.apis.SessionsOn(pinned)),
			fetchers:    follower.NewSet(loop, r.node.security.toBrokers, pinned, r.node.settings, &r.followerRate, r.node.logger),
		}
		r.processors = append(r.processors, p)
		return p
	})
}

// Wait sleeps no longer than the fetchers and the paused connections allow.
func (p *processor) Wait(timeout time.Duration) {
	p.Loop.Wait(p.connections.EndTurn(min(timeout, p.fetchers.Patience())))
}

// Dispatch serves the sockets.
func (p *processor) Dispatch() {
	p.connections.BeginTurn()
	p.Loop.Dispatch()
	p.fetchers.Tick()
}
