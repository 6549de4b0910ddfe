package engine

import (
	"math"

	"millrace/engine/internal/commitlog"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/segment"
)

// The methods here wait for the partition's handler, and perhaps for the disk.
// Each takes the leader epoch that the client knows, or -1.

// noRecord is what a search returns when no record matches.
func noRecord() segment.Found {
	return segment.Found{Offset: -1, Timestamp: batch.NoTimestamp, LeaderEpoch: -1}
}

// ask runs a question on the partition's handler, if the client is admitted.
func (p *Partition) ask(leaderEpoch int32, question func(*ownedPartition) (segment.Found, errcode.Code)) (found segment.Found, code errcode.Code) {
	found = noRecord()
	refusal := p.consult(leaderEpoch, func(owned *ownedPartition, done func(error)) {
		found, code = question(owned)
		done(nil)
	})
	if refusal != errcode.None {
		return noRecord(), refusal
	}
	return found, code
}

// Start returns where the log begins.
func (p *Partition) Start(leaderEpoch int32) (segment.Found, errcode.Code) {
	return p.ask(leaderEpoch, func(owned *ownedPartition) (segment.Found, errcode.Code) {
		return segment.Found{Offset: owned.log.Start(), Timestamp: batch.NoTimestamp, LeaderEpoch: owned.log.Epochs().At(owned.log.Start())}, errcode.None
	})
}

// readableEnd returns the high watermark or, for a reader of committed transactions, the last stable offset.
func (p *ownedPartition) readableEnd(readCommitted bool) int64 {
	if readCommitted {
		return p.log.StableEnd(p.replica.HighWatermark())
	}
	return p.replica.HighWatermark()
}

// End returns where the readable records end.
func (p *Partition) End(leaderEpoch int32, readCommitted bool) (segment.Found, errcode.Code) {
	return p.ask(leaderEpoch, func(owned *ownedPartition) (segment.Found, errcode.Code) {
		_, code := owned.replica.Latest()
		if code != errcode.None {
			return noRecord(), code
		}
		return segment.Found{Offset: owned.readableEnd(readCommitted), Timestamp: batch.NoTimestamp, LeaderEpoch: owned.replica.State().LeaderEpoch}, code
	})
}

// EndOfEpoch returns the highest leader epoch that is not above the given one, and where it ends.
func (p *Partition) EndOfEpoch(leaderEpoch, epoch int32) (segment.Found, errcode.Code) {
	return p.ask(leaderEpoch, func(owned *ownedPartition) (segment.Found, errcode.Code) {
		found := noRecord()
		found.LeaderEpoch, found.Offset = owned.log.Epochs().End(epoch, owned.log.End())
		return found, errcode.None
	})
}

// FirstAtOrAfter finds the first readable record whose timestamp is not before the given one.
// If there is none, the fields of the result are -1.
func (p *Partition) FirstAtOrAfter(leaderEpoch int32, readCommitted bool, timestamp int64) (segment.Found, errcode.Code) {
	return unlessHung(p, noRecord(), func() (segment.Found, errcode.Code) { return p.firstAtOrAfter(leaderEpoch, readCommitted, timestamp) })
}

func (p *Partition) firstAtOrAfter(leaderEpoch int32, readCommitted bool, timestamp int64) (segment.Found, errcode.Code) {
	var from, limit int64
	var unsure errcode.Code // the answer if no committed record matches
	// A segment's largest timestamp may be that of a record which has been deleted.
	for {
		var view *segment.View
		code := p.consult(leaderEpoch, func(owned *ownedPartition, done func(error)) {
			from, limit = max(from, owned.log.Start()), owned.readableEnd(readCommitted)
			_, unsure = owned.replica.Latest()
			owned.files().ViewFrom(from, timestamp, func(found *segment.View, err error) {
				view = found
				done(err)
			})
		})
		if view == nil {
			return noRecord(), code
		}
		var found segment.Found
		var ok bool
		next := view.NextOffset()
		code = p.readView(view, func() (err error) {
			found, ok, err = view.Search(timestamp, from)
			return err
		})
		from = next
		switch {
		case code != errcode.None:
			return noRecord(), code
		case ok && found.Offset >= limit:
			return noRecord(), unsure
		case ok:
			return found, errcode.None
		}
	}
}

// MaxTimestamp finds the first readable record that has the largest timestamp, as FirstAtOrAfter does.
func (p *Partition) MaxTimestamp(leaderEpoch int32, readCommitted bool) (segment.Found, errcode.Code) {
	return unlessHung(p, noRecord(), func() (segment.Found, errcode.Code) { return p.maxTimestamp(leaderEpoch, readCommitted) })
}

func (p *Partition) maxTimestamp(leaderEpoch int32, readCommitted bool) (segment.Found, errcode.Code) {
	end, code := p.End(leaderEpoch, readCommitted)
	if code != errcode.None {
		return noRecord(), code
	}
	// Timestamps mostly rise, so beginning with the last segment spares reading the others.
	largest := int64(batch.NoTimestamp)
	for _, from := range []int64{end.Offset - 1, 0} {
		largest, code = p.raiseLargest(leaderEpoch, largest, from, end.Offset)
		if code != errcode.None {
			return noRecord(), code
		}
	}
	return p.firstAtOrAfter(leaderEpoch, readCommitted, largest)
}

// raiseLargest looks for a larger timestamp below a limit, in the segment that holds an offset and in those after it.
func (p *Partition) raiseLargest(leaderEpoch int32, largest, from, limit int64) (int64, errcode.Code) {
	for from < limit && largest < math.MaxInt64 {
		var view *segment.View
		var start int64
		code := p.consult(leaderEpoch, func(owned *ownedPartition, done func(error)) {
			start = owned.log.Start()
			owned.files().ViewFrom(max(from, start), largest+1, func(found *segment.View, err error) {
				view = found
				done(err)
			})
		})
		if view == nil {
			return largest, code
		}
		from = view.NextOffset()
		code = p.readView(view, func() error {
			found, err := view.LargestTimestamp(start, limit)
			largest = max(largest, found)
			return err
		})
		if code != errcode.None {
			return largest, code
		}
	}
	return largest, errcode.None
}

// unlessHung runs a search that may wait for the disk. If that hangs, it returns nothing and a storage error.
func unlessHung[T any](p *Partition, nothing T, search func() (T, errcode.Code)) (T, errcode.Code) {
	if p.OnFailedDisk() || p.OnHungDisk() {
		return nothing, errcode.KafkaStorageError
	}
	var found T
	var code errcode.Code
	finished := p.handler.engine.try(p.disk, func() { found, code = search() })
	if !finished {
		return nothing, errcode.KafkaStorageError
	}
	return found, code
}

// readView runs a slow read of a view once the lane has room, and releases the view.
func (p *Partition) readView(view *segment.View, read func() error) errcode.Code {
	defer view.Release()
	var err error
	p.disk.run(commitlog.LaneRead, func() { err = read() })
	if err != nil {
		p.handler.engine.options.Logger.Error("cannot search a segment", "error", err.Error())
		return errcode.KafkaStorageError
	}
	return errcode.None
}

// consult runs a question to the log on its handler, if the client is admitted.
func (p *Partition) consult(leaderEpoch int32, ask func(owned *ownedPartition, done func(error))) (code errcode.Code) {
	p.await(func(owned *ownedPartition, done func()) {
		code = owned.admit(leaderEpoch, true)
		if code != errcode.None {
			done()
			return
		}
		ask(owned, func(err error) {
			if err != nil {
				code = errcode.KafkaStorageError
			}
			done()
		})
	})
	return code
}
