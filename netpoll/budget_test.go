package netpoll

import (
	"errors"
	"slices"
	"testing"
	"time"
)

const (
	tightBudget = 1 << 20
	// Two frames of this size do not fit into tightBudget together.
	bulkyFrame = 500 << 10
)

// stall leaves a connection one byte short of a frame.
func (h *harness) stall(size int) (*peer, *session) {
	p, s := h.connect()
	stream := framesOf(size)
	p.send(stream[:len(stream)-1])
	h.until("all but a byte", func() bool { return len(s.conn.in.partial) == size-1 })
	return p, s
}

// queueUp leaves a connection waiting for memory, and returns the frame that it is sending.
func (h *harness) queueUp(size int) (*peer, *session, []byte) {
	p, s := h.connect()
	stream := framesOf(size)
	p.send(stream)
	h.until("a wait for memory", func() bool { return s.conn.in.grant == grantAwaited })
	return p, s, stream
}

func TestBudgetIsGrantedInOrder(t *testing.T) {
	eachBackend(t, Options{BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
		p, holder := h.connect()
		holder.holds = true
		h.echo(p, framesOf(bulkyFrame))
		var order []int
		// The second is above the whole budget, and the third would fit at once.
		for number, size := range []int{bulkyFrame, 3 * tightBudget, 20 << 10} {
			_, s, _ := h.queueUp(size)
			s.onFrame = func() { order = append(order, number) }
		}
		h.settle()
		equal(t, "frames before the release", len(order), 0)
		holder.releaseHeld()
		h.until("every frame", func() bool { return len(order) == 3 })
		equal(t, "order", [3]int(order), [3]int{0, 1, 2})
		equal(t, "budget in use", h.loop.budget.large.Used(), 0)
	})
}

func TestEmptyFramesAreCharged(t *testing.T) {
	eachBackend(t, Options{BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		s.holds = true
		stream := framesOf(make([]int, 2000)...)
		p.send(stream)
		h.until("a wait for memory", h.loop.budget.small.contended)
		equal(t, "frames", s.frames, tightBudget/8/frameOverheadBytes)
		s.holds = false
		s.releaseHeld()
		h.expect(p, stream)
	})
}

func TestSmallFramesPassWhileLargeOnesStall(t *testing.T) {
	eachBackend(t, Options{BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
		h.stall(bulkyFrame)
		_, waiter, _ := h.queueUp(bulkyFrame)
		p, _ := h.connect()
		h.echo(p, framesOf(0, 100, smallFrameBytes))
		equal(t, "large frames", waiter.frames, 0)
	})
}

func TestStalledSenderIsThrownOutOnlyUnderContention(t *testing.T) {
	eachBackend(t, Options{BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
		// At the required rate, the bytes that it did send would pay for half a minute.
		_, staller := h.stall(8 << 20)
		h.advance(sweepInterval)
		h.advance(2 * frameGrace)
		equal(t, "closed while nobody waits", staller.closed, false)

		p, _ := h.connect()
		stream := framesOf(bulkyFrame)
		p.send(stream)
		h.until("contention", func() bool { return h.loop.budget.large.contended() || staller.closed })
		h.advance(sweepInterval)
		equal(t, "thrown out as too slow", errors.Is(staller.closeReason, errTooSlow), true)
		h.expect(p, stream)
	})
}

func TestSteadySenderOutlastsItsGrace(t *testing.T) {
	eachBackend(t, Options{BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
		const piece = 2 * frameBytesPerSecond
		p, s := h.connect()
		stream := framesOf(6 * piece)
		for sent := 0; sent+piece < len(stream); sent += piece {
			p.send(stream[sent : sent+piece])
			h.until("the piece", func() bool { return len(s.conn.in.partial) == sent+piece-lengthBytes })
			if sent == 0 {
				h.queueUp(bulkyFrame)
			}
			h.advance(time.Second)
		}
		p.send(stream[6*piece:])
		h.expect(p, stream)
		equal(t, "closed", s.closed, false)
	})
}

func TestLeavingGivesUpTheBudget(t *testing.T) {
	for name, leave := range map[string]func(*Conn){"abort": (*Conn).Abort, "shutdown": (*Conn).Shutdown} {
		t.Run(name, func(t *testing.T) {
			eachBackend(t, Options{BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
				deaf, holder := h.stall(bulkyFrame)
				_, waiter, _ := h.queueUp(bulkyFrame)
				p, _, stream := h.queueUp(bulkyFrame)
				deaf.deaf = true
				holder.conn.Write(noise(1 << 20))
				leave(waiter.conn)
				leave(holder.conn)
				h.turn(0)
				equal(t, "still waiting", h.loop.budget.large.contended(), false)
				h.expect(p, stream)
				equal(t, "frames of those who left", holder.frames+waiter.frames, 0)
			})
		})
	}
}

func TestBacklogOfPausedFloodersIsBounded(t *testing.T) {
	eachBackend(t, Options{BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
		const flooders = 150
		stream := framesOf(slices.Repeat([]int{4000}, 32)...)
		for range flooders {
			_, s := h.connect()
			s.conn.Pause()
		}
		for _, p := range h.peers {
			p.send(stream)
		}
		budget := &h.loop.budget
		h.until("thrift", func() bool { return budget.thrifty })
		h.settle()
		oneRead := int64(scratchBytes)
		if h.group.Backend() == IOUring {
			oneRead = int64(uringSizes.Buffers * uringSizes.BufferBytes)
		}
		if bound := tightBudget/8 + oneRead + flooders*readAheadBytes; budget.backlog.Used() > bound {
			t.Errorf("the backlog is %d bytes, above %d", budget.backlog.Used(), bound)
		}

		newcomer, _ := h.connect()
		h.echo(newcomer, framesOf(10, bulkyFrame, 10))
		for _, s := range h.sessions {
			s.conn.Resume()
		}
		for _, p := range h.peers[:flooders] {
			h.expect(p, stream)
		}
		equal(t, "thrifty at the end", budget.thrifty, false)
	})
}
