package netpoll

import (
	"math/rand/v2"
	"testing"
)

// nomad moves its session on to the next loop whenever it is told to.
type nomad struct {
	*session
	loops, arrivals int
	away            bool
}

func newNomad(s *session) *nomad { return &nomad{session: s, loops: len(s.conn.loop.group.loops)} }

func (n *nomad) moveOn() {
	equal(n.t, "a frame came on the way", n.away, false)
	equal(n.t, "the move was accepted", n.conn.MoveTo((n.conn.loop.number+1)%n.loops, n), true)
}

func (n *nomad) Left() { n.away = true }

func (n *nomad) Arrived(loop int) {
	equal(n.t, "left before it arrived", n.away, true)
	equal(n.t, "the loop", n.conn.loop.number, loop)
	n.away = false
	n.arrivals++
}

const nomadFrames = 200

func mixedFrames() []byte {
	random, sizes := rand.New(rand.NewPCG(3, 4)), make([]int, nomadFrames)
	for i := range sizes {
		sizes[i] = random.IntN(1 << random.IntN(19))
	}
	return framesOf(sizes...)
}

func TestAStreamSurvivesAMoveAfterEveryFrame(t *testing.T) {
	for _, budget := range []int64{256 << 10, 256 << 20} {
		eachBackend(t, Options{Loops: 3, BudgetBytes: budget}, func(_ *testing.T, h *harness) {
			p, s := h.connect()
			n := newNomad(s)
			s.onFrame = n.moveOn
			h.echo(p, mixedFrames())
			h.until("the last move", func() bool { return n.arrivals == nomadFrames })
		})
	}
}

func TestATLSStreamSurvivesAMoveAfterEveryFrame(t *testing.T) {
	eachBackendWithTLS(t, Options{Loops: 3}, func(_ *testing.T, h *tlsHarness) {
		client, s := h.connect()
		n := newNomad(s)
		s.onFrame = n.moveOn
		h.echoes(client, mixedFrames())
		h.until("the last move", func() bool { return n.arrivals == nomadFrames })
	})
}

func TestAMoveDoesNotWaitForThePeerToRead(t *testing.T) {
	eachBackend(t, Options{Loops: 2}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		p.deaf = true
		n, content := newNomad(s), noise(2<<20)
		s.conn.Write(content[:1<<20])
		s.conn.WriteFile(h.lend(fileOf(t, content)), 1<<20, 1<<20)
		h.until("a full socket", func() bool { return s.conn.out.blocked })
		h.settle()
		n.moveOn()
		h.until("the move", func() bool { return n.arrivals == 1 })
		equal(t, "output left behind", h.loop.output.Used(), 0)
		p.deaf = false
		h.expect(p, content)
	})
}

func TestInputThatHasEndedMovesAlong(t *testing.T) {
	eachBackend(t, Options{Loops: 2}, func(_ *testing.T, h *harness) {
		p, s := h.connect()
		s.onFrame = newNomad(s).moveOn
		stream := framesOf(10, 20, 30)
		p.send(stream)
		h.halfClose(p)
		h.expect(p, stream)
		h.expectClose(p, s)
	})
}

func TestAConnectionStaysIfItCannotMove(t *testing.T) {
	eachBackend(t, Options{Loops: 2}, func(t *testing.T, h *harness) {
		p, s := h.connect()
		n := newNomad(s)
		n.moveOn()
		s.conn.Shutdown()
		h.expectClose(p, s)
		equal(t, "left after a shutdown", n.away || n.arrivals > 0, false)

		_, s = h.stall(bulkyFrame)
		equal(t, "moved within a frame", s.conn.MoveTo(0, newNomad(s)), false)

		p, s = h.connect()
		n = newNomad(s)
		h.group.Loop(1).Close()
		h.group.loops = h.group.loops[:1:2]
		s.conn.move = move{h.group.loops[:2][1], n}
		s.conn.markChanged()
		h.until("the return from a closed loop", func() bool { return n.arrivals == 1 })
		h.echo(p, framesOf(10))
	})
}
