package netpoll

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
)

const maxFuzzFrame = 3 * smallFrameBytes

// wholeFrames is the framing's model: the prefix of stream that holds valid, complete frames.
func wholeFrames(stream []byte) (prefix []byte, badLength bool) {
	rest := stream
	for len(rest) >= lengthBytes {
		size := binary.BigEndian.Uint32(rest)
		if badLength = size > maxFuzzFrame; badLength || len(rest)-lengthBytes < int(size) {
			break
		}
		rest = rest[lengthBytes+size:]
	}
	return stream[:len(stream)-len(rest)], badLength
}

// FuzzFraming feeds a stream in pieces. Each step gives a piece's size, and whether to pause first.
func FuzzFraming(f *testing.F) {
	f.Add(framesOf(0, 1, 300), []byte{0, 1, 2})
	f.Add(framesOf(smallFrameBytes, smallFrameBytes+1, maxFuzzFrame), []byte{255, 7, 200})
	f.Add(slices.Concat(framesOf(5), lengthOf(-1), framesOf(5)), []byte{3, 40})
	f.Add(framesOf(9, maxFuzzFrame)[:9000], []byte{})
	f.Fuzz(func(t *testing.T, stream, steps []byte) {
		pools := newPools(maxFuzzFrame, 0, 1)
		l := &Loop{options: Options{MaxFrameBytes: maxFuzzFrame}, budget: pools.newBudget(nil), output: pools.output.NewShare(nil)}
		c := &Conn{loop: l, budget: &l.budget}
		s := &session{t: t, conn: c, holds: true}
		c.session = s
		var echoed []byte
		letGo := func() {
			for c.Resume(); len(l.ready.conns)+len(s.held)+c.out.bytes.Len() > 0; l.serveReady() {
				s.releaseHeld()
				echoed = append(echoed, c.out.bytes.Bytes()...)
				c.asWriter().sent(c.out.bytes.Len(), 0)
			}
		}
		rest := stream
		for _, step := range steps {
			if step%2 == 1 {
				c.Pause()
			} else {
				letGo()
			}
			count := min(len(rest), 1+int(step/2)*int(step/2))
			c.asReader().received(rest[:count])
			rest = rest[count:]
		}
		c.asReader().received(rest)
		c.asReader().receivedAll()
		letGo()

		want, badLength := wholeFrames(stream)
		equal(t, "frames match the model", bytes.Equal(echoed, want), true)
		equal(t, "ended", s.ended, true)
		equal(t, "ended for a bad length", s.endReason != nil, badLength)
		equal(t, "bytes still charged", l.budget.small.Used()+l.budget.large.Used()+l.budget.reserve.Used()+l.budget.backlog.Used(), 0)
	})
}
