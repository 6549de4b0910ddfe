package netpoll

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const turnAwayInterval = 20 * time.Millisecond

// sockets are a group's listeners and the connections that they have accepted, for a goroutine that has to act while a loop is stuck.
// A descriptor leaves before it is closed, so that its number stands for no other file.
type sockets struct {
	count atomic.Int64 // of those that are accepted and not closed, with those in a TLS handshake

	mu        sync.Mutex
	listeners []int
	accepted  map[int]struct{}
}

func (s *sockets) addListener(fd int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, fd)
}

func (s *sockets) add(fd int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accepted == nil {
		s.accepted = make(map[int]struct{})
	}
	s.accepted[fd] = struct{}{}
}

func (s *sockets) close(fd int) {
	s.mu.Lock()
	delete(s.accepted, fd)
	s.mu.Unlock()
	_ = unix.Close(fd)
	s.count.Add(-1)
}

// TurnAway ends every accepted connection, and each that comes until ctx ends, with no help from the loops.
// Any goroutine may call it. It must have returned before a listener is closed.
func (g *Group) TurnAway(ctx context.Context) {
	ticker := time.NewTicker(turnAwayInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		g.sockets.endAll()
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// endAll leaves closing an accepted descriptor to its loop.
func (s *sockets) endAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for fd := range s.accepted {
		_ = unix.Shutdown(fd, unix.SHUT_RDWR) // The peer may have gone already.
	}
	clear(s.accepted)
	for _, listener := range s.listeners {
		for {
			fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
			if err != nil {
				break
			}
			_ = unix.Close(fd)
		}
	}
}
