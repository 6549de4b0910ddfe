package replica

import (
	"math"
	"slices"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
)

const (
	unknownOffset = -1
	never         = math.MinInt64 / 2 // a time, far enough from the limit to subtract
)

// leadership is what a leader knows within one leader epoch.
type leadership struct {
	epochStart int64
	followers  []follower
	proposal   *proposal
}

// follower is another replica, as its fetches show it.
type follower struct {
	id          int32
	brokerEpoch int64
	end         int64 // it has the leader's records up to here, not counting those that it has yet to sync
	start       int64
	caughtUpMs  int64 // when it last had all that the leader had

	progressedMs   int64 // when its end last moved or was the leader's, or else when the leader began to count on it
	fetchedMs      int64 // of the fetch that set leaderEndThen
	leaderEndThen  int64 // the end that it must reach to have been caught up at fetchedMs
	inISR, joining bool
	eligible       bool
	full           bool // its disk
}

func unheardFrom(id int32, nowMs int64) follower {
	return follower{id: id, brokerEpoch: -1, end: unknownOffset, progressedMs: nowMs, caughtUpMs: never, fetchedMs: never, leaderEndThen: math.MaxInt64}
}

func (r *Replica) follower(id int32) *follower {
	for i := range r.followers {
		if r.followers[i].id == id {
			return &r.followers[i]
		}
	}
	return nil
}

func (r *Replica) updateFollowers(nowMs int64) {
	r.followers = slices.DeleteFunc(r.followers, func(f follower) bool { return !slices.Contains(r.state.Replicas, f.id) })
	for _, id := range r.state.Replicas {
		if id != r.self && r.follower(id) == nil {
			r.followers = append(r.followers, unheardFrom(id, nowMs))
		}
	}
	for i := range r.followers {
		f := &r.followers[i]
		if !f.inISR && r.InSync(f.id) {
			f.caughtUpMs = nowMs // a member has the full lag time to show itself
		}
		f.inISR, f.eligible = r.InSync(f.id), r.brokers.Eligible(f.id, f.brokerEpoch)
		f.joining = f.joining && r.proposal != nil
		if slices.Contains(r.state.Failed, f.id) {
			f.caughtUpMs, f.leaderEndThen = never, math.MaxInt64 // it has stopped fetching, and must not be waited for
		}
	}
}

// AdmitWrite says whether a producer's batch may be appended.
func (r *Replica) AdmitWrite(acksAll bool) errcode.Code {
	switch {
	case !r.Leads():
		return errcode.NotLeaderOrFollower
	case acksAll && len(r.state.ISR) < r.quorum:
		return errcode.NotEnoughReplicas
	}
	return errcode.None
}

// WriteOutcome says whether an acks=all write that ends before nextOffset has its answer yet.
// The driver asks after every Update, so a write never outlives the leadership that took it.
func (r *Replica) WriteOutcome(nextOffset int64) (code errcode.Code, decided bool) {
	switch {
	case !r.Leads():
		return errcode.NotLeaderOrFollower, true
	case nextOffset <= r.highWatermark:
		return errcode.None, true
	case len(r.state.ISR) < r.quorum:
		return errcode.NotEnoughReplicasAfterAppend, true
	}
	return errcode.None, false
}

// Latest returns the end of the log for ListOffsets. A new leader's watermark may lie below one that
// clients have seen, so it is withheld until it has reached the leader's own epoch.
func (r *Replica) Latest() (int64, errcode.Code) {
	if r.highWatermark < r.epochStart {
		return unknownOffset, errcode.OffsetNotAvailable
	}
	return r.highWatermark, errcode.None
}

// Fetch is a follower's request for one partition.
type Fetch struct {
	Follower    int32
	BrokerEpoch int64
	LogStart    int64
	// Unsynced is how many offsets below Offset the follower has stored, and will answer for only once they are synced.
	// It counts whatever the leader takes the topic's settings to be, since the follower's word after a power cut rests on it.
	Unsynced int64
	// Full says that the follower's disk has no room for records.
	Full bool
	Position
}

// secured returns the end of what the follower answers for.
func (f Fetch) secured() int64 { return f.Offset - f.Unsynced }

// AdmitFollower checks that a fetch comes from a replica, to the leader that it believes in.
func (r *Replica) AdmitFollower(id, leaderEpoch int32) errcode.Code {
	switch code := r.AdmitRead(leaderEpoch, true); {
	case code != errcode.None || r.follower(id) != nil:
		return code
	case leaderEpoch != epochs.None:
		return errcode.UnknownLeaderEpoch // perhaps it knows of a reassignment before we do
	}
	return errcode.NotLeaderOrFollower
}

