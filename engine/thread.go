package engine

import (
	"context"
	"runtime/pprof"
	"slices"
	"strconv"
	"time"

	"millrace/engine/internal/commitlog"
	"millrace/engine/internal/cpus"
	"millrace/engine/internal/wheel"
	"millrace/internal/sys/invariants"
	"millrace/internal/sys/tally"
)

// Thread is what a handler's pinned thread alone may use: its clock, its timers and its way to the partitions.
// A Processor is given its own by Engine.Start.
type Thread struct {
	owner   invariants.Owner
	engine  *Engine
	handler *Handler
	cpu     int

	links     []link // toward each handler, this one included
	touched   []*link
	congested bool

	ownRequests, ownResponses ownQueue

	clock        commitlog.Clock
	lookahead    lookahead
	timers       wheel.Wheel
	outboxes     []*commitlog.Outbox // for the journal of each of the engine's disks
	caches       []*commitlog.Cache  // of the open segments on each of those disks
	stages       []*commitlog.Stage  // for each of those disks, if there are several
	changed      []*ownedPartition   // to settle at the end of the turn
	recheck      []*fetchTask        // parked fetches to read again at the end of the turn
	inventoryDue []*ownedPartition   // whose entries are updated at the end of the turn
	stopping     bool

	turnBegan                      time.Duration
	waitingAppends, waitingFetches int
	rotatesUntilMs                 int64 // see fetchTask.cutShort
}

// Handler returns the handle by which other goroutines reach this thread.
func (t *Thread) Handler() *Handler { return t.handler }

func (t *Thread) checkOwner() {
	if invariants.Enabled {
		t.owner.Check()
	}
}

// NowMs returns the wall clock, in Unix milliseconds, as of the start of this turn.
func (t *Thread) NowMs() int64 {
	t.checkOwner()
	return t.clock.WallMs
}

// SteadyMs returns a clock that never steps back, as of the start of this turn.
func (t *Thread) SteadyMs() int64 {
	t.checkOwner()
	return t.clock.SteadyMs
}

// run is the thread's loop. One pass of it is a turn.
func (t *Thread) run() {
	if err := cpus.Pin(t.cpu); err != nil {
		t.engine.options.Logger.Warn("a handler runs unpinned", "cpu", t.cpu, "error", err.Error())
	}
	defer cpus.Unpin()
	t.owner.Claim()
	defer t.owner.Release()
	labelled := pprof.WithLabels(context.Background(), pprof.Labels("handler", strconv.Itoa(t.handler.number)))
	network := pprof.WithLabels(labelled, pprof.Labels("stage", "network"))
	partitions := pprof.WithLabels(labelled, pprof.Labels("stage", "partitions"))
	for !t.stopping {
		pprof.SetGoroutineLabels(network)
		t.sleep()
		t.handler.turns.Add(1)
		t.readClock()
		t.retryOverflow()
		t.handler.processor.Dispatch()
		t.wakePeers()

		pprof.SetGoroutineLabels(partitions)
		t.servePartitions()
		t.wakePeers()

		pprof.SetGoroutineLabels(network)
		t.takeResponses()
		t.wakePeers()
	}
	if invariants.Enabled {
		for _, cache := range t.caches {
			cache.CheckEmpty()
		}
	}
	t.engine.looping.Done()
	t.engine.looping.Wait()
	t.handler.processor.Close()
}

func (t *Thread) readClock() {
	now := time.Now()
	t.turnBegan = now.Sub(t.engine.started)
	t.clock = commitlog.Clock{SteadyMs: t.turnBegan.Milliseconds(), WallMs: now.UnixMilli()}
}

// sleep announces itself before it looks at the rings, and a sender pushes before it looks at the
// announcement. So one of the two always sees the other.
func (t *Thread) sleep() {
	timeout := longestSleep
	if at, ok := t.timers.Next(); ok {
		timeout = time.Duration(min(at-t.clock.SteadyMs, timeout.Milliseconds())) * time.Millisecond
	}
	if t.congested {
		timeout = min(timeout, fullRingRetry)
	}
	tally.Wrote(&t.handler.sleeping)
	t.handler.sleeping.Store(true)
	if t.hasWork() {
		timeout = 0
	}
	t.handler.processor.Wait(timeout)
	t.handler.sleeping.Store(false)
}

// hasWork reports whether another turn is due at once.
func (t *Thread) hasWork() bool {
	hasMessages := t.handler.requests.Ready() || t.handler.responses.Ready() || t.ownRequests.Ready() || t.ownResponses.Ready()
	hasLeftovers := len(t.changed) > 0 || len(t.recheck) > 0 || len(t.inventoryDue) > 0
	return hasMessages || hasLeftovers || slices.ContainsFunc(t.caches, (*commitlog.Cache).Due)
}

// servePartitions is the middle of a turn.
func (t *Thread) servePartitions() {
	t.lookahead.drain(t.handler.requests)
	for t.ownRequests.Ready() {
		t.lookahead.drain(&t.ownRequests)
	}
	t.timers.Advance(t.clock.SteadyMs)
	t.endTurn()
}

// takeResponses is the end of a turn.
func (t *Thread) takeResponses() {
	drain(t.handler.responses)
	for t.ownResponses.Ready() {
		drain(&t.ownResponses)
	}
}

// drain stops after one ringful, so that busy senders cannot keep the thread from its sockets.
func drain(r inbox) {
	for range ringCapacity {
		m, ok := r.Pop()
		if !ok {
			return
		}
		tally.WroteThrough(m)
		m.deliver()
	}
}

// endTurn does once for each partition what would be wasteful to do for each append.
func (t *Thread) endTurn() {
	for i := 0; i < len(t.changed); i++ { // settling may add to the list
		if i%lookaheadParts == 0 && len(t.changed) > lookaheadParts {
			prefetchChanged(t.changed[i:])
		}
		p := t.changed[i]
		p.settle()
		t.changed[i], p.isChanged = nil, false // only now, so that no partition can queue itself for ever
	}
	t.changed = t.changed[:0]
	for _, stage := range t.stages {
		stage.Send()
	}
	for _, outbox := range t.outboxes {
		outbox.Send()
	}
	for i, p := range t.inventoryDue {
		t.inventoryDue[i], p.inventoryDue = nil, false
		p.updateInventory()
	}
	t.inventoryDue = t.inventoryDue[:0]
	for i := 0; i < len(t.recheck); i++ { // reading may add to the list
		task := t.recheck[i]
		t.recheck[i], task.queued = nil, false
		if task.isAtWork {
			task.resume()
		}
	}
	t.recheck = t.recheck[:0]
	t.tendCaches()
}

// tendCaches comes last in a turn, so that no segment is closed before those who waited for it have used it.
func (t *Thread) tendCaches() {
	for disk, cache := range t.caches {
		if !cache.Due() {
			continue
		}
		cache.Tend()
		if t.engine.stagesWrites() {
			t.stages[disk].Send()
		}
	}
}

// offload runs work on a thread of the partition's disk, and then done on the partition's own.
func (p *ownedPartition) offload(lane commitlog.Lane, work, done func()) {
	t, d := p.thread, p.disk
	t.engine.startJob(func() {
		pprof.SetGoroutineLabels(diskLabels)
		d.run(lane, work)
		t.handler.Post(done)
	})
}

// TurnBegan returns the Uptime at the start of this turn.
func (t *Thread) TurnBegan() time.Duration {
	t.checkOwner()
	return t.turnBegan
}

var diskLabels = pprof.WithLabels(context.Background(), pprof.Labels("stage", "disk"))
