package engine

import (
	"errors"

	"millrace/engine/internal/commitlog"
	"millrace/internal/errcode"
)

// Append is a request to store one batch in each of some partitions.
// From Handler.Append until Done it is the engine's; after that it can be used again.
type Append struct {
	Parts []AppendPart
	// Stored is called when the batches' memory is no longer needed, and Done when the parts have
	// their results. Both run on the thread that made the request.
	Stored, Done func()

	origin                 *Handler
	legs                   legs[appendLeg]
	unstoredLegs, openLegs int
}

// AppendPart is one partition's share of an Append.
type AppendPart struct {
	// Partition is nil for a part that the engine is to leave alone.
	Partition *Partition
	// Batch has been validated. The engine writes its offset and leader epoch into it.
	Batch []byte

	Code                                      errcode.Code
	Message                                   string
	BaseOffset, LogAppendTime, LogStartOffset int64

	leg        *appendLeg
	next       *AppendPart // in one of the partition's queues
	nextOffset int64
}

// appendLeg is the parts that belong to one handler. Its counts are that handler's.
type appendLeg struct {
	request *Append
	owner   *Handler
	parts   []*AppendPart

	unstored, unanswered int
	reportedStored       bool
}

// The messages that a leg sends home.
type (
	appendStored appendLeg
	appendDone   appendLeg
)

// Append starts a request. One thread's requests reach each partition in the order they were made.
// If no part names a partition, Stored and Done are called before it returns.
func (h *Handler) Append(request *Append) {
	request.origin = h
	set := &request.legs
	for i := range request.Parts {
		part := &request.Parts[i]
		if part.Partition == nil {
			continue
		}
		owner := part.Partition.handler
		part.leg = set.forHandler(owner, func() *appendLeg { return &appendLeg{request: request, owner: owner} })
		if len(part.leg.parts) == 0 {
			set.active = append(set.active, part.leg)
		}
		part.leg.parts = append(part.leg.parts, part)
	}
	request.unstoredLegs, request.openLegs = len(set.active), len(set.active)
	for _, leg := range set.active {
		h.request(leg.owner, leg)
	}
	set.active = set.active[:0]
	if request.openLegs == 0 {
		request.Stored()
		request.Done()
	}
}

func (leg *appendLeg) deliver() {
	// Both counts stay above zero until every part is handed out, as zero sends the leg home.
	leg.unstored, leg.unanswered, leg.reportedStored = len(leg.parts)+1, len(leg.parts)+1, false
	for _, part := range leg.parts {
		if p := part.Partition; p.unstored.first != nil || !p.store(part) {
			p.unstored.push(part)
		}
	}
	leg.count(1, 1)
}

// count notes parts as stored and as answered, and reports home when either is true of all.
func (leg *appendLeg) count(stored, answered int) {
	leg.unstored -= stored
	leg.unanswered -= answered
	switch {
	case leg.unanswered == 0:
		leg.owner.respond(leg.request.origin, (*appendDone)(leg))
	case leg.unstored == 0 && !leg.reportedStored:
		leg.reportedStored = true
		leg.owner.respond(leg.request.origin, (*appendStored)(leg))
	}
}

func (leg *appendStored) deliver() {
	if leg.request.unstoredLegs--; leg.request.unstoredLegs == 0 {
		leg.request.Stored()
	}
}

func (leg *appendDone) deliver() {
	if !leg.reportedStored {
		(*appendStored)(leg).deliver()
	}
	leg.parts = leg.parts[:0]
	if leg.request.openLegs--; leg.request.openLegs == 0 {
		leg.request.Done()
	}
}

// store appends the part's batch or refuses it. It reports false if the log has to make room first.
func (p *Partition) store(part *AppendPart) bool {
	if code := p.unavailable(); code != errcode.None {
		part.fail(code)
		part.leg.count(1, 1)
		return true
	}
	appended, err := p.log.Append(part.Batch)
	if err != nil {
		if errors.Is(err, commitlog.ErrNotYet) {
			return false
		}
		part.fail(errcode.KafkaStorageError)
		if refusal, ok := errors.AsType[*errcode.Error](err); ok {
			part.Code, part.Message = refusal.Code, refusal.Message
			if refusal.Code != errcode.RecordListTooLarge {
				part.LogStartOffset = p.log.Start()
			}
		}
		p.markChanged() // if the log has failed, those who wait on it must hear
		part.leg.count(1, 1)
		return true
	}
	part.Code, part.Message, part.LogStartOffset = errcode.None, "", p.log.Start()
	part.BaseOffset, part.nextOffset, part.LogAppendTime = appended.BaseOffset, appended.NextOffset, appended.Timestamp
	p.logGrew()
	if part.nextOffset <= p.highWatermark {
		part.leg.count(1, 1)
	} else {
		p.unacknowledged.push(part)
		part.leg.count(1, 0)
	}
	return true
}

func (part *AppendPart) fail(code errcode.Code) {
	part.Code, part.Message = code, ""
	part.BaseOffset, part.LogAppendTime, part.LogStartOffset = -1, -1, -1
}

func (p *Partition) storeWaiting() {
	for p.unstored.first != nil {
		if part := p.unstored.pop(); !p.store(part) {
			p.unstored.pushFront(part)
			return
		}
	}
}

// acknowledgeWaiting answers the appends that the watermark has passed, or all if it never will.
func (p *Partition) acknowledgeWaiting() {
	code := p.unavailable()
	for p.unacknowledged.first != nil {
		reached := p.unacknowledged.first.nextOffset <= p.highWatermark
		if !reached && code == errcode.None {
			return
		}
		part := p.unacknowledged.pop()
		if !reached {
			part.fail(code)
		}
		part.leg.count(0, 1)
	}
}

type appendQueue struct{ first, last *AppendPart }

func (q *appendQueue) push(part *AppendPart) {
	if q.first == nil {
		q.first = part
	} else {
		q.last.next = part
	}
	q.last, part.next = part, nil
}

func (q *appendQueue) pushFront(part *AppendPart) {
	if q.first == nil {
		q.last = part
	}
	q.first, part.next = part, q.first
}

func (q *appendQueue) pop() *AppendPart {
	part := q.first
	q.first, part.next = part.next, nil
	return part
}
