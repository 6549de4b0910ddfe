package commitlog

import "millrace/internal/batch"

// refusalLifeMs outlasts the requests that a producer has in flight behind a refused one.
const refusalLifeMs = 30_000

// refusals are the batches that found no room, by producer. A producer that the log does not know may
// begin at any sequence, so without them its second batch could overtake its first when room returns.
type refusals map[int64]refusal

type refusal struct {
	epoch    int16
	sequence int32
	atMs     int64
	err      error
}

// overtakes returns the error of a refused batch that must be stored before b, or nil.
func (l *Log) overtakes(b batch.Batch) error {
	if len(l.refused) == 0 {
		return nil
	}
	first, found := l.refused[b.ProducerID()]
	if found && first.epoch == b.ProducerEpoch() && first.sequence < b.BaseSequence() && l.clock.SteadyMs-first.atMs < refusalLifeMs {
		return first.err
	}
	delete(l.refused, b.ProducerID())
	return nil
}

func (l *Log) noteRefusal(b batch.Batch, err error) {
	if limit := l.options.MaxProducers; b.ProducerID() < 0 || b.Control() || limit > 0 && len(l.refused) >= limit {
		return
	}
	if l.refused == nil {
		l.refused = make(refusals)
	}
	l.refused[b.ProducerID()] = refusal{b.ProducerEpoch(), b.BaseSequence(), l.clock.SteadyMs, err}
}

func (l *Log) expireRefusals() {
	for id, first := range l.refused {
		if l.clock.SteadyMs-first.atMs >= refusalLifeMs {
			delete(l.refused, id)
		}
	}
}
