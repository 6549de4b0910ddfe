package engine

import (
	"errors"

	"millrace/engine/internal/commitlog"
	"millrace/internal/errcode"
	"millrace/internal/replica"
)

// The methods here are for the thread of the partition's handler, whose processor fetches from the leader.

// Copy is a leader's answer for one partition. From Partition.Copy until Done it is the engine's.
type Copy struct {
	// Asked is the position that the fetch named.
	Asked         replica.Position
	Batches       []byte
	HighWatermark int64
	Divergence    replica.Divergence
	// Done is called, at once or later, when the batches are stored as flush.messages demands.
	// An answer that no longer applies is dropped without an error.
	Done func(error)
}

// NextFetch returns what to ask the leader for, or false if the partition is not ready to ask.
func (p *Partition) NextFetch() (replica.Position, bool) {
	if p.unavailable() != errcode.None || p.copying != nil || p.vouched < p.log.End() {
		return replica.Position{}, false
	}
	return p.replica.NextFetch(p.log)
}

// Copy applies a leader's answer.
func (p *Partition) Copy(answer *Copy) {
	switch {
	case p.copying != nil || !p.expects(answer):
		answer.Done(nil)
	case answer.Divergence.Exists():
		p.cut = cut{cutDue, replica.TruncationPoint(p.log, answer.Divergence)}
		p.stopTimers()
		p.markChanged()
		answer.Done(nil)
	default:
		p.copying = answer
		p.continueCopy()
	}
}

func (p *Partition) expects(answer *Copy) bool {
	return p.unavailable() == errcode.None && p.replica.Expects(p.log, answer.Asked)
}

func (p *Partition) continueCopy() {
	answer := p.copying
	if answer == nil {
		return
	}
	var err error
	if p.expects(answer) {
		if err = p.storeCopy(answer); errors.Is(err, commitlog.ErrNotYet) || err == nil && p.vouched < p.log.End() {
			return
		}
	}
	p.copying = nil
	answer.Done(err)
}

func (p *Partition) storeCopy(answer *Copy) (err error) {
	if len(answer.Batches) > 0 {
		var used int
		used, err = p.log.Copy(answer.Batches, answer.Asked.LeaderEpoch)
		if answer.Batches = answer.Batches[used:]; !errors.Is(err, commitlog.ErrNotYet) {
			answer.Batches = nil // what is left is cut off, or no use
		}
		answer.Asked, _ = p.replica.NextFetch(p.log)
		if p.log.Failure() != nil {
			p.markChanged()
			return err
		}
		if used > 0 {
			p.logGrew()
		}
	}
	if p.replica.Follow(answer.HighWatermark, p.log.End()) {
		p.watermarkMoved()
	}
	return err
}

// cut is the removal of a follower's records from where they diverge from its leader's.
// The partition serves nobody meanwhile.
type cut struct {
	state  cutState
	offset int64
}

type cutState uint8

const (
	cutNone cutState = iota
	cutDue           // waiting for the log's jobs to end
	cutRunning
)

func (p *Partition) startCut() {
	log, offset := p.log, p.cut.offset
	logger := p.handler.engine.options.Logger.With("partition", p.spec.folderName(), "from", offset, "to", log.End())
	if offset < p.replica.HighWatermark() {
		logger.Warn("dropping committed records that the leader lacks, after an unclean election")
	} else {
		logger.Info("dropping uncommitted records that the leader lacks")
	}
	log.Detach()
	p.log, p.cut.state = nil, cutRunning
	var err error
	p.handler.offload(commitlog.LaneRoom, func() { log, err = commitlog.Truncate(log, offset) }, func() {
		p.cut = cut{}
		if err != nil {
			logger.Error("partition is offline: its log cannot be cut", "error", err.Error())
		} else {
			p.replica.Truncated(log.End())
			p.attach(log)
		}
		p.takeRole()
		p.markChanged()
	})
}
