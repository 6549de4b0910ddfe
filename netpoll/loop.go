package netpoll

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"millrace/internal/sys/invariants"
	"millrace/internal/sys/lending"
	"millrace/internal/sys/tally"
	"millrace/netpoll/internal/bufpool"
	"millrace/netpoll/internal/socket"
)

const (
	sweepInterval = time.Second

	// For this long after an event a loop sleeps without telling Go's scheduler. The scheduler would take its P away every
	// 10 ms, and after each time look for more to take every 20 µs. A collection or a preemption ends such a sleep by a signal.
	keepProcPeriod = 20 * time.Millisecond
)

var (
	errTooSlow         = errors.New("a frame arrived too slowly while others waited for its memory")
	errStillRestricted = errors.New("it has not authenticated in time")
)

// driver is what differs between the back ends.
type driver interface {
	startAccepting(*acceptor)
	// send writes data and calls writer.sent, at once or from a later dispatch.
	send(c *Conn, data []byte)
	// watch brings the kernel in line with reader.wantsInput and c.out.blocked.
	watch(c *Conn)
	// forget ends the kernel's interest in a connection that is about to be closed.
	forget(c *Conn)
	wait(timeout time.Duration, keepProc bool)
	// dispatch reports whether the wait had found anything.
	dispatch() bool
	close()
}

// Loop owns some connections. One thread drives it; only Wake is for other threads.
type Loop struct {
	owner   invariants.Owner
	claimed bool // whether owner is set

	options Options
	group   *Group
	number  int // in the group
	driver  driver

	allowedFrameBytes atomic.Int64 // see Group.AllowFrames

	conns     connTable
	acceptors []*acceptor
	sockets   *sockets // of the whole group
	changed   connList // have output, or need something from the kernel: handled by Wait
	ready     connList // have work for their session: handled by Dispatch

	buffers    bufpool.Pool
	plaintext  *[pieceBytes]byte   // on its way into or out of TLS
	scratch    *[scratchBytes]byte // on its way from a socket to a frame
	idleFrames []*Frame
	budget     budget         // of accepted connections
	output     *lending.Share // the copies that it holds for peers which have not taken them
	unmetered  budget         // of dialled ones: it never runs out

	clock     func() time.Time
	now       time.Time
	nextSweep time.Time
	lastEvent time.Time

	mailbox     mailbox
	prefetches  sync.WaitGroup
	handshakes  sync.WaitGroup
	lifetime    context.Context // ends at Close, and with it the dialling and the handshakes
	endLifetime context.CancelFunc

	_      [64]byte // those who wake the loop write to the lock below; keep it off the lines that each turn uses
	wakeFD int
	wakeMu sync.RWMutex // keeps a late Wake from writing to a descriptor that was reused
}

// mailbox carries the few functions that other threads post.
type mailbox struct {
	hasMail atomic.Bool
	mu      sync.Mutex
	posted  []func()
	closed  bool
}

func newLoop(options Options, group *Group) (*Loop, error) {
	wakeFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	l := &Loop{options: options, group: group, number: len(group.loops), sockets: group.sockets, wakeFD: wakeFD, clock: time.Now, now: time.Now()}
	l.nextSweep = l.now.Add(sweepInterval)
	l.budget, l.output = group.pools.newBudget(l.Wake), group.pools.output.NewShare(l.Wake)
	l.buffers.Limit(group.pools.idleBuffers.NewShare(l.Wake))
	switch options.Backend {
	case IOUring:
		l.driver, err = newUringDriver(l)
	case Epoll:
		l.driver, err = newEpollDriver(l)
	default:
		err = fmt.Errorf("there is no back end named %q", options.Backend)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(wakeFD))
	}
	l.plaintext, l.scratch = new([pieceBytes]byte), new([scratchBytes]byte)
	l.unmetered = newPools(math.MaxInt64, 0, 1).newBudget(l.Wake)
	l.lifetime, l.endLifetime = context.WithCancel(context.Background())
	return l, nil
}

// Wait sends pending output, then sleeps until there is something to dispatch, Wake is called or
// the timeout passes. It may return early.
func (l *Loop) Wait(timeout time.Duration) {
	l.claimOrCheckOwner()
	for _, c := range l.changed.take() {
		c.isChanged = false
		c.sync()
	}
	if len(l.conns.byPlace) <= maxConnsCheckedEachTurn {
		l.checkMemory()
	}
	if excess := l.output.Excess(); excess > 0 {
		l.shedOutput(excess)
	}
	l.budget.balance()
	l.buffers.Repay()
	if len(l.ready.conns) > 0 || len(l.changed.conns) > 0 {
		timeout = 0
	}
	keepProc := l.now.Sub(l.lastEvent) < keepProcPeriod
	if keepProc {
		timeout = min(timeout, keepProcPeriod)
	}
	l.driver.wait(min(timeout, l.nextSweep.Sub(l.now)), keepProc)
}

