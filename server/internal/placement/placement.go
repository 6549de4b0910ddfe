// Package placement decides which pinned thread serves a connection.
//
// A request for a partition of another thread costs a hand-off and a wake-up each way. So a connection whose requests
// mostly go to one thread moves there, unless that would give the thread too many connections or too much work.
// The package does no I/O and reads no clock.
package placement

import (
	"sync/atomic"
	"time"
)

// Several stands for the owner of a request whose partitions belong to more than one thread.
const Several = -1

const (
	// A request for the favourite thread adds one to its lead, and any other takes off dissentWeight. So the lead
	// grows only while over three quarters of the requests go there.
	dissentWeight = 3
	leadToMove    = 16

	// A connection rests after it has moved or has been refused, and for longer once it has been sent away.
	restMs          = 1000
	restAfterShedMs = 30_000

	// A thread takes a quarter more connections than the average, and this many beyond that.
	extraConns = 8

	// MeasureIntervalMs is how often a thread that is awake should call Measure.
	MeasureIntervalMs = 250
	// Even an idle thread wakes once a second, so one that has not measured for this long is stuck.
	stuckAfterMs = 3000
)

// load is a thread's use of its CPU, in thousandths.
type load = int32

const (
	fullLoad = 1000
	// A move may take a thread up to comfortableLoad, or to loadMargin above the thread that it relieves.
	comfortableLoad, loadMargin = 750, 100
	// A thread above overload sends connections that have moved in to one below calmLoad.
	overload, calmLoad = 900, 500
)

// Board is what the threads know of one another. It is written when a connection opens, moves or closes, and at each
// Measure, but never for a request. It is safe for concurrent use.
type Board struct{ threads []standing }

type standing struct {
	conns atomic.Int32 // with those that are on their way to it
	load  atomic.Int32 // with what those are expected to add

	measuredMs atomic.Int64
}

// NewBoard returns one for so many threads.
func NewBoard(threads int) *Board { return &Board{threads: make([]standing, threads)} }

// Thread is one thread's view of a board. It belongs to that thread.
type Thread struct {
	board    *Board
	number   int
	requests int64 // that were noted

	measuredMs int64
	usedCPU    time.Duration // by then
	shedsTo    int           // where the next guest goes; its own number while it is not overloaded
}

// Thread returns the view of the thread with that number.
func (b *Board) Thread(number int) Thread { return Thread{board: b, number: number, shedsTo: number} }

// HasPeers reports whether there is another thread to move to. If not, neither Note nor Measure need be called.
func (t *Thread) HasPeers() bool { return len(t.board.threads) > 1 }

// Trail is where a connection's requests have gone. It moves with the connection.
type Trail struct {
	countedAt int  // the thread whose conns include it
	isGuest   bool // it has moved to its partitions

	favourite, lead int
	leadSince       int64 // Thread.requests when the lead began
	restsUntilMs    int64
}

// Open counts a new connection.
func (t *Thread) Open(trail *Trail) {
	trail.countedAt = t.number
	t.board.threads[t.number].conns.Add(1)
}

// Close undoes Open, wherever the connection is now.
func (t *Thread) Close(trail *Trail) { t.board.threads[trail.countedAt].conns.Add(-1) }

// Settle ends a move that Note has asked for. The connection has arrived at this thread, or it stays here after all.
func (t *Thread) Settle(trail *Trail) { t.board.countAt(trail, t.number) }

func (b *Board) countAt(trail *Trail, number int) (conns int32) {
	b.threads[trail.countedAt].conns.Add(-1)
	trail.countedAt = number
	return b.threads[number].conns.Add(1)
}

// Note takes the thread that owns the partitions of a request, or Several. It returns the thread that should serve the connection.
func (t *Thread) Note(trail *Trail, owner int, nowMs int64) (server int) {
	t.requests++
	switch {
	case nowMs < trail.restsUntilMs:
		return t.number
	case trail.isGuest && t.shedsTo != t.number:
		return t.shed(trail, nowMs)
	case trail.lead > 0 && owner != trail.favourite:
		trail.lead = max(trail.lead-dissentWeight, 0)
		return t.number
	case owner == t.number || owner == Several:
		return t.number
	}
	if trail.lead == 0 {
		trail.favourite, trail.leadSince = owner, t.requests-1
	}
	trail.lead++
	if trail.lead < leadToMove {
		return t.number
	}
	return t.tryMove(trail, nowMs)
}

// tryMove books the connection and its load with the other thread before it looks, so that many cannot rush there at once.
func (t *Thread) tryMove(trail *Trail, nowMs int64) (server int) {
	trail.lead, trail.restsUntilMs = 0, nowMs+restMs
	ownLoad, target := t.board.threads[t.number].load.Load(), &t.board.threads[trail.favourite]
	itsLoad := load(int64(ownLoad) * leadToMove / (t.requests - trail.leadSince))

	tooMany := t.board.countAt(trail, trail.favourite) > t.board.mostConns()
	tooBusy := target.load.Add(itsLoad) > max(comfortableLoad, ownLoad+loadMargin)
	if tooMany || tooBusy {
		target.load.Add(-itsLoad)
		t.Settle(trail)
		return t.number
	}
	trail.isGuest = true
	return trail.favourite
}

func (b *Board) mostConns() int32 {
	var total int32
	for i := range b.threads {
		total += b.threads[i].conns.Load()
	}
	average := total / int32(len(b.threads))
	return average + average/4 + extraConns
}

// shed sends away one guest between two measurements. The busiest is the likeliest to come by.
func (t *Thread) shed(trail *Trail, nowMs int64) (server int) {
	server, t.shedsTo = t.shedsTo, t.number
	trail.isGuest, trail.lead, trail.restsUntilMs = false, 0, nowMs+restAfterShedMs
	t.board.countAt(trail, server)
	return server
}

// MeasureIsDue reports whether MeasureIntervalMs has passed.
func (t *Thread) MeasureIsDue(nowMs int64) bool { return nowMs-t.measuredMs >= MeasureIntervalMs }

// Measure takes the CPU time that the thread has used since it began. It must be due.
func (t *Thread) Measure(usedCPU time.Duration, nowMs int64) {
	elapsed := time.Duration(nowMs-t.measuredMs) * time.Millisecond
	ownLoad := load(min((usedCPU-t.usedCPU)*fullLoad/elapsed, fullLoad))
	t.measuredMs, t.usedCPU, t.shedsTo = nowMs, usedCPU, t.number
	t.board.threads[t.number].load.Store(ownLoad)
	t.board.threads[t.number].measuredMs.Store(nowMs)
	if ownLoad <= overload {
		return
	}
	least := load(calmLoad)
	for number := range t.board.threads {
		other := &t.board.threads[number]
		isStuck := nowMs-other.measuredMs.Load() > stuckAfterMs
		if itsLoad := other.load.Load(); itsLoad < least && !isStuck {
			t.shedsTo, least = number, itsLoad
		}
	}
}
