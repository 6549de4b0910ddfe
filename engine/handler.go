package engine

import (
	"context"
	"runtime/pprof"
	"strconv"
	"sync/atomic"
	"time"

	"millrace/engine/internal/commitlog"
	"millrace/engine/internal/cpus"
	"millrace/engine/internal/ring"
	"millrace/engine/internal/wheel"
)

const (
	ringCapacity = 4096
	// A sender that finds a ring full is not told when it has room, so it looks again this often.
	fullRingRetry = 200 * time.Microsecond
	longestSleep  = time.Minute
)

// message is what travels through a ring. It runs on the receiving handler's thread.
type message interface{ deliver() }

type errand func()

func (e errand) deliver() { e() }

// Handler is one pinned thread. Except for Post, its methods are for that thread alone.
type Handler struct {
	engine    *Engine
	number    int
	cpu       int
	processor Processor

	requests, responses *ring.Ring[message]
	sleeping            atomic.Bool
	_                   [64]byte // other threads read the fields above; keep them off the busy lines below

	links     []link // toward each handler, this one included
	touched   []*link
	congested bool

	clock    commitlog.Clock
	timers   wheel.Wheel
	segments *commitlog.Cache
	changed  []*Partition // to settle at the end of the turn
	recheck  []*fetchLeg  // parked fetches to read again at the end of the turn
	stopping bool

	turnBegan                      time.Duration
	waitingAppends, waitingFetches int
}

func newHandler(e *Engine, number, cpu, handlerCount, openSegments int) *Handler {
	return &Handler{
		engine: e, number: number, cpu: cpu,
		requests: ring.New[message](ringCapacity), responses: ring.New[message](ringCapacity),
		links: make([]link, handlerCount), segments: commitlog.NewCache(openSegments),
	}
}

// NowMs returns the wall clock, in Unix milliseconds, as of the start of this turn.
func (h *Handler) NowMs() int64 { return h.clock.WallMs }

// SteadyMs returns a clock that never steps back, as of the start of this turn.
func (h *Handler) SteadyMs() int64 { return h.clock.SteadyMs }

func (h *Handler) run() {
	if err := cpus.Pin(h.cpu); err != nil {
		h.engine.options.Logger.Warn("a handler runs unpinned", "cpu", h.cpu, "error", err.Error())
	}
	defer cpus.Unpin()
	labelled := pprof.WithLabels(context.Background(), pprof.Labels("handler", strconv.Itoa(h.number)))
	network := pprof.WithLabels(labelled, pprof.Labels("stage", "network"))
	partitions := pprof.WithLabels(labelled, pprof.Labels("stage", "partitions"))
	for !h.stopping {
		pprof.SetGoroutineLabels(network)
		h.sleep()
		h.readClock()
		h.retryOverflow()
		h.processor.Dispatch()
		h.wakePeers()

		pprof.SetGoroutineLabels(partitions)
		drain(h.requests)
		h.timers.Advance(h.clock.SteadyMs)
		h.endTurn()
		h.wakePeers()

		pprof.SetGoroutineLabels(network)
		drain(h.responses)
		h.wakePeers()
	}
	h.engine.looping.Done()
	h.engine.looping.Wait()
	h.processor.Close()
}

func (h *Handler) readClock() {
	now := time.Now()
	h.turnBegan = now.Sub(h.engine.started)
	h.clock = commitlog.Clock{SteadyMs: h.turnBegan.Milliseconds(), WallMs: now.UnixMilli()}
}

// sleep announces itself before it looks at the rings, and a sender pushes before it looks at the
// announcement. So one of the two always sees the other.
func (h *Handler) sleep() {
	timeout := longestSleep
	if at, ok := h.timers.Next(); ok {
		timeout = time.Duration(min(at-h.clock.SteadyMs, timeout.Milliseconds())) * time.Millisecond
	}
	if h.congested {
		timeout = min(timeout, fullRingRetry)
	}
	h.sleeping.Store(true)
	if h.requests.Ready() || h.responses.Ready() || len(h.changed) > 0 || len(h.recheck) > 0 {
		timeout = 0
	}
	h.processor.Wait(timeout)
	h.sleeping.Store(false)
}

// wake may be called from any thread. Of many calls during one sleep, one reaches the kernel.
func (h *Handler) wake() {
	if h.sleeping.Load() && h.sleeping.CompareAndSwap(true, false) {
		h.processor.Wake()
	}
}

// drain stops after one ringful, so that busy senders cannot keep the thread from its sockets.
func drain(r *ring.Ring[message]) {
	for range ringCapacity {
		m, ok := r.Pop()
		if !ok {
			return
		}
		m.deliver()
	}
}

// endTurn does once for each partition what would be wasteful to do for each append.
func (h *Handler) endTurn() {
	for i := 0; i < len(h.changed); i++ { // settling may add to the list
		p := h.changed[i]
		p.settle()
		h.changed[i], p.isChanged = nil, false // only now, so that no partition can queue itself for ever
	}
	h.changed = h.changed[:0]
	for i := 0; i < len(h.recheck); i++ { // reading may add to the list
		leg := h.recheck[i]
		h.recheck[i], leg.queued = nil, false
		leg.resume()
	}
	h.recheck = h.recheck[:0]
}

// Post runs a function on the handler's thread. It is for other goroutines, never for a handler,
// as it waits while the ring is full.
func (h *Handler) Post(run func()) {
	for !h.requests.Push(errand(run)) {
		time.Sleep(fullRingRetry)
	}
	h.wake()
}

// offload runs work on another thread, and then done on this one.
func (h *Handler) offload(lane commitlog.Lane, work, done func()) {
	e := h.engine
	e.jobs.Go(func() {
		pprof.SetGoroutineLabels(diskLabels)
		e.lanes[lane] <- struct{}{}
		work()
		<-e.lanes[lane]
		h.Post(done)
	})
}

var diskLabels = pprof.WithLabels(context.Background(), pprof.Labels("stage", "disk"))
