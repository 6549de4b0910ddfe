package engine

import (
	"millrace/engine/internal/commitlog"
	"millrace/internal/batch"
	"millrace/internal/errcode"
	"millrace/segment"
)

// The methods here wait for the partition's handler, and perhaps for the disk. They are for any
// goroutine but a handler's. Each takes the leader epoch that the client knows, or -1.

// noRecord is what a search returns when no record matches.
func noRecord() segment.Found {
	return segment.Found{Offset: -1, Timestamp: batch.NoTimestamp, LeaderEpoch: -1}
}

// Bounds returns where the records that consumers can read begin and end.
func (p *Partition) Bounds(leaderEpoch int32) (start, end segment.Found, code errcode.Code) {
	start, end = noRecord(), noRecord()
	p.await(func(done func()) {
		if code = p.admit(leaderEpoch); code == errcode.None {
			start.Offset, start.LeaderEpoch = p.log.Start(), p.log.Epochs().At(p.log.Start())
			end.Offset, end.LeaderEpoch = p.highWatermark, p.spec.LeaderEpoch
		}
		done()
	})
	return start, end, code
}

// FirstAtOrAfter finds the first readable record whose timestamp is not before the given one.
// If there is none, the fields of the result are -1.
func (p *Partition) FirstAtOrAfter(leaderEpoch int32, timestamp int64) (segment.Found, errcode.Code) {
	var view *segment.View
	var limit int64
	code := p.consult(leaderEpoch, func(done func(error)) {
		p.log.ViewFrom(timestamp, func(found *segment.View, err error) {
			view, limit = found, p.highWatermark
			done(err)
		})
	})
	if view == nil {
		return noRecord(), code
	}
	defer view.Release()
	lane := p.handler.engine.lanes[commitlog.LaneRead]
	lane <- struct{}{}
	found, ok, err := view.Search(timestamp)
	<-lane
	if err != nil {
		p.handler.engine.options.Logger.Error("cannot search a segment", "error", err.Error())
		return noRecord(), readFailure(err)
	}
	if !ok || found.Offset >= limit {
		return noRecord(), errcode.None
	}
	return found, errcode.None
}

// Latest finds the first record that has the largest timestamp, as FirstAtOrAfter does.
func (p *Partition) Latest(leaderEpoch int32) (segment.Found, errcode.Code) {
	var largest int64
	code := p.consult(leaderEpoch, func(done func(error)) {
		p.log.LargestTimestamp(func(found int64, err error) {
			largest = found
			done(err)
		})
	})
	if code != errcode.None {
		return noRecord(), code
	}
	return p.FirstAtOrAfter(leaderEpoch, largest)
}

// consult runs a question to the log on its handler, if the client is admitted.
func (p *Partition) consult(leaderEpoch int32, ask func(done func(error))) (code errcode.Code) {
	p.await(func(done func()) {
		if code = p.admit(leaderEpoch); code != errcode.None {
			done()
			return
		}
		ask(func(err error) {
			if err != nil {
				code = readFailure(err)
			}
			done()
		})
	})
	return code
}
