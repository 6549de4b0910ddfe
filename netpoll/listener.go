package netpoll

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/socket"
)

const (
	// After kill -9, io_uring keeps the dead process's port for some milliseconds.
	bindPatience = time.Second
	bindInterval = 10 * time.Millisecond

	acceptsPerTurn = 64
)

// ListenOptions configure a listening socket. Buffer sizes of zero or less leave the kernel's own.
type ListenOptions struct {
	Backlog            int
	SendBufferBytes    int
	ReceiveBufferBytes int
	Handshake          Handshake // nil for plaintext
}

// Listener is a bound socket. Peers wait in its backlog until a group serves it.
type Listener struct {
	fd        int
	address   netip.AddrPort
	handshake Handshake
}

// Listen binds a host:port address. An empty host means every interface, and port 0 any free port.
func Listen(address string, options ListenOptions) (*Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(bindPatience); ; time.Sleep(bindInterval) {
		fd, err := socket.Listen(resolved, options.Backlog, options.SendBufferBytes, options.ReceiveBufferBytes)
		if err == nil {
			return &Listener{fd: fd, address: socket.Local(fd), handshake: options.Handshake}, nil
		}
		if !errors.Is(err, unix.EADDRINUSE) || time.Now().After(deadline) {
			return nil, err
		}
	}
}

// Addr returns the bound address.
func (l *Listener) Addr() netip.AddrPort { return l.address }

// Close frees the port. Call it after the loops that served it are closed.
func (l *Listener) Close() error {
	fd := l.fd
	if fd < 0 {
		return net.ErrClosed
	}
	l.fd = -1
	// The shutdown frees the port at once, even while a dying ring still holds the socket.
	return errors.Join(unix.Shutdown(fd, unix.SHUT_RDWR), unix.Close(fd))
}

// Serve accepts the listener's connections and deals them out to the loops, round robin. open runs on
// the thread of the loop whose number it is given. Any goroutine may call Serve.
func (g *Group) Serve(listener *Listener, open func(loop int, conn *Conn) Session) {
	home := g.loops[0]
	g.sockets.guarded.AddListener(listener.fd)
	a := &acceptor{fd: listener.fd, group: g, home: home, open: open}
	if listener.handshake != nil {
		a.lobby = newLobby(listener.handshake, len(g.loops), cmp.Or(home.options.MaxHandshakes, defaultMaxHandshakes))
	}
	home.post(func() {
		home.acceptors = append(home.acceptors, a)
		home.driver.startAccepting(a)
	})
}

// acceptor takes one listener's connections on its home loop.
type acceptor struct {
	fd       int
	group    *Group
	home     *Loop
	open     func(loop int, conn *Conn) Session
	lobby    *lobby // nil for plaintext
	nextLoop int
	resting  bool // stopped until the next sweep, because accepting failed
}

// acceptSome leaves peers in the backlog while the group has all the sockets that it may. The next turn looks again.
func (a *acceptor) acceptSome() {
	limit := int64(a.home.options.MaxAccepted)
	for range acceptsPerTurn {
		if limit > 0 && a.group.sockets.count.Load() >= limit {
			return
		}
		fd, _, err := unix.Accept4(a.fd, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if errno, failed := errors.AsType[unix.Errno](err); failed {
			a.failed(errno)
			return
		}
		a.group.sockets.count.Add(1)
		a.accepted(fd)
	}
}

func (a *acceptor) accepted(fd int) {
	number := a.nextLoop
	a.nextLoop = (number + 1) % len(a.group.loops)
	if a.lobby == nil {
		a.handOver(number, fd, nil)
		return
	}
	guest := a.lobby.enter(a.home.lifetime, socket.Peer(fd).Addr())
	a.home.handshakes.Go(func() {
		fd, t, err := guest.secure(fd)
		if err == nil {
			a.handOver(number, fd, t)
		} else {
			a.group.sockets.count.Add(-1)
		}
	})
}

// handOver gives a connection to a loop. Any goroutine may call it.
func (a *acceptor) handOver(number, fd int, t *encryption) {
	loop := a.group.loops[number]
	a.group.sockets.guarded.Add(fd)
	if !loop.post(func() { loop.adopt(fd, t, &loop.budget, func(c *Conn) Session { return a.open(number, c) }) }) {
		a.group.sockets.close(fd)
	}
}

// failed has accepting rest, as it would otherwise spin while descriptors are short.
func (a *acceptor) failed(errno unix.Errno) {
	if errno == unix.EAGAIN || errno == unix.EINTR || errno == unix.ECONNABORTED {
		return
	}
	a.home.options.Logger.Warn("cannot accept connections; trying again in a second", "error", errno.Error())
	a.resting = true
}