// Dispatch passes to the sessions what Wait found.
func (l *Loop) Dispatch() {
	l.checkOwner()
	l.now = l.clock()
	l.serveReady()
	found := l.driver.dispatch()
	if found {
		l.lastEvent = l.now
	}
	if l.mailbox.hasMail.Load() {
		l.runPosted()
	}
	thriftChanged := l.budget.updateThrift()
	if thriftChanged {
		l.eachConn((*Conn).markChanged)
	}
	if !l.now.Before(l.nextSweep) {
		l.sweep()
	}
}

func (l *Loop) serveReady() {
	for _, c := range l.ready.take() {
		c.isReady = false
		c.serve()
	}
}

var wakeIncrement = [8]byte{1}

// Wake ends the current or the next Wait. Any goroutine may call it, even after Close.
func (l *Loop) Wake() {
	l.wakeMu.RLock()
	defer l.wakeMu.RUnlock()
	tally.Count(tally.WakeUp)
	tally.Wrote(&l.wakeMu)
	// Nobody reads the counter: both back ends watch for its edges. The write never waits, so Go's scheduler is not told of it.
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(l.wakeFD), uintptr(unsafe.Pointer(&wakeIncrement)), uintptr(len(wakeIncrement)))
}

// post runs a function on the loop's thread, and reports false if the loop is closed.
func (l *Loop) post(run func()) bool {
	m := &l.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return false
	}
	m.posted = append(m.posted, run)
	hadMail := m.hasMail.Swap(true)
	if !hadMail {
		l.Wake()
	}
	return true
}

func (l *Loop) runPosted() {
	m := &l.mailbox
	m.mu.Lock()
	posted := m.posted
	m.posted = nil
	m.hasMail.Store(false)
	m.mu.Unlock()
	for _, run := range posted {
		run()
	}
}

func (l *Loop) adopt(fd int, t *encryption, budget *budget, open func(*Conn) Session) {
	c := &Conn{loop: l, budget: budget, fd: fd, tls: t, peer: socket.Peer(fd), lastActive: l.now}
	l.conns.add(c)
	c.session = open(c)
	c.markChanged()
	if t != nil {
		t.wire.Conn, t.wire.owner = nil, c
		c.asReader().decrypt(nil) // what came in along with the handshake
	}
}

func (l *Loop) eachConn(visit func(*Conn)) {
	for _, c := range l.conns.byPlace {
		if c != nil {
			visit(c)
		}
	}
}

// sweep enforces the deadlines, which are all coarse.
func (l *Loop) sweep() {
	l.nextSweep = l.now.Add(sweepInterval)
	l.checkMemory()
	l.buffers.Trim()
	for _, a := range l.acceptors {
		if a.resting {
			a.resting = false
			l.driver.startAccepting(a)
		}
	}
	contended, stalled := l.budget.large.Wanted(), false
	l.eachConn(func(c *Conn) {
		overdue := c.in.checkProgress(l.now)
		idle := l.options.IdleTimeout > 0 && l.now.Sub(c.lastActive) > l.options.IdleTimeout
		switch {
		case overdue && contended && !c.dialled():
			c.close(errTooSlow)
			stalled = true
		case c.restriction.maxFrameBytes > 0 && l.now.After(c.restriction.deadline):
			c.close(errStillRestricted)
		case idle && !c.dialled():
			c.close(nil)
		case c.state == stateLingering:
			c.markChanged() // no event tells of the last acknowledgement
		}
	})
	if stalled {
		l.budget.large.favourNewest()
	}
}

// Close writes what the sockets take at once and closes every connection. If the loop ever ran,
// Close belongs on its thread.
func (l *Loop) Close() {
	l.checkOwner()
	if l.mailbox.closed {
		return
	}
	if l.conns.generation > 0 {
		l.Wait(0)
	}
	l.prefetches.Wait()
	l.mailbox.mu.Lock()
	l.mailbox.closed = true
	l.mailbox.mu.Unlock()
	l.endLifetime()
	l.handshakes.Wait()
	l.runPosted()
	l.eachConn(func(c *Conn) {
		// The peer sees an orderly end ahead of the reset that unread input would bring.
		_ = unix.Shutdown(c.fd, unix.SHUT_WR)
		c.close(nil)
		c.sync()
	})
	l.serveReady()
	l.budget.balance()
	l.checkMemory()
	l.owner.Release()
	l.closeDescriptors()
}

func (l *Loop) closeDescriptors() {
	l.driver.close()
	l.wakeMu.Lock()
	defer l.wakeMu.Unlock()
	_ = unix.Close(l.wakeFD)
	l.wakeFD = -1
}

// connList is a list that can grow while its former content is being worked through.
type connList struct{ conns, spare []*Conn }

// take empties the list. The result is valid until the next take.
func (list *connList) take() []*Conn {
	clear(list.spare)
	list.conns, list.spare = list.spare[:0], list.conns
	return list.spare
}
