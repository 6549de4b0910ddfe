package commitlog

import (
	"sync/atomic"

	"millrace/internal/storage/journal"
	"millrace/segment"
)

// Outbox gathers what one handler's logs have for one disk's journal, so that a turn hands it over once. It belongs to that handler.
type Outbox struct {
	journal *journal.Journal
	enabled *atomic.Bool
	post    func(func())

	filling *parcel   // or nil
	spare   []*parcel // so that securing allocates nothing
}

// parcel is one turn's parts. Between Send and its return to the handler, it is the journal's.
type parcel struct {
	journal.Submission
	senders []sender // of each part
}

type sender struct {
	log *Log
	end mark
}

// NewOutbox returns one that no log uses until enabled is set. post runs a function on the handler's thread.
func NewOutbox(j *journal.Journal, enabled *atomic.Bool, post func(func())) *Outbox {
	return &Outbox{journal: j, enabled: enabled, post: post}
}

// add keeps the log Busy until the journal has answered.
func (o *Outbox) add(l *Log, s *segment.Segment, part journal.Part, end mark) {
	if o.filling == nil {
		o.filling = o.emptyParcel()
	}
	l.jobs++
	part.Segment = s
	p := o.filling
	p.Parts, p.senders = append(p.Parts, part), append(p.senders, sender{l, end})
}

func (o *Outbox) emptyParcel() *parcel {
	if last := len(o.spare) - 1; last >= 0 {
		p := o.spare[last]
		o.spare = o.spare[:last]
		return p
	}
	p := new(parcel)
	returned := func() { o.unpack(p) }
	p.Done = func() { o.post(returned) }
	return p
}

// Send hands the journal what has gathered. It must come before the handler sleeps.
func (o *Outbox) Send() {
	if p := o.filling; p != nil {
		o.filling = nil
		o.journal.Submit(&p.Submission)
	}
}

func (o *Outbox) unpack(p *parcel) {
	for i, from := range p.senders {
		from.log.jobs--
		from.log.Securer.journalAnswered(from.end, p.Parts[i].Secured)
		from.log.host.Progressed()
	}
	clear(p.Parts)
	clear(p.senders)
	p.Parts, p.senders = p.Parts[:0], p.senders[:0]
	o.spare = append(o.spare, p)
}
