// Package netpoll accepts and dials TCP connections, cuts their input into length-prefixed frames and
// writes their output, on io_uring or on epoll, in plaintext or under TLS.
//
// It starts no thread of its own. Each Loop is driven by one locked thread, which calls Wait and
// Dispatch alternately. Everything that belongs to a loop (its connections and their frames) is for
// that thread alone, unless a method says otherwise. A build with the tag "invariants" checks that,
// and that the memory budgets add up.
package netpoll

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"
)

// Backend names a kernel interface.
type Backend string

// The back ends. Auto is io_uring where the kernel allows it, and epoll elsewhere.
const (
	Auto    Backend = "auto"
	IOUring Backend = "io_uring"
	Epoll   Backend = "epoll"
)

// Options configure a Group.
type Options struct {
	Backend       Backend
	Loops         int
	MaxFrameBytes int
	// BudgetBytes bounds the frames that are being received or not yet released, over all loops.
	// One loop may use nearly all of it. A frame that can never fit is admitted once the others have gone.
	BudgetBytes int64
	// OutputBytes bounds the replies that wait in memory, over all loops. Beyond it, the peers that have
	// gone longest without reading are thrown out. Zero means no bound.
	OutputBytes int64
	// MaxAccepted bounds the sockets of all listeners. Zero means no bound. The loops spin while they are at it,
	// so sessions must close the connections that go beyond some lower number.
	MaxAccepted int
	// MaxHandshakes bounds those of each TLS listener. Zero means 1,024.
	MaxHandshakes int
	// IdleTimeout closes a connection that has neither sent nor taken a byte. Zero means never.
	IdleTimeout time.Duration
	Logger      *slog.Logger
}

// Session is the protocol side of a connection. Its methods are called from Loop.Dispatch and
// Loop.Close only, never from within a method of Conn.
type Session interface {
	// Frame hands over a whole frame, which the session must release in time.
	Frame(*Frame)
	// InputEnded says that no frame will follow: the peer is done (nil) or sent a bad length.
	// The connection stays open for replies until Conn.Shutdown.
	InputEnded(reason error)
	// Closed is the last call. The reason is nil unless netpoll itself threw the peer out.
	Closed(reason error)
}

// Group is a set of loops that share listeners.
type Group struct {
	backend Backend
	loops   []*Loop
	sockets *sockets
	pools   *pools
}

// NewGroup sets up the loops. With Auto it falls back to epoll and logs why.
func NewGroup(options Options) (*Group, error) {
	if options.Loops < 1 {
		return nil, fmt.Errorf("a group needs at least one loop, not %d", options.Loops)
	}
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.Backend != Auto {
		return newGroup(options)
	}
	options.Backend = IOUring
	group, err := newGroup(options)
	if err == nil {
		return group, nil
	}
	options.Logger.Info("falling back to epoll", "reason", err.Error())
	options.Backend = Epoll
	return newGroup(options)
}

func newGroup(options Options) (*Group, error) {
	group := &Group{backend: options.Backend, sockets: new(sockets), pools: newPools(options.BudgetBytes, options.OutputBytes, options.Loops)}
	for range options.Loops {
		loop, err := newLoop(options, group)
		if err != nil {
			for _, made := range group.loops {
				made.Close()
			}
			return nil, fmt.Errorf("%s cannot start: %w%s", options.Backend, err, likelyCause(options.Backend, err))
		}
		group.loops = append(group.loops, loop)
	}
	return group, nil
}

func likelyCause(backend Backend, err error) string {
	switch {
	case backend != IOUring:
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES), errors.Is(err, unix.ENOSYS):
		return " (a seccomp profile, kernel.io_uring_disabled or the kernel's build forbids it)"
	case errors.Is(err, unix.EINVAL):
		return " (it needs Linux 6.1 or later)"
	case errors.Is(err, unix.ENOMEM):
		return " (the limit on locked memory is too low)"
	}
	return ""
}

// AllowFrames admits frames of up to that size, even above Options.MaxFrameBytes, until the next call. Any thread may call it.
func (g *Group) AllowFrames(bytes int) {
	for _, loop := range g.loops {
		loop.allowedFrameBytes.Store(int64(bytes))
	}
}

// Backend returns the back end in use, never Auto.
func (g *Group) Backend() Backend { return g.backend }

// Loop returns the loop with the given number. Each must be closed.
func (g *Group) Loop(number int) *Loop { return g.loops[number] }
