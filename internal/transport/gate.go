package transport

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"millrace/internal/transport/certs"
)

// Gate decides who may use the controller port. The zero value admits everyone, in plaintext.
type Gate struct {
	TLS *certs.Keeper // nil for plaintext
	// Authenticate, if not nil, runs after TLS, under a deadline. It must read no further than its last request.
	Authenticate func(net.Conn) (principal string, err error)
	// Allow, if not nil, has the last word on each new connection, and again on each of its calls.
	Allow func(principal string, host netip.Addr) bool
	// MaxStrangers bounds the connections that have not passed the gate and shown our cluster's id. Zero means 128.
	MaxStrangers int
}

// Admitted is a connection that has passed a Gate.
type Admitted struct {
	net.Conn
	principal string
	host      netip.Addr
	allow     func(principal string, host netip.Addr) bool
}

// Check returns an error unless the peer may act as a node at this moment. A connection can outlast its right.
func (a *Admitted) Check() error {
	if a.allow != nil && !a.allow(a.principal, a.host) {
		return fmt.Errorf("%.200q is not allowed to act as a node of this cluster; if it is one, list it in super.users", a.principal)
	}
	return nil
}

// Admit returns the connection on which calls may be read. The caller bounds how many sockets are
// in here at once, and closes the socket after an error.
func (g Gate) Admit(ctx context.Context, socket net.Conn) (*Admitted, error) {
	conn, principal := socket, certs.Anonymous
	err := limited(ctx, socket, func() (err error) {
		if g.TLS != nil {
			conn, principal, err = g.TLS.Accept(socket)
			if err != nil {
				return err
			}
		}
		if g.Authenticate != nil {
			principal, err = g.Authenticate(conn)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	admitted := &Admitted{Conn: conn, principal: principal, host: hostOf(socket), allow: g.Allow}
	if err := admitted.Check(); err != nil {
		return nil, err
	}
	return admitted, nil
}

func hostOf(socket net.Conn) netip.Addr {
	address, _ := socket.RemoteAddr().(*net.TCPAddr)
	return address.AddrPort().Addr().Unmap()
}
