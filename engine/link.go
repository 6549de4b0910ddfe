package engine

import (
	"slices"

	"millrace/engine/internal/ring"
)

// link is one handler's way to another.
//
// What does not fit a ring waits here, in order, so that no thread ever blocks on another. The
// processor keeps that wait short by reading no more requests while its handler is Congested.
type link struct {
	to                  *Handler
	requests, responses overflow
	touched             bool // something was sent since the last wakePeers
}

type overflow []message

func (o *overflow) send(r *ring.Ring[message], m message) (fits bool) {
	if len(*o) == 0 && r.Push(m) {
		return true
	}
	*o = append(*o, m)
	return false
}

func (o *overflow) retry(r *ring.Ring[message]) (empty bool) {
	sent := 0
	for sent < len(*o) && r.Push((*o)[sent]) {
		sent++
	}
	*o = slices.Delete(*o, 0, sent)
	return len(*o) == 0
}

// Congested reports whether a ring was too full for something that this handler sent. The processor
// should hold back further requests until a later Dispatch finds it false.
func (h *Handler) Congested() bool { return h.congested }

func (h *Handler) linkTo(to *Handler) *link {
	l := &h.links[to.number]
	if !l.touched {
		l.to, l.touched = to, true
		h.touched = append(h.touched, l)
	}
	return l
}

func (h *Handler) request(to *Handler, m message) {
	h.congested = !h.linkTo(to).requests.send(to.requests, m) || h.congested
}

func (h *Handler) respond(to *Handler, m message) {
	h.congested = !h.linkTo(to).responses.send(to.responses, m) || h.congested
}

func (h *Handler) retryOverflow() {
	if !h.congested {
		return
	}
	h.congested = false
	for i := range h.links {
		if l := &h.links[i]; len(l.requests) > 0 || len(l.responses) > 0 {
			h.linkTo(l.to)
			requestsLeft, responsesLeft := !l.requests.retry(l.to.requests), !l.responses.retry(l.to.responses)
			h.congested = h.congested || requestsLeft || responsesLeft
		}
	}
}

// wakePeers wakes each handler that was sent something, once for all of it.
func (h *Handler) wakePeers() {
	for _, l := range h.touched {
		l.touched = false
		l.to.wake()
	}
	h.touched = h.touched[:0]
}

// legs split a request that names many partitions into one message for each handler.
// They are kept with the request and used again.
type legs[L any] struct {
	byHandler []*L
	active    []*L
}

// forHandler returns the leg toward a handler, making it the first time.
func (set *legs[L]) forHandler(to *Handler, create func() *L) *L {
	if set.byHandler == nil {
		set.byHandler = make([]*L, len(to.links))
	}
	if set.byHandler[to.number] == nil {
		set.byHandler[to.number] = create()
	}
	return set.byHandler[to.number]
}
