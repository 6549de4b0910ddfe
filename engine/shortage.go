package engine

import (
	"context"
	"errors"

	"millrace/engine/internal/commitlog"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/replica"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/durable"
)

// reopening is a try to open a log. It is kept for another if the log could not be opened or cut for want of room or descriptors.
type reopening struct {
	open               func() (DetachedLog, error) // slow; nil unless another try is due
	watermark          int64
	watermarkIsCurrent bool // it is the very last of the run before
	unmade             bool // it has never had a record
}

func (r *reopening) watermarkOf(log DetachedLog) int64 {
	return min(max(r.watermark, log.Start()), log.End())
}

// relieveShortage frees what room a full disk's partitions can, and tries again to open or remove those that wait.
func (m *diskMonitor) relieveShortage(ctx context.Context, d *disk) {
	m.engine.retryPurge(d)
	full := d.reserve.Full()
	waiting := d.hasUnopened.Swap(false)
	if !waiting && !full {
		return
	}
	for _, p := range m.engine.partitionsOn(d) {
		if ctx.Err() != nil {
			return
		}
		p.await(func(owned *ownedPartition, done func()) {
			files := owned.asStorage()
			files.reopen()
			if full {
				files.purgeDeleted()
				files.sweep(done)
			} else {
				done()
			}
		})
	}
}

// failToOpen leaves the partition without a log: for a while after a shortage or a loss, or else until the next start.
func (p storage) failToOpen(err error, again reopening) {
	if lost, isLost := errors.AsType[*lossError](err); isLost {
		p.asRecovery().lose(lost)
		return
	}
	logger := p.thread.engine.options.Logger.With("partition", p.spec.folderName(), "error", err.Error())
	if !reserve.Shortage(err) || durable.SyncFailed(err) {
		p.reopening = reopening{}
		logger.Error("partition is offline: it cannot be opened")
		return
	}
	// The reserve reports a full disk. But a disk need not count as full to lack room for all that the journal holds.
	reportedElsewhere := reserve.NoRoom(err) && !errors.Is(err, commitlog.ErrNoRoomToRestore)
	if p.reopening.open == nil && !reportedElsewhere {
		logger.Warn("cannot open a partition now; trying again")
	}
	p.reopening = again
	p.disk.hasUnopened.Store(true)
}

// reopen passes for a cut meanwhile, so that roles and a deletion wait for it.
func (p storage) reopen() {
	again := p.reopening
	if again.open == nil || p.retired != errcode.None || p.truncation.state != notTruncating {
		return
	}
	p.truncation.state = truncationRunning
	var log DetachedLog
	var err error
	p.offload(commitlog.LaneRoom, func() { log, err = again.open() }, func() { p.logOpened(log, err, again) })
}

// logOpened takes the outcome of a try to open the log.
func (p storage) logOpened(log DetachedLog, err error, try reopening) {
	p.truncation = truncation{}
	if err != nil {
		p.failToOpen(err, try)
	} else {
		// The replica may have taken its role without knowing the log, and must take it again.
		p.reopening = reopening{}
		p.replica = p.newReplica(try.watermarkOf(log))
		if try.watermarkIsCurrent {
			p.replica.ConfirmWatermark()
		}
		p.attach(log)
	}
	if p.role.Partition != nil {
		p.takeRole()
	}
	p.markChanged()
}

func (p *ownedPartition) newReplica(watermark int64) *replica.Replica {
	options := &p.thread.engine.options
	return replica.New(options.NodeID, options.MaxLag.Milliseconds(), watermark)
}
