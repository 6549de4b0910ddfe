package simulation

import (
	"millrace/internal/state/producers"
)

// writers is what a log derives from its records.
type writers struct {
	table   producers.Table
	aborted []producers.Aborted
}

// restoreProducers takes the table through a snapshot on the way, as opening or cutting a real log does.
func (l *openLog) restoreProducers() {
	w, nowMs := &l.writers, l.world.nowMs
	if l.world.applicationCount == 0 {
		return
	}
	for offset, r := range l.list {
		if int64(offset) == l.committed {
			var err error
			if w.table, err = producers.Restore(w.table.Snapshot(), nowMs, nowMs); err != nil {
				panic(err)
			}
		}
		l.noteProducer(r)
	}
	w.table.Commit(l.committed)
}

func (l *openLog) noteProducer(r record) {
	c := l.owner.ledger.contents[r.id]
	if c == nil || c.batch == nil {
		return
	}
	if aborted, aborts := l.writers.table.Record(c.batch, l.world.nowMs); aborts {
		l.writers.aborted = append(l.writers.aborted, aborted)
	}
}

func (l *openLog) KnowsProducer(id int64) bool     { return l.writers.table.Knows(id) }
func (l *openLog) StableEnd(watermark int64) int64 { return l.writers.table.StableEnd(watermark) }

func (l *openLog) FindAborted(from, to int64) (found []producers.Aborted, _ error) {
	for _, a := range l.writers.aborted {
		if a.LastOffset >= from && a.FirstOffset < to {
			found = append(found, a)
		}
	}
	return found, nil
}

func (*openLog) WarmAborted(_, _ int64, done func(error)) { done(nil) }
