package engine

import (
	"fmt"

	"millrace/engine/internal/commitlog"
)

// truncation is the removal of a follower's records from where they diverge from its leader's.
// The partition serves nobody meanwhile.
type truncation struct {
	state  truncationState
	offset int64
	whole  bool // the log is emptied, and begins anew at the offset
	// outdated says that the cause is tombstones or markers which the log has missed.
	outdated bool
	// lost, unless it is nil, is why the log counts as having lost records. It is then dropped, and not cut.
	lost error
}

type truncationState uint8

const (
	notTruncating truncationState = iota
	truncationDue                 // waiting for the log's jobs to end
	truncationRunning
)

func (p storage) planTruncation(planned truncation) {
	p.truncation = planned
	p.truncation.state = truncationDue
	p.stopTimers()
	p.markChanged()
}

func (p storage) startTruncation() {
	if p.truncation.lost != nil {
		p.dropLostLog()
		return
	}
	log, planned, offset := p.log, p.truncation, p.truncation.offset
	logger := p.thread.engine.options.Logger.With("partition", p.spec.folderName(), "from", offset, "to", log.End())
	switch {
	case p.truncation.outdated:
		logger.Info("copying the log anew, as the leader has removed tombstones or markers that it lacks")
	case log.Empty() && offset <= log.End():
		logger.Info("starting the empty log anew, where the leader's begins")
	case offset > log.End():
		logger.Info("starting the log anew, as the leader has deleted the records that follow it")
	case offset < p.replica.HighWatermark():
		logger.Warn("dropping committed records that the leader lacks, after an unclean election")
	default:
		logger.Info("dropping uncommitted records that the leader lacks")
	}
	detached := log.Detach()
	p.log, p.truncation.state = nil, truncationRunning
	var truncated DetachedLog
	var err error
	p.offload(commitlog.LaneRoom, func() { truncated, err = p.asDiskJob().truncateLog(detached, planned) }, func() {
		p.truncation = truncation{}
		if err != nil {
			p.failToOpen(fmt.Errorf("cutting its log: %w", err), reopening{open: detached.Reopen, watermark: min(p.replica.HighWatermark(), offset)})
		} else {
			p.replica.Truncated(truncated.End())
			p.replica.Follow(truncated.Start(), truncated.End())
			p.attach(truncated)
		}
		p.takeRole()
		p.markChanged()
	})
}
