package peer

import (
	"context"
	"encoding/json"
	"net"
	"sync"
	"sync/atomic"

	"millrace/internal/kafka/errcode"
	"millrace/internal/transport"
)

const maxIdlePerAddress = 8

// Client makes calls in one node's name, and keeps connections for later ones. It is safe for concurrent use.
type Client struct {
	self   atomic.Pointer[Identity]
	dialer transport.Dialer

	current   context.Context
	supersede context.CancelCauseFunc

	mu   sync.Mutex
	idle map[string][]net.Conn // nil once closed
	late map[string]net.Conn   // not yet greeted: their callers had given up
}

// NewClient returns a client that greets as self.
func NewClient(self Identity, dialer transport.Dialer) *Client {
	c := &Client{dialer: dialer, idle: map[string][]net.Conn{}, late: map[string]net.Conn{}}
	c.self.Store(&self)
	c.current, c.supersede = context.WithCancelCause(context.Background())
	return c
}

// Self returns this node's identity.
func (c *Client) Self() Identity { return *c.self.Load() }

// Settle gives a node that had no cluster its cluster.
func (c *Client) Settle(cluster string) {
	self := c.Self()
	self.Cluster = cluster
	c.self.Store(&self)
}

// Call sends a request, perhaps twice, and waits for the result. A handler's refusal comes back as
// an *errcode.Error; any other error leaves open whether the request arrived.
func Call[Result any](ctx context.Context, c *Client, address string, method Method, request any) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var result Result
	kind, body, err := c.exchange(ctx, address, method, request)
	if err != nil {
		return result, err
	}
	var refusal errcode.Error
	switch {
	case kind == kindResult && json.Unmarshal(body, &result) == nil:
		return result, nil
	case kind == kindRefusal && json.Unmarshal(body, &refusal) == nil:
		return result, &refusal
	}
	return result, errProtocol
}

func (c *Client) exchange(ctx context.Context, address string, method Method, request any) (kind byte, body []byte, err error) {
	for ctx.Err() == nil {
		conn := c.take(address)
		greeted, fresh, reusable := conn != nil, false, true
		if !greeted {
			conn, fresh, err = c.connect(ctx, address)
			if err != nil {
				return 0, nil, err
			}
		}
		disarm := context.AfterFunc(ctx, func() { _ = conn.Close() })
		if !greeted {
			reusable, err = c.greet(conn)
		} else {
			err = nil
		}
		if err == nil {
			err = writeFrame(conn, byte(method), request)
		}
		if err == nil {
			kind, body, err = readFrame(conn, maxFrameBytes)
		}
		interrupted := !disarm()
		kept := false
		if !interrupted && err == nil && reusable {
			kept = c.keep(address, conn)
		}
		if !kept {
			_ = conn.Close() // Nothing more is expected of it.
		}
		// A kept connection may have outlived its peer, so only a fresh one's failure counts.
		failureCounts := fresh && ctx.Err() == nil
		if err == nil || failureCounts {
			return kind, body, err
		}
	}
	return 0, nil, ctx.Err()
}

// connect lets a dial outlive its caller, and leaves the connection to the next. TLS and a login can
// take longer than a short call waits, which would otherwise never get through.
func (c *Client) connect(ctx context.Context, address string) (conn net.Conn, fresh bool, err error) {
	c.mu.Lock()
	conn = c.late[address]
	delete(c.late, address)
	c.mu.Unlock()
	if conn != nil {
		return conn, false, nil
	}
	type outcome struct {
		conn net.Conn
		err  error
	}
	dialled := make(chan outcome)
	go func() {
		conn, err := c.dialer.Dial(context.WithoutCancel(ctx), address) // it has deadlines of its own
		select {
		case dialled <- outcome{conn, err}:
		case <-ctx.Done():
			if err == nil {
				c.keepLate(address, conn)
			}
		}
	}()
	select {
	case o := <-dialled:
		return o.conn, true, o.err
	case <-ctx.Done():
		return nil, true, ctx.Err()
	}
}

func (c *Client) keepLate(address string, conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle != nil {
		conn, c.late[address] = c.late[address], conn
	}
	if conn != nil {
		_ = conn.Close() // Nothing has been sent on it.
	}
}

func (c *Client) greet(conn net.Conn) (sameCluster bool, err error) {
	self := c.Self()
	if err := writeFrame(conn, kindGreeting, self); err != nil {
		return false, err
	}
	other, err := readGreeting(conn)
	if err != nil {
		return false, err
	}
	c.Meet(other)
	return self.sharesCluster(other), self.check(other)
}

func (c *Client) take(address string) net.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	conns := c.idle[address]
	if len(conns) == 0 {
		return nil
	}
	c.idle[address] = conns[:len(conns)-1]
	return conns[len(conns)-1]
}

func (c *Client) keep(address string, conn net.Conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle == nil || len(c.idle[address]) == maxIdlePerAddress {
		return false
	}
	c.idle[address] = append(c.idle[address], conn)
	return true
}

// Close closes the kept connections. Calls in progress end with their contexts.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conns := range c.idle {
		for _, conn := range conns {
			_ = conn.Close() // It is idle.
		}
	}
	for _, conn := range c.late {
		_ = conn.Close()
	}
	c.idle, c.late = nil, nil
}
