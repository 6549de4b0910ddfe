package server

import (
	"net/netip"

	"millrace/internal/acl"
)

// identity is who a connection speaks for. It never changes, so any thread may read it.
type identity struct {
	principal string
	host      netip.Addr
}

func (i *identity) client() acl.Client { return acl.Client{Principal: i.principal, Host: i.host} }

// become gives the connection its principal.
func (c *connection) become(principal string) {
	c.identity = &identity{principal: principal, host: c.socket.RemoteAddr().Addr().Unmap()}
}
