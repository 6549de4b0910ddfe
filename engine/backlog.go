package engine

import (
	"math"

	"millrace/engine/internal/commitlog"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/segment"
)

// Backlog is what a consumer at some offset has yet to read.
type Backlog struct {
	HighWatermark int64
	// Timestamp is the largest in its next batch of records, or -1.
	Timestamp int64
}

// Backlog is answered by the leader. It may wait for the disk.
func (p *Partition) Backlog(offset int64) (Backlog, errcode.Code) {
	return unlessHung(p, Backlog{Timestamp: batch.NoTimestamp}, func() (Backlog, errcode.Code) { return p.backlog(offset) })
}

func (p *Partition) backlog(offset int64) (Backlog, errcode.Code) {
	backlog := Backlog{Timestamp: batch.NoTimestamp}
	for {
		var view *segment.View
		code := p.consult(-1, func(owned *ownedPartition, done func(error)) {
			offset, backlog.HighWatermark = max(offset, owned.log.Start()), owned.replica.HighWatermark()
			if offset >= backlog.HighWatermark {
				done(nil)
				return
			}
			owned.files().ViewFrom(offset, math.MinInt64, func(found *segment.View, err error) {
				view = found
				done(err)
			})
		})
		if view == nil {
			return backlog, code
		}
		var timestamp int64
		var found bool
		var err error
		p.disk.run(commitlog.LaneRead, func() { timestamp, found, err = view.TimestampFrom(offset, backlog.HighWatermark) })
		last := view.NextOffset() >= backlog.HighWatermark
		offset = view.NextOffset()
		view.Release()
		switch {
		case err != nil:
			return backlog, errcode.KafkaStorageError
		case found:
			backlog.Timestamp = timestamp
			return backlog, errcode.None
		case last:
			return backlog, errcode.None
		}
	}
}
