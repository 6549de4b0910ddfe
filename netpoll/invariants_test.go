//go:build invariants

package netpoll

import (
	"fmt"
	"strings"
	"testing"

	"millrace/internal/sys/lending"
)

// panicOf returns what a function panics with, or "<nil>".
func panicOf(run func()) (message string) {
	defer func() { message = fmt.Sprint(recover()) }()
	run()
	return ""
}

func expectPanic(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s: got %q, want a panic with %q", what, got, want)
	}
}

// holdFrame returns a session that holds one frame.
func holdFrame(h *harness) *session {
	p, s := h.connect()
	s.holds = true
	h.echo(p, []byte{0, 0, 0, 1, 'x'})
	h.settle()
	return s
}

func TestOnlyItsThreadMayTouchALoop(t *testing.T) {
	h := newHarness(t, Options{Backend: Epoll})
	s := holdFrame(h)
	c := s.conn
	for name, touch := range map[string]func(){
		"Wait": func() { h.loop.Wait(0) }, "Dispatch": h.loop.Dispatch, "Close": h.loop.Close,
		"Dial":  func() { h.loop.Dial("", DialOptions{}, nil, nil) },
		"Write": func() { c.Write(nil) }, "WriteFile": func() { c.WriteFile(nil, 0, 0) }, "OutputShort": func() { c.OutputShort() },
		"Restrict": func() { c.Restrict(1, patience) }, "Unrestrict": c.Unrestrict,
		"Pause": c.Pause, "Resume": c.Resume, "Shutdown": c.Shutdown, "Abort": c.Abort, "Release": s.held[0].Release,
	} {
		got := make(chan string)
		go func() { got <- panicOf(touch) }()
		expectPanic(t, name, <-got, "belongs to thread")
	}
}

func TestBudgetsThatDoNotAddUpAreCaught(t *testing.T) {
	h := newHarness(t, Options{Backend: Epoll})
	l, s := h.loop, holdFrame(h)
	wait := func() { l.Wait(0) }
	for want, share := range map[string]*lending.Share{
		"the output budget counts": l.output, "counts a backlog": l.budget.backlog, "has granted": l.budget.small.Share,
	} {
		share.Add(1)
		expectPanic(t, "a byte too many in a turn", panicOf(wait), want)
		expectPanic(t, "a byte too many at a sweep", panicOf(l.sweep), want)
		share.Add(-1)
	}
	l.budget.large.waiting = []*Conn{s.conn}
	expectPanic(t, "a connection that does not wait", panicOf(wait), "queues 1 connections")
	l.budget.large.waiting = nil

	frame := s.held[0]
	s.releaseHeld()
	expectPanic(t, "a second release", panicOf(frame.Release), "more frames were released")
	l.budget.small.lent = 0
}

func TestMemoryThatOutlastsALoopIsCaught(t *testing.T) {
	h := newHarness(t, Options{Backend: Epoll})
	l := h.loop
	l.budget.large.Add(1)
	expectPanic(t, "Close", panicOf(l.Close), "has granted 1 bytes, and connections and frames hold 0")
	l.budget.large.Add(-1)
	l.closeDescriptors()
}
