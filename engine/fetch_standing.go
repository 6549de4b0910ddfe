package engine

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// This file has the standing fetch, which serves a fetch session. Its parts stay from one request to the next, and a quiet one
// goes on watching its partition meanwhile. So a request reads only the parts that the client has changed, that have been woken or
// that were not quiet, and only their handlers hear of it.
//
// A handler whose partition changes during a request joins that by itself, and one that has found nothing leaves it without a word.
// So new records cost one message to their handler, which moves the client's offset, and one message back.

// standing is what a Fetch needs for that. Unless a field says otherwise, it belongs to the thread that makes the requests,
// which may be another each time.
type standing struct {
	routedParts int
	unrouted    []*FetchPart // those without a partition, which are in every answer
	answered    []*FetchPart

	askedMs atomic.Int64 // when the last request came
	woken   []*fetchTask // whose parts were woken while they could not join; under the Fetch's lock
}

// NewStandingFetch returns a Fetch whose parts stay. Its Follower, AnyReplica and ReadCommitted must not change after the
// first request. It must be ended with Thread.EndFetch.
func NewStandingFetch() *Fetch { return &Fetch{standing: new(standing)} }

// Include adds a part to a standing fetch, or says that the caller has changed it. Its Partition must stay the same.
// No request may be under way.
func (request *Fetch) Include(part *FetchPart) {
	s := request.standing
	switch {
	case part.Partition != nil:
		if part.task == nil {
			s.routedParts++
		}
		request.list(part)
	case !part.isListed:
		part.isListed = true
		s.unrouted = append(s.unrouted, part)
	}
}

// Exclude takes a part out of a standing fetch for good. No request may be under way.
func (request *Fetch) Exclude(part *FetchPart) {
	part.isGone = true
	if part.Partition != nil {
		request.standing.routedParts--
		request.list(part) // so that its handler ends its watch
	}
}

// Answered returns the parts of a standing fetch that the last request has looked at, by their rank. The others have
// the results that they had, without records. The list is valid until the next request.
func (request *Fetch) Answered() []*FetchPart { return request.standing.answered }

// EndFetch lets go of a standing fetch, all of whose parts have been excluded.
func (t *Thread) EndFetch(request *Fetch) {
	t.checkOwner()
	for _, task := range request.tasks.active {
		t.request(task.owner, (*fetchEnd)(task))
	}
}

type fetchEnd fetchTask

func (task *fetchEnd) deliver() {
	for _, part := range task.parts {
		part.stopWatching()
	}
}

func isGone(part *FetchPart) bool { return part.isGone }

func sortByRank(parts []*FetchPart) {
	slices.SortFunc(parts, func(a, b *FetchPart) int { return cmp.Compare(a.Rank, b.Rank) })
}

// The start of a request.

func (s *standing) begin(nowMs int64) (worthWaiting bool) {
	s.askedMs.Store(nowMs)
	s.unrouted = slices.DeleteFunc(s.unrouted, isGone)
	return s.routedParts > 0 && !slices.ContainsFunc(s.unrouted, func(part *FetchPart) bool { return part.Urgent })
}

// activateWoken needs the lock.
func (request *Fetch) activateWoken() {
	s := request.standing
	for _, task := range s.woken {
		task.isCalledFor = false
		task.activate()
	}
	s.woken = s.woken[:0]
}

// beginStandingRequest runs on the owner's thread, as all below does up to the end of the request.
func (task *fetchTask) beginStandingRequest() {
	task.takeWoken()
	for _, part := range task.parts {
		part.stopWatching()
	}
	task.parts = slices.DeleteFunc(task.parts, isGone)
	sortByRank(task.parts)
}

// Joining and leaving.

// join has a task whose part was woken take part in the request that is open. If it cannot, the next request will call for it.
func (task *fetchTask) join() (joined bool) {
	request := task.request
	request.lock()
	defer request.mu.Unlock()
	if !request.open || task.isOut {
		task.awaitNextRequest()
		return false
	}
	task.activate()
	task.goOut()
	task.isAtWork, task.expired, task.counted = true, false, 0
	return true
}

// awaitNextRequest needs the lock.
func (task *fetchTask) awaitNextRequest() {
	if s := task.request.standing; !task.isCalledFor {
		task.isCalledFor = true
		s.woken = append(s.woken, task)
	}
}

// leave is for a parked task that has found no records. If the request is no longer open, its Hurry is on the way.
func (task *fetchTask) leave() {
	request := task.request
	request.lock()
	defer request.mu.Unlock()
	if request.open {
		task.isOut, task.isAtWork = false, false
		request.outTasks--
	}
}

// keepWatching is for a task that goes home.
func (task *fetchTask) keepWatching() {
	for _, part := range task.parts {
		if part.isQuiet {
			part.startWatching()
		}
	}
	if len(task.woken) > 0 {
		task.request.lock()
		task.awaitNextRequest()
		task.request.mu.Unlock()
	}
}

// The end of a request.

// finishStandingRequest gathers the answer. The parts that are not quiet stay listed, and so are read in the next request.
func (request *Fetch) finishStandingRequest() {
	s, set := request.standing, &request.tasks
	clear(s.answered)
	s.answered = append(s.answered[:0], s.unrouted...)
	for _, task := range set.active {
		s.answered = append(s.answered, task.parts...)
		task.parts = slices.DeleteFunc(task.parts, func(part *FetchPart) bool {
			part.isListed = !part.isQuiet
			return part.isQuiet
		})
		task.isActive = len(task.parts) > 0
	}
	sortByRank(s.answered)
	if len(set.active) > 1 {
		budget := request.byteBudget()
		for _, part := range s.answered {
			budget.spend(part)
		}
	}
	set.active = slices.DeleteFunc(set.active, func(task *fetchTask) bool { return !task.isActive })
}
