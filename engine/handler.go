package engine

import (
	"sync/atomic"
	"time"

	"millrace/engine/internal/commitlog"
	"millrace/engine/internal/ring"
	"millrace/internal/sys/tally"
)

const (
	ringCapacity = 4096
	// A sender that finds a ring full is not told when it has room, so it looks again this often.
	fullRingRetry = 200 * time.Microsecond
	longestSleep  = time.Minute
)

// message is what travels through a ring. It runs on the receiving handler's thread.
type message interface{ deliver() }

// posted is a function that Post has sent.
type posted func()

func (run posted) deliver() { run() }

// Handler is the handle by which any goroutine reaches one pinned thread.
type Handler struct {
	engine    *Engine
	number    int
	processor Processor // other threads may only wake it

	requests, responses *ring.Ring[message]
	_                   [64]byte // other threads read the fields above, which never change
	sleeping            atomic.Bool
	_                   [64]byte // they write that one; keep it off the busy lines below

	turns  atomic.Uint64 // so that the disk monitor can tell when the thread is stuck
	thread Thread        // reach it through onThread
}

func newHandler(e *Engine, number, cpu, handlerCount, ringSize int) *Handler {
	h := &Handler{engine: e, number: number, requests: ring.New[message](ringSize), responses: ring.New[message](ringSize)}
	h.thread = Thread{engine: e, handler: h, cpu: cpu, links: make([]link, handlerCount)}
	for _, d := range e.disks {
		h.thread.caches = append(h.thread.caches, commitlog.NewCache(d.slots.NewHolder(handlerCount, h.Wake), e.options.Share.Merged))
	}
	h.thread.outboxes = h.newOutboxes()
	if e.stagesWrites() {
		for _, d := range e.disks {
			h.thread.stages = append(h.thread.stages, h.newStage(d))
		}
	}
	return h
}

func (h *Handler) newStage(d *disk) *commitlog.Stage {
	var round func() // A stage has one under way at a time.
	write := func() {
		defer d.health.Appends.Begin().End()
		round()
	}
	start := func(next func()) {
		round = next
		d.writers.start(write)
	}
	return commitlog.NewStage(start, h.Post)
}

// onThread is for code that runs on the handler's thread, such as a message that was sent to it.
func (h *Handler) onThread() *Thread {
	h.thread.checkOwner()
	return &h.thread
}

// Number returns the handler's place among the engine's, from 0.
func (h *Handler) Number() int { return h.number }

// Wake has the handler call its processor's Wait anew. Any thread may call it. Of many calls during one sleep, one reaches the kernel.
func (h *Handler) Wake() {
	if !h.sleeping.Load() {
		return
	}
	first := h.sleeping.CompareAndSwap(true, false)
	tally.Wrote(&h.sleeping)
	if first {
		h.processor.Wake()
	}
}

// Post runs a function on the handler's thread. It is for other goroutines, never for a handler,
// as it waits while the ring is full.
func (h *Handler) Post(run func()) {
	tally.Count(tally.Post)
	for !h.requests.Push(posted(run)) {
		time.Sleep(fullRingRetry)
	}
	h.Wake()
}

// wait is for a goroutine that has posted something, and needs the handler to close a channel.
func (h *Handler) wait(done <-chan struct{}) {
	if s := h.engine.stepped; s != nil {
		s.wait(done)
		return
	}
	<-done
}

// RingDepths returns how many messages wait for the handler.
func (h *Handler) RingDepths() (requests, responses int) { return h.requests.Len(), h.responses.Len() }

// Uptime reads the clock.
func (h *Handler) Uptime() time.Duration { return time.Since(h.engine.started) }
