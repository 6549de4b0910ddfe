// Package spool keeps a log that cannot be written, such as a file on a disk that hangs, from holding up those who log.
//
// A goroutine of the spool's own writes each record, and the caller waits for that, so no line is lost if the process ends
// next. Once a caller has waited in vain, nobody waits until the log has caught up.
package spool

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	patience = 250 * time.Millisecond
	// maxWaiting bounds the records in memory. Later ones are counted, and left out.
	maxWaiting = 4096
)

// New wraps a logger. flush returns when all that has been logged is written.
func New(logger *slog.Logger) (spooled *slog.Logger, flush func()) {
	s := &spool{root: logger}
	s.caughtUp.L = &s.mu
	return slog.New(handler{logger.Handler(), s}), s.flush
}

type handler struct {
	slog.Handler
	spool *spool
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.spool}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.spool}
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	record = record.Clone()
	written := make(chan struct{})
	worthWaiting := h.spool.add(func() {
		defer close(written)
		_ = h.Handler.Handle(ctx, record) // A slog.Logger ignores it too.
	})
	if !worthWaiting {
		return nil
	}
	select {
	case <-written:
	case <-time.After(patience):
		h.spool.markOverdue()
	}
	return nil
}

// spool is the writes that wait. It is safe for concurrent use.
type spool struct {
	root *slog.Logger

	mu       sync.Mutex
	caughtUp sync.Cond
	waiting  []func()
	leftOut  int
	writing  bool // drain is running
	overdue  bool
}

func (s *spool) add(write func()) (worthWaiting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) == maxWaiting {
		s.leftOut++
		return false
	}
	s.waiting = append(s.waiting, write)
	if !s.writing {
		s.writing = true
		go s.drain()
	}
	return !s.overdue
}

func (s *spool) markOverdue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.overdue = s.writing
}

func (s *spool) drain() {
	for {
		writes, leftOut := s.take()
		if len(writes) == 0 {
			return
		}
		for _, write := range writes {
			write()
		}
		if leftOut > 0 {
			s.root.Warn("left out lines while the log could not be written", "lines", leftOut)
		}
	}
}

// take ends the drain if nothing waits.
func (s *spool) take() (writes []func(), leftOut int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	writes, leftOut = s.waiting, s.leftOut
	s.waiting, s.leftOut = nil, 0
	if len(writes) == 0 {
		s.writing, s.overdue = false, false
		s.caughtUp.Broadcast()
	}
	return writes, leftOut
}

func (s *spool) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.writing {
		s.caughtUp.Wait()
	}
}
