package replica

import (
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
)

// Position is where a follower stands.
type Position struct {
	LeaderEpoch      int32
	Offset           int64
	LastFetchedEpoch int32 // -1 for an empty log
}

// NextFetch returns what to ask the leader for, or false if there is nobody to follow.
func (r *Replica) NextFetch(log Log) (Position, bool) {
	position := Position{LeaderEpoch: r.state.LeaderEpoch, Offset: log.End(), LastFetchedEpoch: log.Epochs().At(log.End() - 1)}
	return position, !r.Leads() && r.state.Leader != metadata.NoLeader
}

// Expects reports whether the response to a fetch from the given position still applies.
func (r *Replica) Expects(log Log, asked Position) bool {
	position, following := r.NextFetch(log)
	return following && position == asked
}

// TruncationPoint returns where to cut a log that the leader has found to diverge. If this log lacks
// the leader's epoch, the cut may not be the last: the next fetch compares the epoch before.
func TruncationPoint(log Log, divergence Divergence) int64 {
	_, ownEnd := log.Epochs().End(divergence.Epoch, log.End())
	if ownEnd == epochs.None {
		ownEnd = log.End()
	}
	return min(divergence.End, ownEnd)
}

// DisprovesLeader reports whether cutting the log at an offset would drop committed records that the leader was elected
// for having. Then the leader has lost them without knowing, and this log must stay as it is until another leads.
//
// That is so only while the cluster still remembers former members of the ISR: one of those can lead instead, and nothing has
// been committed without them.
func (r *Replica) DisprovesLeader(log Log, offset int64) bool {
	dropsCommitted := max(offset, log.Start()) < r.confirmed
	hasFormerMembers := len(r.state.ELR) > 0 || len(r.state.LastKnownELR) > 0
	if !dropsCommitted || !hasFormerMembers || r.brokers.Level() < metadata.Level2 {
		return false
	}
	return log.Epochs().At(r.confirmed-1) >= r.state.CleanSince
}

// Truncated notes the log's new end. It lies below the watermark only after an unclean election.
func (r *Replica) Truncated(logEnd int64) {
	r.highWatermark, r.confirmed = min(r.highWatermark, logEnd), min(r.confirmed, logEnd)
}

// Follow takes the watermark of a response that showed no divergence, and reports whether ours moved.
func (r *Replica) Follow(leaderWatermark, logEnd int64) bool {
	previous := r.highWatermark
	r.confirmed = max(r.confirmed, min(leaderWatermark, logEnd))
	r.highWatermark = max(previous, r.confirmed)
	return r.highWatermark > previous
}

// WatermarkIsCertain reports false while the watermark is one from an old file, which no leader has borne out.
func (r *Replica) WatermarkIsCertain() bool { return r.confirmed >= r.highWatermark }
