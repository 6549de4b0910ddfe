// Package peers sends Kafka requests to other brokers.
package peers

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/transport"
	"millrace/server/internal/wire"
)

const (
	defaultMaxCalls         = 64
	defaultMaxResponseBytes = 16 << 20
	idleTimeout             = time.Minute
)

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("millrace-broker"))

// Pool keeps connections to each broker. The zero value is ready, and it is safe for concurrent use.
type Pool struct {
	Dialer transport.Dialer // set before the first request
	// MaxCalls bounds the connections to each broker, which answers one request of a connection at a time. Zero means 64.
	MaxCalls int
	// MaxResponseBytes is 16 MiB if it is zero.
	MaxResponseBytes int

	mu     sync.Mutex
	byAddr map[string]*peer
	closed bool
}

type peer struct {
	turns chan struct{}
	idle  []*conn // the last used is the last
}

type conn struct {
	net.Conn
	expiry *time.Timer
}

// Do sends a request in a flexible version. After an error it may or may not have taken effect.
func (p *Pool) Do(ctx context.Context, address string, request kmsg.Request) (kmsg.Response, error) {
	to := p.peer(address)
	select {
	case to.turns <- struct{}{}:
		defer func() { <-to.turns }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c := p.take(to)
	if c == nil {
		dialled, err := p.Dialer.Dial(ctx, address)
		if err != nil {
			return nil, err
		}
		c = &conn{dialled, time.AfterFunc(idleTimeout, func() { _ = dialled.Close() })}
		c.expiry.Stop()
	}
	keep := context.AfterFunc(ctx, func() { _ = c.Close() })
	response, err := exchange(c, request, cmp.Or(p.MaxResponseBytes, defaultMaxResponseBytes))
	p.mu.Lock()
	defer p.mu.Unlock()
	if !keep() || err != nil || p.closed {
		to.idle = append(to.idle, c)
		to.hangUp() // whatever has broken this one, such as a restart, has broken the others too
		return response, err
	}
	c.expiry.Reset(idleTimeout)
	to.idle = append(to.idle, c)
	return response, nil
}

func (p *Pool) peer(address string) *peer {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byAddr == nil {
		p.byAddr = make(map[string]*peer)
	}
	if p.byAddr[address] == nil {
		p.byAddr[address] = &peer{turns: make(chan struct{}, cmp.Or(p.MaxCalls, defaultMaxCalls))}
	}
	return p.byAddr[address]
}

func (p *Pool) take(from *peer) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for last := len(from.idle) - 1; last >= 0; last-- {
		c := from.idle[last]
		from.idle = from.idle[:last]
		stillOpen := c.expiry.Stop()
		if stillOpen {
			return c
		}
	}
	return nil
}

func (p *peer) hangUp() {
	for _, c := range p.idle {
		c.expiry.Stop()
		_ = c.Close() // nothing is waiting to be sent
	}
	p.idle = nil
}

// Close ends each connection as soon as it is idle.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, each := range p.byAddr {
		each.hangUp()
	}
}

func exchange(c net.Conn, request kmsg.Request, maxResponseBytes int) (kmsg.Response, error) {
	if _, err := c.Write(formatter.AppendRequest(nil, request, 0)); err != nil {
		return nil, err
	}
	var head [8]byte // the length and the correlation id
	if _, err := io.ReadFull(c, head[:]); err != nil {
		return nil, err
	}
	length := int(binary.BigEndian.Uint32(head[:])) - 4
	if length < 0 || length > maxResponseBytes {
		return nil, errors.New("the response has an impossible length")
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(c, body); err != nil {
		return nil, err
	}
	body, err := wire.SkipTags(body)
	if err != nil {
		return nil, err
	}
	response := request.ResponseKind()
	return response, response.ReadFrom(body)
}
