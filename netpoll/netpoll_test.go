package netpoll

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyAutoFallsBackToEpoll(t *testing.T) {
	usual := uringSizes
	defer func() { uringSizes = usual }()
	uringSizes.Submissions = 0 // no kernel sets up such a ring

	if _, err := NewGroup(Options{Backend: IOUring, Loops: 1}); err == nil {
		t.Error("a forced back end that cannot start gave no error")
	}
	h := newHarness(t, Options{Backend: Auto})
	equal(t, "back end", h.group.Backend(), Epoll)
	equal(t, "the reason is logged", strings.Contains(h.log.String(), "io_uring_setup"), true)
	p, _ := h.connect()
	h.echo(p, framesOf(5))
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, options := range []Options{{Backend: "kqueue", Loops: 1}, {Backend: Epoll}} {
		if _, err := NewGroup(options); err == nil {
			t.Errorf("%+v was accepted", options)
		}
	}
}

func TestTakenPortIsAnError(t *testing.T) {
	h := newHarness(t, Options{Backend: Epoll})
	_, err := Listen(h.listener.Addr().String(), ListenOptions{})
	equal(t, "address in use", errors.Is(err, unix.EADDRINUSE), true)
}
