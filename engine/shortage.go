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

// reopening is a log that could not be opened or cut for want of room or descriptors.
type reopening struct {
	open      func() (*commitlog.Detached, error) // slow; nil unless another try is due
	watermark int64
	unmade    bool // it has never had a record
}

// relieveShortage frees what room a full disk's partitions can, and tries again to open those that wait.
func (m *diskMonitor) relieveShortage(ctx context.Context, d *disk) {
	full := d.reserve.Full()
	waiting := d.hasUnopened.Swap(false)
	if !waiting && !full {
		return
	}
	for _, p := range m.engine.allPartitions() {
		if p.disk != d || ctx.Err() != nil {
			continue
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
	var log *commitlog.Detached
	var err error
	p.thread.offload(commitlog.LaneRoom, func() { log, err = again.open() }, func() {
		p.truncation = truncation{}
		if err != nil {
			p.failToOpen(err, again)
		} else {
			// The replica has taken its role without knowing the log, and must take it again.
			p.reopening = reopening{}
			p.replica = p.newReplica(min(max(again.watermark, log.Start()), log.End()))
			p.attach(log)
		}
		if p.role.Partition != nil {
			p.takeRole()
		}
		p.markChanged()
	})
}

func (p *ownedPartition) newReplica(watermark int64) *replica.Replica {
	options := &p.thread.engine.options
	return replica.New(options.NodeID, options.MaxLag.Milliseconds(), watermark)
}
