package netpoll

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/socket"
	"millrace/netpoll/internal/uring"
)

// shrinkRings makes every queue of a ring overflow under a few dozen connections.
func shrinkRings(t *testing.T) {
	usual := uringSizes
	uringSizes = uring.Sizes{Submissions: 4, Completions: 8, Buffers: 16, BufferBytes: 4 << 10}
	t.Cleanup(func() { uringSizes = usual })
}

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

func TestMoreBusyConnectionsThanBuffers(t *testing.T) {
	file := fileOf(t, []byte("!"))
	crowd := func(t *testing.T, h *harness) {
		for range 3 * uringSizes.Buffers {
			h.dial()
		}
		h.until("every session", func() bool { return len(h.sessions) == len(h.peers) })
		for _, s := range h.sessions {
			s.onFrame = func() {
				if s.frames%2 == 0 {
					s.conn.WriteFile(h.lend(file), 0, 1)
				}
			}
		}
		var wants [][]byte
		for _, p := range h.peers {
			first, second := framesOf(3000, 9000), framesOf(5000, 20<<10)
			p.send(slices.Concat(first, second))
			wants = append(wants, slices.Concat(first, []byte("!"), second, []byte("!")))
		}
		for i, p := range h.peers {
			h.expect(p, wants[i])
		}
		equal(t, "ranges", len(h.files), 2*len(h.peers))
	}
	eachBackend(t, Options{}, crowd)
	t.Run("overflowing queues", func(t *testing.T) {
		shrinkRings(t)
		crowd(t, newHarness(t, Options{Backend: IOUring}))
	})
}

func TestReusedDescriptorInheritsNothing(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		const rounds = 50
		descriptors := map[int]bool{}
		for range rounds {
			p, s := h.connect()
			descriptors[s.conn.fd] = true
			h.echo(p, framesOf(20))
			p.send(framesOf(1000, 100<<10))
			p.pump()
			s.conn.Abort()
			p.close()
		}
		equal(t, "descriptors were reused", len(descriptors) < rounds, true)
	})
}

func TestIdleTimeoutSparesActiveConnections(t *testing.T) {
	eachBackend(t, Options{IdleTimeout: time.Hour}, func(t *testing.T, h *harness) {
		idlePeer, idle := h.connect()
		senderPeer, sender := h.connect()
		readerPeer, reader := h.connect()
		h.advance(40 * time.Minute)
		equal(t, "closed early", idle.closed, false)
		senderPeer.send([]byte{0})
		reader.conn.Write([]byte{1})
		h.expect(readerPeer, []byte{1})
		h.until("the byte", func() bool { return sender.conn.in.backlog.Len() == 1 })
		h.advance(40 * time.Minute)
		h.expectClose(idlePeer, idle)
		equal(t, "an active one was closed", sender.closed || reader.closed, false)
	})
}

func TestWakeIsNeverLost(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		h.settle()
		h.loop.nextSweep = h.loop.now.Add(time.Hour)
		for round := range 200 {
			var waker sync.WaitGroup
			waker.Go(h.loop.Wake)
			if round%2 == 0 {
				waker.Wait()
			}
			start := time.Now()
			h.loop.Wait(patience)
			if time.Since(start) >= patience {
				t.Fatalf("wake-up %d was lost", round)
			}
			h.loop.Dispatch()
			waker.Wait()
		}
		h.settle()
	})
}

func TestConnectionsAreDealtToAllLoops(t *testing.T) {
	eachBackend(t, Options{Loops: 3}, func(t *testing.T, h *harness) {
		for number := range 6 {
			p, s := h.connect()
			equal(t, "loop number", s.loop, number%3)
			equal(t, "owner", s.conn.loop, h.group.Loop(s.loop))
			equal(t, "remote address", s.conn.RemoteAddr(), socket.Local(p.fd))
			h.echo(p, framesOf(10, 20<<10))
		}
	})
}

func TestCloseSendsLastRepliesAndFreesThePort(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		s.conn.Write([]byte("last"))
		h.closeLoops()
		equal(t, "closed", s.closed, true)
		must(t, h.listener.Close())
		// Listen would hide a delay by retrying.
		fd, err := socket.Listen(net.TCPAddrFromAddrPort(h.listener.Addr()), 1, 0, 0)
		must(t, err)
		equal(t, "a second close is refused", errors.Is(h.listener.Close(), net.ErrClosed), true)
		must(t, unix.Close(fd))
		for deadline := time.Now().Add(patience); !p.ended && time.Now().Before(deadline); {
			p.pump()
		}
		equal(t, "the peer saw the end", p.ended, true)
		equal(t, "reply", string(p.inbox), "last")
	})
}

func TestCloseLeaksNoDescriptor(t *testing.T) {
	shrinkRings(t)
	openDescriptors(t) // starts the runtime's poller, which has descriptors of its own
	before := openDescriptors(t)
	eachBackend(t, Options{Loops: 2}, func(_ *testing.T, h *harness) {
		h.connect()
		for range 40 {
			h.dial()
		}
		h.turn(0)
		h.loop.Wait(0) // leaves accepted sockets undispatched
	})
	equal(t, "open descriptors", openDescriptors(t), before)
}

func TestClosedLoopLeavesItsFormerDescriptorsAlone(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		stranger := fileOf(t, nil)
		former := h.loop.wakeFD
		h.loop.Close()
		reused, err := unix.FcntlInt(stranger.Fd(), unix.F_DUPFD_CLOEXEC, former)
		must(t, err)
		h.loop.Wake()
		h.loop.Close()
		must(t, unix.Close(reused))
		info, err := stranger.Stat()
		must(t, err)
		equal(t, "bytes written", info.Size(), 0)
	})
}

func TestAcceptingRestsWhileDescriptorsAreShort(t *testing.T) {
	const childMark = "NETPOLL_TEST_CHILD"
	if os.Getenv(childMark) == "" { // the limit is per process
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), childMark+"=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: 64}))
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		established, _ := h.connect()
		late := h.dial()
		var hoard []int
		for fd, err := unix.Dup(late.fd); err == nil; fd, err = unix.Dup(late.fd) {
			hoard = append(hoard, fd)
		}
		h.until("a warning", func() bool { return strings.Contains(h.log.String(), unix.EMFILE.Error()) })
		h.settle()
		h.echo(established, framesOf(5))
		equal(t, "sessions", len(h.sessions), 1)
		for _, fd := range hoard {
			must(t, unix.Close(fd))
		}
		h.advance(sweepInterval)
		h.echo(late, framesOf(5))
	})
}
