// Package replica decides what one replica of a partition does as leader and as follower: who is in
// sync, where the high watermark stands, when a write is safe and where a log must be cut.
//
// It does no I/O and reads no clock, so the engine and the simulation drive the same code.
// A driver owns the log and must:
//
//  1. Call Update with each new state of the partition, or of the brokers. On BecameLeader, begin the
//     leader epoch at the log's end; on BecameFollower, drop the epochs that start there.
//  2. As leader: append only what AdmitWrite allows, and answer acks=all by WriteOutcome. Pass each
//     follower's fetch, once, to ServeFollower; a follower may read to the log's end, a consumer only
//     to the watermark. Call Tick at times, and after any of these Advance and then Proposal. Fetches at the
//     log's end may be left out, if Idled makes up for them before the next Tick.
//  3. As follower: fetch from NextFetch. Drop a response unless Expects says that it still fits. If
//     it reports a divergence, cut the log at TruncationPoint and call Truncated, unless DisprovesLeader;
//     otherwise append its batches and call Follow. Never cut the log for any other reason.
//  4. Unless the topic caches its writes, answer only for what is synced: give Advance the synced end, and
//     tell the rest in Fetch.Unsynced. A cut lowers the synced end before the next fetch. The leader learns
//     of a finished sync only from a fetch, so none may wait long there for records while it tells of unsynced ones.
package replica

import (
	"slices"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
)

// Log is what a replica needs to know of its records.
type Log interface {
	Start() int64
	End() int64
	Epochs() *epochs.History
}

// Brokers says which registrations may join an ISR, and which feature level they have reached. A *metadata.Image does.
type Brokers interface {
	Level() metadata.Level
	Eligible(broker int32, epoch int64) bool
}

// Replica is one broker's part in a partition. Not for concurrent use.
type Replica struct {
	self     int32
	maxLagMs int64

	state         metadata.Partition
	quorum        int // the watermark moves only while the ISR is at least this large
	brokers       Brokers
	highWatermark int64
	// confirmed is as much of the watermark as is certain. One that was saved before a truncation may be too high.
	confirmed int64

	// See SetFull for these two.
	full     bool
	earlyEnd int64

	leadership
}

// New returns a replica without a role. Its watermark, the last one stored, is within its log.
func New(self int32, maxLagMs, highWatermark int64) *Replica {
	return &Replica{
		self: self, maxLagMs: maxLagMs, highWatermark: highWatermark,
		state: metadata.Partition{Leader: metadata.NoLeader, LeaderEpoch: epochs.None, PartitionEpoch: -1},
	}
}

// ConfirmWatermark says that the watermark which New was given is the very last of the run before.
func (r *Replica) ConfirmWatermark() { r.confirmed = r.highWatermark }

// Transition is how an update changes a replica's role.
type Transition int

// The transitions. A new leader epoch is one even if the role stays.
const (
	Unchanged Transition = iota
	BecameLeader
	BecameFollower
)

// Update takes in the partition's state as the controller has committed it, with its metadata.Image.Quorum.
func (r *Replica) Update(state metadata.Partition, quorum int, brokers Brokers, logEnd, nowMs int64) Transition {
	if state.PartitionEpoch < r.state.PartitionEpoch {
		return Unchanged
	}
	previous := r.state
	r.state, r.quorum, r.brokers = state, quorum, brokers
	transition := Unchanged
	if state.LeaderEpoch != previous.LeaderEpoch || state.Leader != previous.Leader {
		// What followers reported under another epoch says nothing of this log.
		r.leadership, transition = leadership{epochStart: logEnd}, BecameFollower
		if r.Leads() {
			transition = BecameLeader
		}
	}
	if state.PartitionEpoch > previous.PartitionEpoch {
		r.proposal = nil // it has taken effect, or never can
	}
	if r.Leads() {
		r.updateFollowers(nowMs)
	}
	return transition
}

// State returns the partition as of the last Update. The caller must not change its lists.
func (r *Replica) State() *metadata.Partition { return &r.state }

// Leads reports whether this replica is the leader.
func (r *Replica) Leads() bool { return r.state.Leader == r.self }

// InSync reports whether a broker is in the committed ISR.
func (r *Replica) InSync(broker int32) bool { return slices.Contains(r.state.ISR, broker) }

// HighWatermark returns the offset below which every record is committed.
func (r *Replica) HighWatermark() int64 { return r.highWatermark }

// AdmitRead checks a request that names the leader epoch it knows, or -1.
func (r *Replica) AdmitRead(leaderEpoch int32, leaderOnly bool) errcode.Code {
	switch {
	case leaderEpoch != epochs.None && leaderEpoch < r.state.LeaderEpoch:
		return errcode.FencedLeaderEpoch
	case leaderEpoch > r.state.LeaderEpoch:
		return errcode.UnknownLeaderEpoch
	case leaderOnly && !r.Leads():
		return errcode.NotLeaderOrFollower
	}
	return errcode.None
}

// Divergence says that another copy of the log is right only up to where an epoch ends.
type Divergence struct {
	Epoch int32 // -1 for none
	End   int64
}

// NoDivergence is the answer to a copy that agrees with the log.
func NoDivergence() Divergence { return Divergence{epochs.None, epochs.None} }

// Exists reports whether the copy has diverged.
func (d Divergence) Exists() bool { return d.Epoch != epochs.None }

// Locate checks where a reader stands, given its next offset and the epoch of its last batch, or -1.
func Locate(log Log, offset int64, lastFetchedEpoch int32) (Divergence, errcode.Code) {
	if offset < log.Start() {
		return NoDivergence(), errcode.OffsetOutOfRange
	}
	if lastFetchedEpoch != epochs.None {
		epoch, end := log.Epochs().End(lastFetchedEpoch, log.End())
		if epoch == epochs.None {
			return NoDivergence(), errcode.OffsetOutOfRange
		}
		if epoch < lastFetchedEpoch || end < offset {
			return Divergence{epoch, end}, errcode.None
		}
	}
	if offset > log.End() {
		return NoDivergence(), errcode.OffsetOutOfRange
	}
	return NoDivergence(), errcode.None
}
