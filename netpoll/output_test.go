package netpoll

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// clog returns a connection that is stuck within a range of the file.
func (h *harness) clog(file *os.File, length int) (*peer, *session) {
	p, s := h.connect()
	p.deaf = true
	s.conn.WriteFile(h.lend(file), 0, length)
	h.until("a full socket", func() bool { return s.conn.out.blocked })
	return p, s
}

func TestPeerThatNeverReadsIsHeldBack(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		const size = 4000
		p, s := h.connect()
		p.deaf = true
		stream := framesOf(slices.Repeat([]int{size}, 2000)...)
		p.send(stream)
		h.until("high water", func() bool { return s.conn.out.pendingBytes() > outputHighWaterBytes })
		h.settle()
		equal(t, "output is bounded", s.conn.out.pendingBytes() <= outputHighWaterBytes+lengthBytes+size, true)
		equal(t, "the peer is held up", len(p.outbox) > 0, true)
		neighbour, _ := h.connect()
		h.echo(neighbour, framesOf(5))
		p.deaf = false
		h.expect(p, stream)
	})
}

func TestBytesAndRangesReachASlowReaderInOrder(t *testing.T) {
	content := noise(3 * prefetchBytes)
	file := fileOf(t, content)
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		random := rand.New(rand.NewPCG(1, 2))
		p, s := h.clog(file, len(content))
		want := slices.Clone(content)
		firstWarmth := s.conn.out.ranges[0].warmUntil
		h.skew += 2 * warmPeriod
		p.deaf = false
		h.until("a prefetch", func() bool { return s.conn.out.ranges[0].warmUntil.After(firstWarmth) })
		for range 300 {
			size := random.IntN(1 << random.IntN(18))
			offset := random.IntN(len(content) - size)
			want = append(want, content[offset:offset+size]...)
			if random.IntN(2) == 0 {
				s.conn.Write(content[offset : offset+size])
			} else {
				s.conn.WriteFile(h.lendAnyWay(file, content), int64(offset), size)
			}
			for range random.IntN(6) {
				h.turn(0)
			}
			if random.IntN(30) == 0 {
				h.skew += 2 * warmPeriod
			}
		}
		h.expect(p, want)
		equal(t, "a sent file is kept", slices.ContainsFunc(h.files, func(f *countedFile) bool { return f.releases == 0 }), false)
	})
}

func TestPrefetchesThatHangHoldUpNoOtherDisk(t *testing.T) {
	onHungDisk, err := unix.Eventfd(0, unix.EFD_CLOEXEC) // It shares its filesystem with no file.
	must(t, err)
	defer func() { must(t, unix.Close(onHungDisk)) }()
	for places := prefetchersOf(onHungDisk); len(places) < cap(places); {
		places <- struct{}{}
		defer func() { <-places }()
	}
	content := noise(3 * prefetchBytes)
	file := fileOf(t, content)
	eachBackend(t, Options{}, func(_ *testing.T, h *harness) {
		p, _ := h.clog(file, len(content))
		h.skew += 2 * warmPeriod
		p.deaf = false
		h.expect(p, content)
	})
}

func TestRangeBehindAnUnreportedSendRepeatsNothing(t *testing.T) {
	file := fileOf(t, []byte("range"))
	eachBackend(t, Options{}, func(_ *testing.T, h *harness) {
		p, s := h.connect()
		s.conn.Write([]byte("head "))
		h.loop.Wait(0)
		s.conn.WriteFile(h.lend(file), 0, len("range"))
		s.conn.Write([]byte(" tail"))
		h.expect(p, []byte("head range tail"))
	})
}

func TestHalfClosedSlowReaderLetsTheLoopSleep(t *testing.T) {
	content := noise(1 << 20)
	file := fileOf(t, content)
	eachBackend(t, Options{}, func(_ *testing.T, h *harness) {
		p, s := h.clog(file, len(content))
		h.halfClose(p)
		h.until("the end of input", func() bool { return s.ended })
		h.settle()
		p.deaf = false
		h.expect(p, content)
		h.expectClose(p, s)
	})
}

func TestFilesAreReleasedHoweverAConnectionEnds(t *testing.T) {
	const length = 2 << 20
	file := fileOf(t, noise(length))
	prefetch := func(h *harness, s *session) {
		h.skew += 2 * warmPeriod
		h.turn(0)
		s.conn.asWriter().writable()
		h.loop.Wait(0)
		equal(h.t, "prefetching", s.conn.out.prefetching, true)
	}
	for name, end := range map[string]func(*harness, *peer, *session){
		"abort":      func(_ *harness, _ *peer, s *session) { s.conn.Abort() },
		"peer gone":  func(_ *harness, p *peer, _ *session) { p.close() },
		"loop close": func(h *harness, _ *peer, _ *session) { h.closeLoops() },
		"abort in a prefetch": func(h *harness, _ *peer, s *session) {
			prefetch(h, s)
			s.conn.Abort()
		},
		"loop close in a prefetch": func(h *harness, _ *peer, s *session) {
			prefetch(h, s)
			h.closeLoops()
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachBackend(t, Options{}, func(t *testing.T, h *harness) {
				p, s := h.clog(file, length)
				s.conn.WriteFile(h.lend(file), 0, length)
				equal(t, "early releases", h.files[0].releases+h.files[1].releases, 0)
				end(h, p, s)
				h.until("the releases", func() bool { return s.closed && h.files[0].releases+h.files[1].releases == 2 })
				late := h.lend(file)
				s.conn.WriteFile(late, 0, length)
				equal(t, "releases of a late file", late.releases, 1)
			})
		})
	}
}

func TestFaultyFileIsTheReasonForTheClose(t *testing.T) {
	short := fileOf(t, []byte("short"))
	writeOnly, err := os.OpenFile(short.Name(), os.O_WRONLY, 0)
	must(t, err)
	defer func() { must(t, writeOnly.Close()) }()
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		for file, want := range map[*os.File]error{short: errFileEnded, writeOnly: unix.EBADF} {
			p, s := h.connect()
			s.conn.WriteFile(h.lend(file), 0, 100)
			h.expectClose(p, s)
			if !errors.Is(s.closeReason, want) {
				t.Errorf("closed for %v, want %v", s.closeReason, want)
			}
		}
	})
}

func TestShutdownEndsThoughThePeerStaysConnected(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		s.onFrame = s.conn.Shutdown
		first := framesOf(1 << 20)
		p.send(slices.Concat(first, framesOf(1, 100<<10)))
		h.expect(p, first)
		h.until("the close", func() bool { h.skew += 100 * time.Millisecond; return s.closed && p.ended })
		equal(t, "frames", s.frames, 1)
	})
}
