package netpoll

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"millrace/netpoll/internal/bufpool"
)

const (
	lengthBytes = 4
	// smallFrameBytes of a frame must arrive before it is given memory: a length alone earns none.
	smallFrameBytes = 8 << 10
	// readAheadBytes is how much a connection may have waiting before its socket is left alone.
	readAheadBytes = lengthBytes + smallFrameBytes

	// While others wait for memory, a frame may fall behind this rate by the grace period at most.
	frameGrace          = 3 * time.Second
	frameBytesPerSecond = 256 << 10
)

// Frame is one message, without its length prefix.
type Frame struct {
	loop    *Loop
	account *account
	bytes   []byte
	lingers bool
}

// Bytes returns the content. Any thread may read and change it, until Release.
func (f *Frame) Bytes() []byte { return f.bytes }

// Linger reports whether the frame may be kept until its reply, however long that takes, without holding up any other.
// Call it once at most, on the loop's thread.
func (f *Frame) Linger() bool {
	f.loop.checkOwner()
	a, bytes := f.account, charge(len(f.bytes))
	f.lingers = a.lingering+bytes <= a.maxLingering
	if f.lingers {
		a.lingering += bytes
	}
	return f.lingers
}

// Release returns the frame's memory to the budget. Call it once, on the loop's thread.
func (f *Frame) Release() {
	l := f.loop
	l.checkOwner()
	f.account.noteLent(-charge(len(f.bytes)))
	if f.lingers {
		f.account.lingering -= charge(len(f.bytes))
		f.lingers = false
	}
	f.account.refund(len(f.bytes))
	l.buffers.Put(f.bytes)
	f.bytes = nil
	l.idleFrames = append(l.idleFrames, f)
}

func (l *Loop) newFrame(bytes []byte, account *account) *Frame {
	account.noteLent(charge(len(bytes)))
	last := len(l.idleFrames) - 1
	if last < 0 {
		return &Frame{loop: l, account: account, bytes: bytes}
	}
	frame := l.idleFrames[last]
	l.idleFrames = l.idleFrames[:last]
	frame.bytes, frame.account = bytes, account
	return frame
}

type grantState uint8

const (
	grantNone grantState = iota
	grantAwaited
	grantHeld
)

// input turns a connection's bytes into frames.
type input struct {
	backlog bufpool.Queue // received, but not yet part of a frame

	frameBytes    int // the size of the next frame, once its grant is awaited or held
	grant         grantState
	account       *account // of that grant
	queuedAt      time.Time
	proven        bool      // it has sent a large frame whole
	bulkCredit    int       // see bulkPatienceFrames
	partial       []byte    // what has arrived of that frame; nil between frames
	deadline      time.Time // for more of it
	creditedBytes int       // how much of it has moved the deadline

	paused      bool
	peerDone    bool // the socket has nothing more to give
	ended       bool // nothing more will be framed but the backlog
	endReason   error
	endReported bool
}

// checkProgress credits the bytes since the last check, and reports whether the frame is overdue.
// Credit is capped, or a fast start would pay for minutes of silence, and old delays are forgiven.
func (in *input) checkProgress(now time.Time) (overdue bool) {
	if in.partial == nil {
		return false
	}
	earned := time.Duration(len(in.partial)-in.creditedBytes) * time.Second / frameBytesPerSecond
	left := min(in.deadline.Sub(now)+earned, frameGrace)
	in.deadline, in.creditedBytes = now.Add(max(left, 0)), len(in.partial)
	return left < 0
}

func (c reader) canUseInput() bool {
	return c.state == stateOpen && !c.in.ended && c.in.backlog.Len() < readAheadBytes
}

// wantsInput reports whether the socket should be read. After Shutdown its input is thrown away,
// because a peer may not read its replies until it has written all it has.
func (c reader) wantsInput() bool {
	if c.state == stateOpen {
		return c.canUseInput()
	}
	return c.state < stateClosing && !c.in.peerDone
}

// readLimit is the most that the next read should take.
func (c reader) readLimit() int {
	switch {
	case !c.budget.short() || c.state != stateOpen:
		return math.MaxInt32
	case c.tls != nil:
		return c.tls.wire.record.missing() // less than a whole record is of no use
	case c.in.partial != nil:
		return c.in.frameBytes - len(c.in.partial)
	}
	return readAheadBytes - c.in.backlog.Len()
}

// received takes bytes from the back end, which may reuse them afterwards.
func (c reader) received(data []byte) {
	switch {
	case c.state != stateOpen || c.in.ended:
	case c.tls != nil:
		c.decrypt(data)
	default:
		c.receivedPlain(data)
	}
}

func (c reader) receivedPlain(data []byte) {
	c.lastActive = c.loop.now
	// A backlog is topped up only until it can be framed, so that the bulk of data is copied once.
	for len(data) > 0 && c.in.backlog.Len() > 0 && c.canUseInput() {
		count := min(len(data), readAheadBytes-c.in.backlog.Len())
		c.pushBacklog(data[:count])
		data = data[count:]
		c.drainBacklog()
	}
	if c.in.backlog.Len() == 0 && !c.in.ended {
		data = data[c.frameUp(data):]
	}
	if c.in.ended {
		c.drainBacklog()
	} else {
		c.pushBacklog(data)
	}
	if !c.wantsInput() {
		c.markChanged()
	}
}

