package netpoll

import (
	"time"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/uring"
)

var uringSizes = uring.Sizes{Submissions: 256, Completions: 4096, Buffers: 128, BufferBytes: 32 << 10}

// A tag is an operation in the top byte, a listener's descriptor or a connection's place in the next three, and a generation.
type uringOperation uint8

const (
	operationCancel uringOperation = iota
	operationWake
	operationAccept
	operationReceive
	operationSend
	operationWritable
)

func uringTag(operation uringOperation, subject int, generation uint32) uint64 {
	return uint64(operation)<<56 | uint64(subject)<<32 | uint64(generation)
}

func (c *Conn) uringTag(operation uringOperation) uint64 {
	return uringTag(operation, c.place, c.generation)
}

type receiveState uint8

const (
	receiveNone receiveState = iota
	receiveMultishot
	receivePolling // the loop reads the socket itself, when it is told to
	receiveCancelling
)

// uringState is what the kernel has in flight for a connection.
type uringState struct {
	receive          receiveState
	awaitingWritable bool
	halfClosed       bool // as seen by a poll
}

// uringDriver submits a turn's sends and re-arms in the one system call that also waits.
type uringDriver struct {
	loop    *Loop
	ring    *uring.Ring
	enabled bool
}

func newUringDriver(loop *Loop) (driver, error) {
	ring, err := uring.New(uringSizes)
	if err != nil {
		return nil, err
	}
	ring.WatchReadable(uringTag(operationWake, 0, 0), loop.wakeFD)
	return &uringDriver{loop: loop, ring: ring}, nil
}

// startAccepting only polls. A multishot accept would take descriptors for all who knock, before anybody could count them.
func (d *uringDriver) startAccepting(a *acceptor) {
	d.ring.AwaitReadable(uringTag(operationAccept, a.fd, 0), a.fd)
}

func (d *uringDriver) send(c *Conn, data []byte) {
	d.ring.Send(c.uringTag(operationSend), c.fd, data)
}

func (d *uringDriver) watch(c *Conn) {
	state, tag := &c.uring, c.uringTag(operationReceive)
	// A multishot receive takes all that arrives, and only into the ring's buffers.
	wanted, byHand := c.asReader().wantsInput(), c.budget.thrifty || c.asReader().sendsBulk()
	switch {
	case state.receive == receiveNone && wanted && byHand:
		state.receive = receivePolling
		d.ring.AwaitReadable(tag, c.fd)
	case state.receive == receiveNone && wanted:
		state.receive = receiveMultishot
		d.ring.Receive(tag, c.fd)
	case state.receive == receiveMultishot && (!wanted || byHand):
		state.receive = receiveCancelling
		d.cancel(tag)
	}
	if c.out.blocked && !state.awaitingWritable {
		state.awaitingWritable = true
		poll := d.ring.AwaitWritable
		if state.halfClosed {
			// A one-shot poll would report the half-close again on every turn.
			poll = d.ring.WatchWritable
		}
		poll(c.uringTag(operationWritable), c.fd)
	}
}

func (d *uringDriver) cancel(target uint64) { d.ring.Cancel(uringTag(operationCancel, 0, 0), target) }

func (d *uringDriver) forget(c *Conn) {
	if c.uring.receive != receiveNone {
		d.cancel(c.uringTag(operationReceive))
	}
	if c.uring.awaitingWritable {
		d.cancel(c.uringTag(operationWritable))
	}
}

func (d *uringDriver) wait(timeout time.Duration, keepProc bool) {
	if !d.enabled {
		d.enabled = true
		if err := d.ring.Enable(); err != nil {
			panic(err)
		}
	}
	d.ring.Wait(timeout, keepProc)
}

func (d *uringDriver) dispatch() (found bool) {
	for completion, ok := d.ring.Next(); ok; completion, ok = d.ring.Next() {
		found = true
		operation, subject := uringOperation(completion.Tag>>56), int(completion.Tag>>32)&(1<<24-1)
		switch {
		case operation == operationWake && !completion.More():
			d.ring.WatchReadable(completion.Tag, d.loop.wakeFD)
		case operation == operationAccept:
			d.accept(subject)
		case operation >= operationReceive:
			if c := d.loop.conns.byPlace[subject]; c != nil && c.generation == uint32(completion.Tag) {
				d.completed(c, operation, completion)
			}
			d.ring.Recycle(completion)
		}
	}
	return found
}

func (d *uringDriver) accept(listener int) {
	for _, a := range d.loop.acceptors {
		if a.fd != listener {
			continue
		}
		a.acceptSome()
		if !a.resting {
			d.startAccepting(a)
		}
	}
}

func (d *uringDriver) completed(c *Conn, operation uringOperation, completion uring.Completion) {
	state, errno := &c.uring, completion.Errno()
	switch operation {
	case operationReceive:
		switch {
		case state.receive == receivePolling:
			c.asReader().receive()
		case completion.Result > 0:
			c.asReader().received(d.ring.Received(completion))
		// Running out of buffers is routine: this dispatch recycles them, and the next Wait re-arms.
		case errno != unix.ENOBUFS && errno != unix.ECANCELED && errno != unix.EINTR && errno != unix.EAGAIN:
			c.asReader().receivedAll()
		}
		if !completion.More() {
			state.receive = receiveNone
		}
		if state.receive == receiveNone || c.asReader().sendsBulk() {
			c.markChanged()
		}
	case operationSend:
		c.asWriter().sent(max(int(completion.Result), 0), errno)
		if c.out.pendingBytes() > 0 || c.state != stateOpen {
			c.markChanged()
		}
	default:
		d.polled(c, completion)
	}
}

func (d *uringDriver) polled(c *Conn, completion uring.Completion) {
	onlyHalfClosed := completion.Result == unix.POLLRDHUP
	c.uring.halfClosed = c.uring.halfClosed || onlyHalfClosed
	switch {
	case !completion.More():
		c.uring.awaitingWritable = false
		c.asWriter().writable()
	case !onlyHalfClosed:
		d.cancel(completion.Tag) // its last completion resumes the output
	}
}

// close runs the cancellations first: a ring lets go of its sockets only some time after it is closed.
func (d *uringDriver) close() {
	for _, a := range d.loop.acceptors {
		d.cancel(uringTag(operationAccept, a.fd, 0))
	}
	for busy := d.enabled; busy; {
		d.ring.Wait(0, false)
		busy = false
		for completion, ok := d.ring.Next(); ok; completion, ok = d.ring.Next() {
			operation := uringOperation(completion.Tag >> 56)
			busy = busy || operation != operationWake
		}
	}
	_ = d.ring.Close()
}
