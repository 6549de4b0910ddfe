package engine

import (
	"slices"

	"millrace/engine/internal/ring"
	"millrace/internal/sys/invariants"
	"millrace/internal/sys/tally"
)

// link is one handler's way to another.
//
// What does not fit a ring waits here, in order, so that no thread ever blocks on another. The
// processor keeps that wait short by reading no more requests while its handler is Congested.
type link struct {
	to                  *Handler
	requests, responses overflow
	gathering           *appendTask // within Thread.Append, the task for that handler
	touched             bool        // something was sent since the last wakePeers
}

type overflow []message

func (o *overflow) send(r *ring.Ring[message], m message) (fits bool) {
	if len(*o) == 0 {
		fits = r.Push(m)
	}
	if !fits {
		*o = append(*o, m)
	}
	return fits
}

func (o *overflow) retry(r *ring.Ring[message]) (empty bool) {
	sent := 0
	for sent < len(*o) && r.Push((*o)[sent]) {
		sent++
	}
	*o = slices.Delete(*o, 0, sent)
	return len(*o) == 0
}

// inbox is a ring or an ownQueue.
type inbox interface {
	Ready() bool
	Pop() (message, bool)
}

// ownQueue has the messages that a thread sends to itself, which need none of a ring's atomic operations.
// It has no bound, since each turn empties it.
type ownQueue struct {
	messages []message
	next     int
}

func (q *ownQueue) push(m message) { q.messages = append(q.messages, m) }

func (q *ownQueue) Ready() bool { return q.next < len(q.messages) }

func (q *ownQueue) Pop() (message, bool) {
	if !q.Ready() {
		return nil, false
	}
	m := q.messages[q.next]
	q.messages[q.next] = nil
	q.next++
	if q.next == len(q.messages) {
		q.messages, q.next = q.messages[:0], 0
	}
	return m, true
}

// Congested reports whether a ring was too full for something that this handler sent. The processor
// should hold back further requests until a later Dispatch finds it false.
func (t *Thread) Congested() bool {
	t.checkOwner()
	return t.congested
}

// countMessage is for the tally. Both the sender and the receiver write to a message.
func (t *Thread) countMessage(to *Handler, m message) {
	if invariants.Enabled && to != t.handler {
		tally.Count(tally.HandOff)
	}
	tally.WroteThrough(m)
}

func (t *Thread) linkTo(to *Handler) *link {
	l := &t.links[to.number]
	if !l.touched {
		l.to, l.touched = to, true
		t.touched = append(t.touched, l)
	}
	return l
}

func (t *Thread) request(to *Handler, m message) {
	t.countMessage(to, m)
	if to == t.handler {
		t.ownRequests.push(m)
		return
	}
	fits := t.linkTo(to).requests.send(to.requests, m)
	t.congested = t.congested || !fits
}

func (t *Thread) respond(to *Handler, m message) {
	t.countMessage(to, m)
	if to == t.handler {
		t.ownResponses.push(m)
		return
	}
	fits := t.linkTo(to).responses.send(to.responses, m)
	t.congested = t.congested || !fits
}

func (t *Thread) retryOverflow() {
	if !t.congested {
		return
	}
	t.congested = false
	for i := range t.links {
		if l := &t.links[i]; len(l.requests) > 0 || len(l.responses) > 0 {
			t.linkTo(l.to)
			requestsLeft, responsesLeft := !l.requests.retry(l.to.requests), !l.responses.retry(l.to.responses)
			t.congested = t.congested || requestsLeft || responsesLeft
		}
	}
}

// wakePeers wakes each handler that was sent something, once for all of it.
func (t *Thread) wakePeers() {
	for _, l := range t.touched {
		l.touched = false
		l.to.Wake()
	}
	t.touched = t.touched[:0]
}
