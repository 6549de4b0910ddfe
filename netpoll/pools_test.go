package netpoll

import (
	"errors"
	"slices"
	"testing"
	"time"
)

// manyLoops would each have a tenth of bulkyFrame, if tightBudget were split evenly.
const manyLoops = 12

func TestOneLoopUsesNearlyAllOfTheBudgetAndGivesItBack(t *testing.T) {
	eachBackend(t, Options{Loops: manyLoops, BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
		const size, all = 16 << 10, tightBudget / 8 * 5
		p, s := h.connect()
		s.holds = true
		stream := framesOf(slices.Repeat([]int{size}, 100)...)
		p.send(stream)
		h.until("a wait for memory", h.loop.budget.large.contended)
		if used := h.loop.budget.large.Used(); used < all/10*9 || used > all {
			t.Errorf("the loop has %d bytes of %d", used, all)
		}

		// The other loop has its turn, although this one always has a frame waiting.
		other, waiter, otherStream := h.queueUp(bulkyFrame)
		waiter.onFrame = func() { equal(t, "the first loop had finished", s.frames == 100, false) }
		s.holds = false
		s.releaseHeld()
		h.expect(other, otherStream)
		h.expect(p, stream)
	})
}

func TestAStalledSenderIsThrownOutForAnotherLoop(t *testing.T) {
	for _, size := range []int{bulkyFrame, 3 * tightBudget} {
		eachBackend(t, Options{Loops: 3, BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
			_, staller := h.stall(size)
			p, _, stream := h.queueUp(size)
			small, _ := h.connect()
			h.echo(small, framesOf(100))
			h.advance(sweepInterval)
			h.advance(2 * frameGrace)
			equal(t, "thrown out as too slow", errors.Is(staller.closeReason, errTooSlow), true)
			h.expect(p, stream)
		})
	}
}

func TestAFrameThatWaitsHoldsUpNoOtherLoopWhileThereIsRoom(t *testing.T) {
	eachBackend(t, Options{Loops: 3, BudgetBytes: tightBudget}, func(_ *testing.T, h *harness) {
		p, holder := h.connect()
		holder.holds = true
		h.echo(p, framesOf(bulkyFrame))
		large, _, stream := h.queueUp(bulkyFrame)
		newcomer, _ := h.connect()
		h.echo(newcomer, framesOf(50<<10))
		holder.releaseHeld()
		h.expect(large, stream)
	})
}

func TestStalledSendersOnEveryLoopCostANewcomerOneGracePeriod(t *testing.T) {
	eachBackend(t, Options{Loops: manyLoops, BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
		h.stall(bulkyFrame)
		for range 2*manyLoops - 2 {
			p, s := h.connect()
			p.send(framesOf(bulkyFrame)[:2*smallFrameBytes])
			h.until("a wait for memory", func() bool { return s.conn.in.grant == grantAwaited })
		}
		_, newcomer, _ := h.queueUp(50 << 10)
		h.advance(sweepInterval)
		h.advance(2 * frameGrace)
		h.until("the newcomer's frame", func() bool { return newcomer.frames == 1 || time.Since(newcomer.conn.in.queuedAt) > frameGrace })
		equal(t, "frames of the newcomer", newcomer.frames, 1)
	})
}

func TestALoopShedsBorrowedOutputWhenAnotherNeedsItsPart(t *testing.T) {
	eachBackend(t, Options{Loops: 2, OutputBytes: 8 << 20}, func(t *testing.T, h *harness) {
		var sessions []*session
		for range 4 {
			p, s := h.connect()
			p.deaf, sessions = true, append(sessions, s)
		}
		for _, s := range []*session{sessions[0], sessions[2]} {
			s.conn.Write(noise(7 << 19))
			h.settle()
		}
		equal(t, "thrown out within the budget", sessions[0].closed || sessions[2].closed, false)
		for _, s := range []*session{sessions[1], sessions[3]} {
			s.conn.Write(noise(3 << 19))
			h.settle()
		}
		equal(t, "one of the first loop's thrown out", errors.Is(sessions[0].closeReason, errUnread) != errors.Is(sessions[2].closeReason, errUnread), true)
		equal(t, "any of the second loop's closed", sessions[1].closed || sessions[3].closed, false)
	})
}

func TestFramesThatLingerHoldUpNoOther(t *testing.T) {
	eachBackend(t, Options{Loops: 2, BudgetBytes: tightBudget}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		s.holds = true
		h.echo(p, framesOf(10<<10, 10<<10))
		equal(t, "the first may linger", s.held[0].Linger(), true)
		equal(t, "the second may linger", s.held[1].Linger(), false)
		s.held[1].Release()
		s.held = s.held[:1]
		for range 2 {
			other, _ := h.connect()
			h.echo(other, framesOf(3*tightBudget))
		}
	})
}
