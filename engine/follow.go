package engine

import (
	"errors"

	"millrace/engine/internal/commitlog"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
)

// Follower stores what a partition's leader sends. It is for the partition's thread, whose processor fetches from the leader.
type Follower struct{ *ownedPartition }

// Follower returns that side of a partition, which this thread must own.
func (t *Thread) Follower(p *Partition) Follower {
	t.checkOwner()
	return p.onThread().asFollower()
}

// Copy is a leader's answer for one partition. From Follower.Copy until Done it is the engine's.
type Copy struct {
	// Asked is the position that the fetch named.
	Asked                         replica.Position
	Batches                       []byte
	HighWatermark, LogStartOffset int64
	// OutOfRange says that the leader has no such position, and that its files begin at LogStartOffset.
	OutOfRange bool
	Divergence replica.Divergence
	// Purge is the leader's, or the zero value if that does not reach beyond the position.
	Purge replica.Purge
	// Forgotten is the leader's, or the zero value if this replica is in sync.
	Forgotten producers.Forgotten
	// Done is called, at once or later, when the batches are stored as flush.messages demands.
	// An answer that no longer applies is dropped without an error.
	Done func(error)
}

// NextFetch returns what to ask the leader for, or false if the partition is not ready to ask.
func (p Follower) NextFetch() (replica.Position, bool) {
	if p.unavailable() != errcode.None || p.copying != nil || p.storedEnd < p.log.End() {
		return replica.Position{}, false
	}
	return p.replica.NextFetch(p.log)
}

// Unsynced returns how many offsets at the log's end the replica does not answer for yet. NextFetch must have reported true.
func (p Follower) Unsynced() int64 { return p.log.End() - p.answeredEnd() }

// Full reports whether the replica's disk has no room for records. NextFetch must have reported true.
func (p Follower) Full() bool { return p.disk.medium.Full() }

// Durable reports whether the replica answers only for what it has synced.
func (p Follower) Durable() bool { return p.durable }

// WhenSyncEnds has a function called, in place of any earlier one, each time that a sync lowers Unsynced.
func (p Follower) WhenSyncEnds(notify func()) { p.syncEnded = notify }

// WhenChanged has a function called, in place of any earlier one, when the answer of NextFetch or Full may have changed, or the log's start has risen.
func (p Follower) WhenChanged(notify func()) { p.changed = notify }

func (p Follower) announceChange() {
	if p.changed != nil {
		p.changed()
	}
}

// IsSavingStart reports whether SavedStart is going to rise. NextFetch must have reported true.
func (p Follower) IsSavingStart() bool { return p.log.SavedStart() != p.log.Start() }

// SavedStart returns a start of the log that no restart will lower. NextFetch must have reported true.
func (p Follower) SavedStart() int64 { return p.log.SavedStart() }

// Copy applies a leader's answer.
func (p Follower) Copy(answer *Copy) {
	switch {
	case p.copying != nil || !p.expects(answer):
		answer.Done(nil)
	case answer.OutOfRange && p.hasNothingInCommon(answer):
		p.asStorage().planTruncation(truncation{offset: answer.LogStartOffset, whole: true})
		answer.Done(nil)
	case answer.OutOfRange:
		answer.Done(errors.New("the leader has no record at our log's end"))
	case answer.Divergence.Exists():
		answer.Done(p.dropDivergentRecords(answer.Divergence))
	default:
		p.copying = answer
		p.continueCopy()
	}
}

func (p Follower) dropDivergentRecords(divergence replica.Divergence) error {
	offset := replica.TruncationPoint(p.log, divergence)
	switch {
	case p.replica.DisprovesLeader(p.log, offset):
		return p.disproveLeader()
	case offset >= p.log.Start():
		p.asStorage().planTruncation(truncation{offset: offset})
	default:
		p.asStorage().planTruncation(truncation{whole: true}) // the leader will say where to begin
	}
	return nil
}

// disproveLeader has the server report that the leader lacks committed records. It returns why nothing is copied meanwhile.
func (p Follower) disproveLeader() error {
	state := p.replica.State()
	earlier := p.published.disprovedEpoch.Swap(state.LeaderEpoch)
	if earlier != state.LeaderEpoch {
		p.thread.engine.options.Logger.Error("a partition's leader lacks committed records that this replica has; another will lead",
			"partition", p.spec.folderName(), "leader", state.Leader, "committed", p.replica.HighWatermark())
	}
	p.thread.engine.signalLoss()
	return errors.New("the leader lacks committed records")
}

// hasNothingInCommon reports whether the log is empty, or ends before the leader's files begin.
func (p Follower) hasNothingInCommon(answer *Copy) bool {
	return answer.Asked.LastFetchedEpoch == -1 || p.log.End() < answer.LogStartOffset
}

func (p Follower) expects(answer *Copy) bool {
	return p.unavailable() == errcode.None && p.replica.Expects(p.log, answer.Asked)
}

func (p Follower) continueCopy() {
	answer := p.copying
	if answer == nil {
		return
	}
	var err error
	if p.expects(answer) {
		err = p.storeCopy(answer)
		awaitsRoom := errors.Is(err, commitlog.ErrNotYet)
		awaitsSync := err == nil && p.storedEnd < p.log.End()
		if awaitsRoom || awaitsSync {
			return
		}
	}
	p.copying = nil
	answer.Done(err)
}

func (p Follower) storeCopy(answer *Copy) (err error) {
	if len(answer.Batches) > 0 {
		ready, purgeErr := p.matchPurge(answer.Purge)
		if !ready {
			return purgeErr
		}
		var used int
		used, err = p.log.Copy(answer.Batches, answer.Asked.LeaderEpoch, answer.HighWatermark)
		answer.Batches = answer.Batches[used:]
		if !errors.Is(err, commitlog.ErrNotYet) {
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
	p.log.ForgetAsLeader(answer.Forgotten, answer.Asked.LeaderEpoch)
	moved := p.replica.Follow(answer.HighWatermark, p.log.Written())
	if moved {
		p.watermarkMoved()
		p.updateInventory()
	}
	p.log.RaiseStart(min(answer.LogStartOffset, p.replica.HighWatermark()))
	p.noteStart()
	return err
}

// matchPurge reports whether the leader's batches may be stored, given the tombstones and markers that they lack.
func (p Follower) matchPurge(leader replica.Purge) (ready bool, err error) {
	switch p.replica.PlanCopy(p.log.Purged(), leader, p.log.End(), p.log.Empty()) {
	case replica.AdoptPurge:
		return false, p.log.AdoptPurge(leader)
	case replica.ConfinePurge:
		return false, p.log.ConfinePurge()
	case replica.BeginAnew:
		p.asStorage().planTruncation(truncation{whole: true, outdated: true})
		return false, nil
	case replica.AwaitRemoval:
		return false, errors.New("the leader has removed tombstones or markers that we lack, and we have yet to leave the ISR")
	case replica.CopyOn:
	}
	return true, nil
}
