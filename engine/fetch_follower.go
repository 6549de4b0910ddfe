package engine

import (
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

// This file has what a leader does for a follower's fetch, beyond what fetch.go does for any.

// followerFetched takes a follower's fetch as a report of its progress.
func (p leader) followerFetched(follower *metadata.Member, part *FetchPart) {
	if p.unavailable() != errcode.None {
		return
	}
	fetch := part.asReportOf(follower)
	p.replica.SetFull(p.disk.medium.Full(), p.earlyEnd)
	_, code := p.replica.ServeFollower(p.logFor(fetch.Offset), fetch, p.thread.clock.SteadyMs)
	if code == errcode.None {
		p.advance()
		p.propose()
	}
}

func (part *FetchPart) asReportOf(follower *metadata.Member) replica.Fetch {
	return replica.Fetch{
		Follower: follower.ID, BrokerEpoch: follower.Epoch, LogStart: part.FollowerStart, Unsynced: part.Unsynced, Full: part.FollowerIsFull,
		Position: replica.Position{LeaderEpoch: part.CurrentLeaderEpoch, Offset: part.Offset, LastFetchedEpoch: part.LastFetchedEpoch},
	}
}

// locateFollower admits a follower, and fills in where its log diverges from ours.
func (p leader) locateFollower(follower int32, part *FetchPart) errcode.Code {
	code := p.replica.AdmitFollower(follower, part.CurrentLeaderEpoch)
	if code != errcode.None {
		return code
	}
	if p.mustBeginAnew(follower, part) {
		return errcode.OffsetOutOfRange
	}
	part.Divergence, code = replica.Locate(p.logFor(part.Offset), part.Offset, part.LastFetchedEpoch)
	return code
}

// limitForFollower fills in what only a follower is told. Its results are those of fetchTask.locate.
func (p leader) limitForFollower(follower int32, part *FetchPart, pass *readPass) (limit int64, throttled bool) {
	e, inSync := p.thread.engine, p.replica.InSync(follower)
	if purge := p.log.Purged(); purge.Below > part.Offset {
		part.Purge = purge
	}
	catchingUp := part.Offset < part.HighWatermark || !inSync
	if catchingUp {
		part.Forgotten = p.log.ForgottenProducers()
	}
	startRose := part.LogStartOffset > max(part.KnownStart, part.FollowerStart)
	needsWatermark := e.options.FollowerReads && part.HighWatermark > part.KnownWatermark
	pass.urgent = pass.urgent || startRose || needsWatermark
	throttled = p.role.Throttled && !inSync
	if throttled && e.throttle.Spent(p.thread.clock.SteadyMs) {
		return noRecords, false
	}
	return p.log.Written(), throttled
}

// needsNoNewsOf reports whether further fetches of a follower from the same position would tell nothing but that it is alive.
// A read that succeeds does not show that: the report counts only as the request arrives, and may have been of no use then.
func (p leader) needsNoNewsOf(follower *metadata.Member, part *FetchPart) bool {
	hasAll := part.Offset == p.log.End() && part.Unsynced == 0
	someDiskIsFull := part.FollowerIsFull || p.disk.medium.Full()
	return hasAll && !someDiskIsFull && p.replica.HasNoted(part.asReportOf(follower))
}

// creditFollower makes up for the requests in which a follower's quiet part was left alone.
func (p leader) creditFollower(part *FetchPart) {
	request := part.task.request
	if request.standing != nil && part.watch.quietAt != notQuiet {
		p.replica.Idled(*request.Follower, part.watch.quietAt, request.standing.askedMs.Load())
	}
}

// mustBeginAnew reports whether a follower's log is empty and begins above our start, where an earlier
// leader has put it. It would lack records of ours, and might stand inside a batch. One that is in sync
// is left alone, as it may be elected at any time.
func (p leader) mustBeginAnew(follower int32, part *FetchPart) bool {
	empty := part.CurrentLeaderEpoch != epochs.None && part.LastFetchedEpoch == epochs.None
	return empty && part.Offset > p.log.Start() && !p.replica.InSync(follower)
}

// logFor returns the log as a follower at an offset sees it. A follower may copy deleted records that
// are still in the files, as the log's start can lie inside a batch.
func (p leader) logFor(offset int64) replica.Log {
	if offset >= p.log.Start() {
		return p.log
	}
	return earlierLog{p.log, max(offset, p.log.First())}
}

type earlierLog struct {
	replica.Log
	start int64
}

func (l earlierLog) Start() int64 { return l.start }
