package netpoll

import (
	"bytes"
	"log/slog"
	"os"
	"runtime"
	"testing"
	"time"
)

const (
	patience       = 20 * time.Second
	maxTestFrame   = 16 << 20
	testSendBuffer = 64 << 10
)

// harness drives the loops and their peers on the test's own thread, so a test may inspect
// anything between two turns and needs no locks.
type harness struct {
	t        testing.TB
	group    *Group
	loop     *Loop // the first
	listener *Listener
	log      bytes.Buffer
	skew     time.Duration // of the loops' clock
	peers    []*peer
	sessions []*session
	files    []*countedFile
}

// eachBackend runs a test once on each back end. Options that are left out get roomy values.
func eachBackend(t *testing.T, options Options, test func(*testing.T, *harness)) {
	for _, options.Backend = range []Backend{IOUring, Epoll} {
		t.Run(string(options.Backend), func(t *testing.T) { test(t, newHarness(t, options)) })
	}
}

func newHarness(t testing.TB, options Options) *harness {
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	h := &harness{t: t}
	options.Loops, options.MaxFrameBytes = max(options.Loops, 1), maxTestFrame
	options.Logger = slog.New(slog.NewTextHandler(&h.log, nil))
	if options.BudgetBytes == 0 {
		options.BudgetBytes = 256 << 20
	}
	var err error
	h.group, err = NewGroup(options)
	if likelyCause(options.Backend, err) != "" && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	must(t, err)
	h.loop = h.group.Loop(0)
	for _, l := range h.group.loops {
		l.clock = func() time.Time { return time.Now().Add(h.skew) }
	}
	h.listener, err = Listen("127.0.0.1:0", ListenOptions{Backlog: 1024, SendBufferBytes: testSendBuffer})
	must(t, err)
	h.group.Serve(h.listener, func(loop int, conn *Conn) Session {
		s := &session{t: t, conn: conn, loop: loop}
		h.sessions = append(h.sessions, s)
		return s
	})
	t.Cleanup(h.closeAndAudit)
	return h
}

func (h *harness) closeLoops() {
	for _, l := range h.group.loops {
		l.Close()
	}
}

// closeAndAudit holds every test to the promises about what is given back.
func (h *harness) closeAndAudit() {
	h.closeLoops()
	_ = h.listener.Close()
	for _, p := range h.peers {
		p.close()
	}
	for _, s := range h.sessions {
		s.releaseHeld()
		equal(h.t, "session closed", s.closed, true)
	}
	for _, f := range h.files {
		equal(h.t, "releases of a file", f.releases, 1)
	}
	for _, l := range h.group.loops {
		equal(h.t, "small budget in use", l.budget.small.Used(), 0)
		equal(h.t, "large budget in use", l.budget.large.Used()+l.budget.reserve.Used(), 0)
		equal(h.t, "backlog bytes", l.budget.backlog.Used(), 0)
		equal(h.t, "waiting for budget", len(l.budget.small.waiting)+len(l.budget.large.waiting), 0)
	}
}

// turn lets the peers act and runs each loop once. It reports whether anything was left to do.
func (h *harness) turn(timeout time.Duration) (busy bool) {
	for _, p := range h.peers {
		busy = p.pump() || busy
	}
	if busy {
		timeout = 0
	}
	for _, l := range h.group.loops {
		start := time.Now()
		l.Wait(timeout)
		slept := time.Since(start) >= timeout
		l.Dispatch()
		busy = busy || !slept || len(l.changed.conns)+len(l.ready.conns) > 0
	}
	return busy
}

func (h *harness) until(what string, done func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(patience); !done(); h.turn(time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// settle runs until the loops sleep through a whole timeout, which a spinning loop never does.
func (h *harness) settle() {
	h.t.Helper()
	h.until("the loops to sleep", func() bool { return !h.turn(5 * time.Millisecond) })
}

// advance moves the clock and lets the deadlines take effect.
func (h *harness) advance(by time.Duration) {
	h.t.Helper()
	h.skew += by
	h.turn(0)
	h.settle()
}

// connect returns both ends of a new connection.
func (h *harness) connect() (*peer, *session) {
	h.t.Helper()
	known := len(h.sessions)
	p := h.dial()
	h.until("a session", func() bool { return len(h.sessions) > known })
	return p, h.sessions[known]
}

// expect waits for the peer to receive exactly want.
func (h *harness) expect(p *peer, want []byte) {
	h.t.Helper()
	h.until("a reply", func() bool { return len(p.inbox) >= len(want) || p.ended })
	if !bytes.Equal(p.inbox, want) {
		h.t.Fatalf("the %d bytes received are not the %d expected (error: %v)", len(p.inbox), len(want), p.err)
	}
	p.inbox = p.inbox[:0]
}

func (h *harness) echo(p *peer, stream []byte) {
	h.t.Helper()
	p.send(stream)
	h.expect(p, stream)
}

// expectClose waits for both ends to see the end of the connection.
func (h *harness) expectClose(p *peer, s *session) {
	h.t.Helper()
	h.until("the peer to see the end", func() bool { return p.ended })
	p.close()
	h.until("the session to be closed", func() bool { return s.closed })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
