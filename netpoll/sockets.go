package netpoll

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/sentry"
)

// sockets are a group's listeners, and the connections that they have accepted. Any goroutine may use it.
type sockets struct {
	count   atomic.Int64 // of those that are accepted and not closed, with those in a TLS handshake
	guarded sentry.Sockets
}

func (s *sockets) close(fd int) {
	s.guarded.Remove(fd)
	_ = unix.Close(fd)
	s.count.Add(-1)
}

// Sentry ends the accepted connections, and each that comes, with no help from the loops or from Go's runtime.
type Sentry = sentry.Sentry

// PostSentry starts one that acts when it is told to, or has had no report for some time. Dismiss it before a listener is closed.
func (g *Group) PostSentry(patience time.Duration) *Sentry {
	return sentry.Post(&g.sockets.guarded, patience)
}
