package netpoll

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// edgeSizes lie at the thresholds of the framing and of both back ends' buffers.
var edgeSizes = []int{
	0, 1, 3, 4, 255, 256, 257, smallFrameBytes - 1, smallFrameBytes, smallFrameBytes + 1,
	uringSizes.BufferBytes - lengthBytes, uringSizes.BufferBytes, scratchBytes - lengthBytes, scratchBytes + 1, 300 << 10,
}

func TestFramesSurviveAnySplit(t *testing.T) {
	// The small budget makes frames wait for memory and turns thrift on and off.
	for _, budget := range []int64{64 << 10, 256 << 20} {
		t.Run(fmt.Sprint("budget=", budget), func(t *testing.T) {
			eachBackend(t, Options{BudgetBytes: budget}, func(t *testing.T, h *harness) {
				for seed := range uint64(20) {
					t.Log("seed", seed)
					echoInPieces(h, rand.New(rand.NewPCG(seed, 0)))
				}
			})
		})
	}
}

func echoInPieces(h *harness, random *rand.Rand) {
	const frames = 12
	p, s := h.connect()
	s.holds = true
	s.onFrame = func() {
		if random.IntN(3) == 0 {
			s.conn.Pause()
		}
	}
	var stream []byte
	var cuts []int
	for range frames {
		size := edgeSizes[random.IntN(len(edgeSizes))]
		for _, offset := range []int{0, 1, 2, 3, 4, 5, readAheadBytes - 1, readAheadBytes, size + 3, random.IntN(size + 1)} {
			if offset < size+lengthBytes && random.IntN(4) == 0 {
				cuts = append(cuts, len(stream)+offset)
			}
		}
		stream = append(stream, framesOf(size)...)
	}
	slices.Sort(cuts)
	letGo := func() {
		if random.IntN(2) == 0 {
			s.releaseHeld()
			s.conn.Resume()
		}
	}
	sent := 0
	for _, cut := range append(cuts, len(stream)) {
		p.send(stream[sent:cut])
		sent = cut
		h.turn(0)
		letGo()
	}
	h.until("every frame", func() bool { letGo(); return s.frames == frames })
	h.expect(p, stream)
	s.releaseHeld()
	p.close()
}

func TestAConnectionMovesBetweenBulkAndSmallFrames(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		for range 3 {
			h.echo(p, framesOf(10, bulkFrameBytes, 0, 300<<10))
			equal(t, "read in place after a large frame", s.conn.asReader().sendsBulk(), true)
			h.echo(p, framesOf(slices.Repeat([]int{100}, bulkPatienceFrames)...))
			equal(t, "read in place after many small frames", s.conn.asReader().sendsBulk(), false)
		}
		h.echo(p, framesOf(bulkFrameBytes))
		h.halfClose(p)
		h.expectClose(p, s)
	})
}

func TestEmptyAndLargestFrames(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		h.echo(p, framesOf(0))
		h.echo(p, framesOf(0, maxTestFrame, 0))
		equal(t, "frames", s.frames, 4)
	})
}

func TestBadLengthEndsOnlyItsConnection(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		neighbour, _ := h.connect()
		for _, length := range []int{-1, math.MinInt32, math.MaxInt32, maxTestFrame + 1} {
			p, s := h.connect()
			// The peer reads only after it has written all, and its replies overfill its own socket.
			earlier := framesOf(10, 0, 200<<10)
			p.deaf = true
			p.send(slices.Concat(earlier, lengthOf(length), noise(1<<20)))
			h.until("the peer to send all", func() bool { return len(p.outbox) == 0 })
			p.deaf = false
			h.until("the last reply to leave", func() bool { return s.conn.state > stateDraining })
			p.send(noise(100))
			h.expect(p, earlier)
			h.expectClose(p, s)
			equal(t, "a reason was given", s.endReason != nil, true)
			h.echo(neighbour, framesOf(5))
		}
	})
}

func TestLengthAloneEarnsNoMemory(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		in := &s.conn.in
		p.send(lengthOf(maxTestFrame))
		h.until("the length", func() bool { return in.backlog.Len() == lengthBytes })
		equal(t, "frame buffer", cap(in.partial), 0)
		equal(t, "budget in use", h.loop.budget.large.Used(), 0)

		const arrived = 100 << 10
		p.send(noise(arrived))
		h.until("the first bytes", func() bool { return len(in.partial) == arrived })
		equal(t, "the buffer is in step with the bytes", cap(in.partial) <= 5*arrived, true)
	})
}

func TestPauseStopsAFloodAndResumeLosesNothing(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		s.onFrame = s.conn.Pause
		stream := framesOf(slices.Repeat([]int{1000}, 8000)...)
		p.send(stream)
		for want := 1; want <= 3; want++ {
			h.until("a frame", func() bool { return s.frames >= want })
			h.settle()
			equal(t, "frames", s.frames, want)
			equal(t, "the peer is held up", len(p.outbox) > 0, true)
			s.conn.Resume()
		}
		s.onFrame = nil
		h.expect(p, stream)
	})
}

func TestHalfCloseDeliversWhatCameBefore(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		for _, cutShort := range [][]byte{nil, {0, 0}, framesOf(100)[:50], framesOf(1 << 20)[:20<<10]} {
			p, s := h.connect()
			s.conn.Pause()
			whole := framesOf(7, 0, 900)
			p.send(slices.Concat(whole, cutShort))
			h.halfClose(p)
			h.settle()
			equal(t, "ended while paused", s.ended, false)
			s.conn.Resume()
			h.expect(p, whole)
			h.expectClose(p, s)
			equal(t, "input ended in good order", s.ended && s.endReason == nil && p.err == 0, true)
		}
	})
}

func TestResetClosesTheSession(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		p.send(framesOf(1 << 20)[:50<<10])
		h.until("the frame to begin", func() bool { return s.conn.in.partial != nil })
		must(t, unix.SetsockoptLinger(p.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
		p.close()
		h.until("the close", func() bool { return s.closed })
		equal(t, "frames", s.frames, 0)
		equal(t, "reason", s.closeReason, nil)
	})
}

func TestSmallFramesAllocateNothing(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		p, _ := h.connect()
		stream := framesOf(100, 100, 3000)
		allocations := testing.AllocsPerRun(200, func() {
			p.inbox = p.inbox[:0]
			p.send(stream)
			h.until("the echo", func() bool { return len(p.inbox) == len(stream) })
		})
		equal(t, "allocations per round trip", allocations, 0)
		equal(t, "echoed", bytes.Equal(p.inbox, stream), true)
	})
}
