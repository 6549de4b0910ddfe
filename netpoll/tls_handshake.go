package netpoll

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"millrace/netpoll/internal/socket"
)

const (
	defaultMaxHandshakes = 1024
	maxHandshakeBytes    = 32 << 10
	handshakeTimeout     = 10 * time.Second
)

var (
	errCrowdedOut        = errors.New("too many handshakes are under way")
	errHandshakeTooLong  = errors.New("the handshake has more than 32 KiB")
	errHandshakeTimedOut = errors.New("the handshake took more than 10 seconds")
)

// Handshake runs the server's side of TLS directly on conn, and may name the peer. Each call has
// its own goroutine. It must report its own failures, after which the connection is closed.
type Handshake func(conn net.Conn) (secured *tls.Conn, peerName string, err error)

// lobby holds a listener's connections during their handshakes. Any goroutine may use it.
type lobby struct {
	handshake Handshake
	maxGuests int
	// computing has a place for each handshake that is not waiting for its peer. A flood of
	// them would otherwise leave no CPU for the connections that are being served.
	computing chan struct{}

	mu     sync.Mutex
	guests []*guest // oldest first
	byHost map[netip.Addr]int
}

func newLobby(handshake Handshake, loops, maxGuests int) *lobby {
	return &lobby{handshake: handshake, maxGuests: maxGuests, computing: make(chan struct{}, (loops+1)/2), byHost: map[netip.Addr]int{}}
}

// guest is a connection in a lobby.
type guest struct {
	net.Conn
	lobby     *lobby
	host      netip.Addr
	stay      context.Context
	dismiss   context.CancelCauseFunc
	readBytes int
	computes  bool
}

// enter always succeeds. In a full lobby, the oldest guest of the host that has the most makes room,
// so handshakes that stall cannot lock out one that does not.
func (l *lobby) enter(ctx context.Context, host netip.Addr) *guest {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.guests) == l.maxGuests {
		loser, most := l.guests[0], 0
		for _, g := range l.guests {
			if count := l.byHost[g.host]; count > most {
				loser, most = g, count
			}
		}
		l.remove(loser, errCrowdedOut)
	}
	g := &guest{lobby: l, host: host}
	g.stay, g.dismiss = context.WithCancelCause(ctx)
	l.guests = append(l.guests, g)
	l.byHost[host]++
	return g
}

func (l *lobby) remove(g *guest, reason error) {
	if i := slices.Index(l.guests, g); i >= 0 {
		l.guests = slices.Delete(l.guests, i, i+1)
		l.byHost[g.host]--
		if l.byHost[g.host] == 0 {
			delete(l.byHost, g.host)
		}
	}
	g.dismiss(reason)
}

func (g *guest) leave() {
	g.rest()
	g.lobby.mu.Lock()
	defer g.lobby.mu.Unlock()
	g.lobby.remove(g, nil)
}

// secure takes over an accepted descriptor, and returns another for the same socket.
func (g *guest) secure(accepted int) (fd int, t *encryption, err error) {
	defer g.leave()
	file := os.NewFile(uintptr(accepted), "socket")
	g.Conn, err = net.FileConn(file)
	_ = file.Close() // FileConn has made its own.
	if err != nil {
		return -1, nil, err
	}
	defer g.Close() //nolint:errcheck // the duplicate keeps the socket open
	defer time.AfterFunc(handshakeTimeout, func() { g.dismiss(errHandshakeTimedOut) }).Stop()
	defer context.AfterFunc(g.stay, func() { _ = g.Close() })()
	t = &encryption{wire: &wire{Conn: g}}
	t.conn, t.peerName, err = g.lobby.handshake(t.wire)
	if err != nil {
		return -1, nil, err
	}
	fd, err = socket.Duplicate(g.Conn.(*net.TCPConn))
	return fd, t, err
}

func (g *guest) Read(into []byte) (int, error) {
	if g.readBytes == maxHandshakeBytes {
		return 0, errHandshakeTooLong
	}
	g.rest()
	count, err := g.Conn.Read(into[:min(len(into), maxHandshakeBytes-g.readBytes)])
	g.readBytes += count
	return count, g.resume(err)
}

func (g *guest) Write(data []byte) (int, error) {
	g.rest()
	count, err := g.Conn.Write(data)
	return count, g.resume(err)
}

func (g *guest) rest() {
	if g.computes {
		g.computes = false
		<-g.lobby.computing
	}
}

// resume waits for a place to compute, unless the wait for the peer has failed.
func (g *guest) resume(failure error) error {
	if failure == nil {
		select {
		case g.lobby.computing <- struct{}{}:
			g.computes = true
		case <-g.stay.Done():
		}
	}
	if g.stay.Err() != nil {
		return context.Cause(g.stay)
	}
	return failure
}