// room is where a back end may receive the rest of a large frame in place. It then calls filled.
func (c reader) room() []byte {
	if c.state != stateOpen || c.tls != nil {
		return nil
	}
	return c.frameRoom()
}

func (c reader) frameRoom() []byte {
	partial := c.in.partial
	return partial[len(partial):min(cap(partial), c.in.frameBytes)]
}

func (c reader) filled(count int) {
	c.lastActive = c.loop.now
	c.in.partial = c.in.partial[:len(c.in.partial)+count]
	c.deliverIfWhole()
}

// receivedAll is the back end's report that the peer will send no more.
func (c reader) receivedAll() {
	c.in.peerDone = true
	c.endInput()
}

// endInput takes no more bytes. The frames in the backlog are still delivered.
func (c reader) endInput() {
	c.in.ended = true
	c.markChanged()
	c.markReady()
}

// revisitInput is for when something that held frames back has cleared.
func (c reader) revisitInput() {
	if c.in.backlog.Len() > 0 {
		c.markReady()
	}
}

func (c reader) pushBacklog(data []byte) {
	c.in.backlog.Push(&c.loop.buffers, data)
	c.budget.backlog.Add(int64(len(data)))
}

func (c reader) popBacklog(count int) {
	c.in.backlog.Pop(&c.loop.buffers, count)
	c.budget.backlog.Add(-int64(count))
}

func (c reader) drainBacklog() {
	in := &c.in
	wanted := c.wantsInput()
	c.popBacklog(c.frameUp(in.backlog.Bytes()))
	if c.wantsInput() != wanted {
		c.markChanged()
	}
	endIsUnreported := in.ended && !in.endReported && c.state == stateOpen
	if !endIsUnreported {
		return
	}
	framesMayFollow := in.backlog.Len() > 0 && c.heldBack()
	if !framesMayFollow {
		in.endReported = true
		c.dropInput()
		c.session.InputEnded(in.endReason)
	}
}

// heldBack reports whether something other than missing bytes keeps the next frame from starting.
func (c reader) heldBack() bool {
	return c.in.paused || c.isMoving() || c.in.grant == grantAwaited || c.out.pendingBytes() > outputHighWaterBytes
}

// frameUp delivers the frames that data begins or completes, and returns how many bytes it used.
func (c reader) frameUp(data []byte) int {
	rest := data
	for c.state == stateOpen && len(rest) > 0 {
		if c.in.partial == nil {
			started := c.startFrame(rest)
			if !started {
				break
			}
			rest = rest[lengthBytes:]
		}
		count := min(len(rest), c.in.frameBytes-len(c.in.partial))
		c.extendFrame(rest[:count])
		rest = rest[count:]
		c.deliverIfWhole()
	}
	return len(data) - len(rest)
}

func (c reader) startFrame(data []byte) bool {
	in, l := &c.in, c.loop
	// A held grant is always used, or a peer that reads no replies could keep memory from others.
	mustWait := c.heldBack() && in.grant != grantHeld
	if mustWait || len(data) < lengthBytes {
		return false
	}
	size := int(int32(binary.BigEndian.Uint32(data)))
	limit := max(l.options.MaxFrameBytes, int(l.allowedFrameBytes.Load()))
	if c.dialled() {
		limit = math.MaxInt32
	} else if lower := c.restriction.maxFrameBytes; lower > 0 {
		limit = min(limit, lower)
	}
	if size < 0 || size > limit {
		in.endReason = fmt.Errorf("a frame claims %d bytes, and the limit is %d", size, limit)
		c.endInput()
		return false
	}
	if len(data)-lengthBytes < min(size, smallFrameBytes) {
		return false
	}
	if in.grant == grantNone {
		in.frameBytes = size
		c.budget.request(c.Conn)
	}
	if in.grant != grantHeld {
		return false
	}
	in.partial = l.buffers.Idle(size)
	if in.partial == nil {
		in.partial = l.buffers.Get(min(size, len(data)))
	}
	in.bulkCredit = max(in.bulkCredit-1, 0)
	if size >= bulkFrameBytes {
		in.bulkCredit = bulkPatienceFrames
	}
	if size > smallFrameBytes {
		in.deadline, in.creditedBytes = l.now.Add(frameGrace), 0
	}
	return true
}

// extendFrame grows the frame's buffer in step with the bytes that really arrive.
func (c reader) extendFrame(data []byte) {
	in, buffers := &c.in, &c.loop.buffers
	if needed := len(in.partial) + len(data); needed > cap(in.partial) {
		grown := append(buffers.Get(min(in.frameBytes, 4*needed)), in.partial...)
		buffers.Put(in.partial)
		in.partial = grown
	}
	in.partial = append(in.partial, data...)
}

func (c reader) deliverIfWhole() {
	if in := &c.in; len(in.partial) == in.frameBytes {
		frame := c.loop.newFrame(in.partial, in.account)
		in.proven = in.proven || in.frameBytes > smallFrameBytes
		in.partial, in.grant = nil, grantNone
		c.session.Frame(frame)
	}
}

func (c reader) dropInput() {
	in := &c.in
	switch in.grant {
	case grantAwaited:
		in.account.withdraw(c.Conn)
	case grantHeld:
		in.account.refund(in.frameBytes)
	case grantNone:
	}
	c.loop.buffers.Put(in.partial)
	in.partial, in.grant = nil, grantNone
	c.popBacklog(in.backlog.Len())
}
