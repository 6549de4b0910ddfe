package coordinator

import (
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
)

// This file decides who runs a machine's events.
//
// A shard has one holder at a time. Whoever posts a brief event to an idle shard borrows it, and runs the event there and then.
// That is usually a pinned thread, for which waking a goroutine and being woken again costs several times the event itself.
// If the events have written anything, the shard stays held until the log has stored that, and the thread that reports so
// borrows it next. Whatever is not brief is handed to the shard's own goroutine. Events always run in the order of their posting.

// maxBorrowedEvents bounds the work of one borrower. A longer queue goes to the shard's goroutine.
const maxBorrowedEvents = 64

type event struct {
	run     func()
	isBrief func() bool // nil if it never is
}

// mailbox is a shard's events that have not run yet.
type mailbox struct {
	mu     sync.Mutex
	posted []event
	held   bool

	handedOver chan struct{} // makes the shard's goroutine the holder
	due        []event       // the holder's; they come before those that are posted
	isBorrowed bool          // the holder's; it must not wait
}

// Post runs a function on the shard's goroutine, unless the machine is thrown away first.
// Any thread may call it, and it does not wait.
func (s *Shard) Post(run func()) { s.PostBrief(nil, run) }

// PostBrief is Post for a function that may run on any thread, even before PostBrief returns. isBrief is asked just
// before that. It may read the machine, and promises that the function takes microseconds and writes only with Write.
func (s *Shard) PostBrief(isBrief func() bool, run func()) {
	s.mu.Lock()
	if s.ctx.Err() != nil {
		s.mu.Unlock()
		return
	}
	s.posted = append(s.posted, event{run, isBrief})
	wasIdle := !s.held
	s.held = true
	s.mu.Unlock()
	switch {
	case !wasIdle:
	case isBrief == nil:
		s.handedOver <- struct{}{}
	default:
		s.serveBorrowed()
	}
}

func alwaysBrief() bool { return true }

// serveBorrowed never waits. Like serveOnOwnGoroutine it is for the holder, who holds the shard no longer afterwards.
func (s *Shard) serveBorrowed() {
	s.isBorrowed = true
	s.runEvents()
	s.passOn()
}

func (s *Shard) serveOnOwnGoroutine() {
	s.isBorrowed = false
	s.runEvents()
	s.passOn()
}

func (s *Shard) mayRun(e event) bool {
	if !s.isBorrowed {
		return true
	}
	return len(s.due) <= maxBorrowedEvents && e.isBrief != nil && e.isBrief()
}

// runEvents stops at the first event that may not run here, and when a full batch waits to be stored.
func (s *Shard) runEvents() {
	defer s.endOnPanic()
	s.mu.Lock()
	s.due = append(s.due, s.posted...)
	s.posted = slices.Delete(s.posted, 0, len(s.posted))
	s.mu.Unlock()
	ran := 0
	for _, e := range s.due {
		if s.ctx.Err() != nil || len(s.sealed) > 0 || !s.mayRun(e) {
			break
		}
		e.run()
		ran++
	}
	s.due = slices.Delete(s.due, 0, ran)
	s.seal()
}

// endOnPanic is deferred around the machine's code.
func (s *Shard) endOnPanic() {
	if cause := recover(); cause != nil {
		s.cancel(fmt.Errorf("a bug: %v\n%s", cause, debug.Stack()))
	}
}

// passOn gives the shard to the log if there is a batch to store, to its goroutine if that has work, or else to nobody.
func (s *Shard) passOn() {
	if len(s.sealed) > 0 && s.ctx.Err() == nil {
		s.submitSealed()
		return
	}
	s.mu.Lock()
	needsGoroutine := len(s.due) > 0 || len(s.posted) > 0 || s.ctx.Err() != nil
	s.held = needsGoroutine
	s.mu.Unlock()
	if needsGoroutine {
		s.handedOver <- struct{}{}
	}
}

// awaitHandOver returns once the shard's goroutine is the holder. It is the last one, so that a shard
// that has ended has no event running and no batch on its way to the log.
func (s *Shard) awaitHandOver() {
	select {
	case <-s.handedOver:
		return
	case <-s.ctx.Done():
	}
	s.mu.Lock()
	isHeldByAnother := s.held
	s.held = true
	s.mu.Unlock()
	if isHeldByAnother {
		<-s.handedOver
	}
}