// ServeFollower checks a fetch, and takes its offset, less what is unsynced, as the follower's progress if that is sound.
func (r *Replica) ServeFollower(log Log, fetch Fetch, nowMs int64) (Divergence, errcode.Code) {
	if code := r.AdmitFollower(fetch.Follower, fetch.LeaderEpoch); code != errcode.None {
		return NoDivergence(), code
	}
	divergence, code := Locate(log, fetch.Offset, fetch.LastFetchedEpoch)
	if code != errcode.None || divergence.Exists() {
		return divergence, code
	}
	if fetch.Unsynced < 0 || fetch.Unsynced > fetch.Offset {
		return divergence, errcode.InvalidRequest
	}
	// Without both epochs, nothing shows that the follower's records are the leader's.
	knowsWhatItHas := fetch.LastFetchedEpoch != epochs.None || fetch.Offset == log.Start()
	if fetch.LeaderEpoch != epochs.None && knowsWhatItHas {
		r.noteProgress(r.follower(fetch.Follower), fetch, log.End(), nowMs)
	}
	return divergence, code
}

func (r *Replica) noteProgress(f *follower, fetch Fetch, logEnd, nowMs int64) {
	if fetch.BrokerEpoch < f.brokerEpoch {
		return // sent before a restart
	}
	if fetch.BrokerEpoch > f.brokerEpoch {
		f.brokerEpoch, f.eligible, f.leaderEndThen = fetch.BrokerEpoch, r.brokers.Eligible(f.id, fetch.BrokerEpoch), math.MaxInt64
		if !f.inISR {
			f.caughtUpMs = never
		}
	}
	f.moveTo(fetch, logEnd, nowMs)
	r.makeWay(f, logEnd)
	// It must hold every committed record, and an earlier leader may have committed up to epochStart.
	hasAllCommitted := f.end >= r.highWatermark && f.end >= r.epochStart
	// While the watermark stands still, one that left because its sync hangs or its disk is full would otherwise come straight back.
	isHeldUp := fetch.Unsynced > 0 || fetch.Full && f.end <= r.highWatermark
	lags := isHeldUp && nowMs-f.caughtUpMs > r.maxLagMs
	if !f.inISR && f.eligible && hasAllCommitted && !lags && !r.doesWithout(f) {
		r.proposeJoining(f)
	}
}

func (f *follower) moveTo(fetch Fetch, logEnd, nowMs int64) {
	end := fetch.secured()
	// Under steady load a follower is never at the very end, but does reach the end it last saw.
	if end >= logEnd {
		f.caughtUpMs = nowMs
	} else if end >= f.leaderEndThen {
		f.caughtUpMs = max(f.caughtUpMs, f.fetchedMs)
	}
	if end != f.end || end >= logEnd {
		f.progressedMs = nowMs
	}
	// It fetches many times during one sync, and would never reach an end that moved on with each fetch.
	isSyncingThatEnd := end < f.leaderEndThen && f.leaderEndThen <= fetch.Offset
	if !isSyncingThatEnd {
		f.fetchedMs, f.leaderEndThen = nowMs, logEnd
	}
	f.end, f.start, f.full = end, fetch.LogStart, fetch.Full
}

// HasNoted reports whether a fetch comes from a member of the ISR, and says only what an earlier one has made known.
func (r *Replica) HasNoted(fetch Fetch) bool {
	f := r.follower(fetch.Follower)
	if f == nil || !f.inISR || f.brokerEpoch != fetch.BrokerEpoch {
		return false
	}
	return f.end == fetch.secured() && f.start == fetch.LogStart && f.full == fetch.Full
}

// Idled says that a member of the ISR went on fetching from an offset until a time, while the log ended there.
// It stands for all those calls of ServeFollower.
func (r *Replica) Idled(member metadata.Member, offset, untilMs int64) {
	f := r.follower(member.ID)
	if f != nil && f.inISR && f.brokerEpoch == member.Epoch && f.end == offset {
		f.caughtUpMs, f.progressedMs = max(f.caughtUpMs, untilMs), max(f.progressedMs, untilMs)
	}
}

// Advance moves the watermark as far as the replicas allow, and reports whether it moved.
// ownEnd is how much of its log the leader itself counts as stored.
func (r *Replica) Advance(ownEnd, nowMs int64) bool {
	if !r.Leads() || len(r.state.ISR) < r.quorum {
		return false
	}
	reached := ownEnd
	for i := range r.followers {
		// The controller may already have made a joining follower electable. And one that keeps
		// up is waited for, or under steady load it could never reach the watermark and join.
		f := &r.followers[i]
		keepsUp := f.eligible && nowMs-f.caughtUpMs <= r.maxLagMs
		if f.inISR || f.joining || keepsUp && !r.doesWithout(f) {
			reached = min(reached, f.end)
		}
	}
	if reached <= r.highWatermark {
		return false
	}
	r.highWatermark, r.confirmed = reached, reached
	return true
}

// Holds reports whether a broker is an in-sync follower that has reached an offset.
func (r *Replica) Holds(broker int32, offset int64) bool {
	f := r.follower(broker)
	return f != nil && f.inISR && f.end >= offset
}

// LowWatermark returns the lowest start of a log among the leader and the followers that are running.
func (r *Replica) LowWatermark(ownStart int64) int64 {
	for i := range r.followers {
		if f := &r.followers[i]; f.inISR || f.eligible {
			ownStart = min(ownStart, f.start)
		}
	}
	return ownStart
}
