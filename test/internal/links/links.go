// Package links puts TCP proxies between the processes of a test, so that it can cut and heal single links
// without root. All processes use the same address for a peer; the kernel's socket table tells who is calling.
package links

import (
	"context"
	"io"
	"net"
	"sync"
)

// Link is the connections that one node opens to one listener of another.
type Link struct {
	From, To int32
	Listener string
}

// Network is a set of proxies, and the links that are cut. A cut link is silent and not closed, as in a real
// network: what was sent on it arrives late, once it has healed.
type Network struct {
	mu      sync.Mutex
	nodes   map[int]int32          // by process id
	cut     map[Link]chan struct{} // closed on healing
	carried map[Link]int           // open connections
}

// NewNetwork returns a network without proxies.
func NewNetwork() *Network {
	return &Network{nodes: map[int]int32{}, cut: map[Link]chan struct{}{}, carried: map[Link]int{}}
}

// Attach runs start, which returns the id of a new process, and counts that process's connections as the node's.
func (n *Network) Attach(node int32, start func() (pid int)) {
	n.mu.Lock() // the process may call before start has returned
	defer n.mu.Unlock()
	n.nodes[start()] = node
}

// Detach forgets a process that has ended, whose id may be used again.
func (n *Network) Detach(pid int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.nodes, pid)
}

// Cut silences a link in both directions.
func (n *Network) Cut(link Link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cut[link] == nil {
		n.cut[link] = make(chan struct{})
	}
}

// Heal ends every cut.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, healed := range n.cut {
		close(healed)
	}
	clear(n.cut)
}

// Connections returns how many connections of a link are open.
func (n *Network) Connections(link Link) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.carried[link]
}

func (n *Network) count(link Link, change int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.carried[link] += change
}

// awaitPassage returns false if the context ends while the link is cut.
func (n *Network) awaitPassage(ctx context.Context, link Link) bool {
	n.mu.Lock()
	healed := n.cut[link]
	n.mu.Unlock()
	if healed == nil {
		return true
	}
	select {
	case <-healed:
		return true
	case <-ctx.Done():
		return false
	}
}

// Proxy stands in front of one listener of one node.
type Proxy struct {
	network *Network
	link    Link // without From
	target  string
	stop    context.CancelFunc
	running sync.WaitGroup
	front   net.Listener
}

// Open forwards connections from the IPv4 address front to target, which is the node's listener of that name.
func (n *Network) Open(node int32, listener, front, target string) (*Proxy, error) {
	socket, err := net.Listen("tcp4", front)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Proxy{network: n, link: Link{To: node, Listener: listener}, target: target, stop: stop, front: socket}
	p.running.Go(func() {
		for {
			caller, err := socket.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.carry(ctx, caller) })
		}
	})
	return p, nil
}

// Close drops the proxy's connections and refuses new ones, as the port of a process that has ended does.
func (p *Proxy) Close() {
	p.stop()
	_ = p.front.Close()
	p.running.Wait()
}

func (p *Proxy) carry(ctx context.Context, caller net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = caller.Close() })
	link, known := p.link, false
	// A caller that is not found has closed its socket already.
	if link.From, known = p.network.callerOf(caller); !known || !p.network.awaitPassage(ctx, link) {
		return
	}
	callee, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = callee.Close() })
	p.network.count(link, 1)
	defer p.network.count(link, -1)

	pump := func(to io.Writer, from io.Reader) {
		defer hangUp()
		for buffer := make([]byte, 64<<10); ; {
			size, readErr := from.Read(buffer)
			if !p.network.awaitPassage(ctx, link) {
				return
			}
			if _, err := to.Write(buffer[:size]); err != nil || readErr != nil {
				return
			}
		}
	}
	p.running.Go(func() { pump(caller, callee) })
	pump(callee, caller)
}
