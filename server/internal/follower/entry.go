package follower

import (
	"fmt"

	"millrace/engine"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/replica"
	"millrace/internal/storage/reserve"
	"millrace/server/internal/wire"
)

// entry is a target, and how far the leader knows it to be.
type entry struct {
	Target
	fetcher  *fetcher
	follower engine.Follower // of the Partition

	isRemoved bool // it is no longer a target
	isDue     bool // it is in the fetcher's list of that name
	inSession bool
	told      wire.FetchPartition // what the leader's session has
	retryAtMs int64
	backoff   backoff

	answer  engine.Copy
	storing bool
}

func newEntry(f *fetcher) *entry {
	e := &entry{fetcher: f, isRemoved: true}
	e.answer.Done = e.stored
	return e
}

// attach makes the entry a target. The caller sets its Target.
func (e *entry) attach(p *engine.Partition) {
	f := e.fetcher
	if e.isRemoved {
		f.targets++
	}
	if e.inSession { // What the leader has told the session, this replica may not have heard.
		e.inSession, f.sessionOutdated = false, true
	}
	e.isRemoved, e.follower, e.backoff = false, f.set.pinned.Follower(p), backoff{}
	e.follower.WhenSyncEnds(f.syncEnded)
	e.follower.WhenChanged(e.markDue)
}

func (e *entry) markDue() {
	if !e.isDue {
		e.isDue = true
		e.fetcher.due = append(e.fetcher.due, e)
	}
}

// addTo puts into a request what the leader has yet to hear of the entry, and reports whether the partition is being asked for.
func (e *entry) addTo(request *wire.FetchRequest, nowMs int64, overRate bool) (asked bool) {
	f := e.fetcher
	var position replica.Position
	if isHeldBack := e.isRemoved || e.retryAtMs > nowMs || e.Throttled && overRate; !isHeldBack {
		position, asked = e.follower.NextFetch()
	}
	if !asked {
		if e.inSession {
			request.Forget(e.Topic, e.Index)
			e.inSession = false
			f.inSession--
		}
		return false
	}
	wanted := wire.FetchPartition{
		Index: e.Index, CurrentLeaderEpoch: position.LeaderEpoch, Offset: position.Offset, LastFetchedEpoch: position.LastFetchedEpoch,
		LogStartOffset: e.follower.SavedStart(), MaxBytes: f.set.settings.ReplicaFetchMaxBytes, Unsynced: e.follower.Unsynced(), Full: e.follower.Full(),
	}
	f.syncs.owed = f.syncs.owed || wanted.Unsynced > 0
	if !e.inSession || wanted != e.told {
		request.Want(e.Topic, wanted)
	}
	if !e.inSession {
		f.inSession++
	}
	e.inSession, e.told = true, wanted
	return true
}

// restIfTold follows addTo. It takes the entry off the list of those that are due, unless something is going to change
// of which the engine would not tell.
func (e *entry) restIfTold() (rests bool) {
	if e.isRemoved {
		delete(e.fetcher.byKey, key{e.Topic, e.Index})
		return true // It stays marked, so that nothing lists it again.
	}
	rests = e.inSession && !e.Throttled && e.told.Unsynced == 0 && !e.told.Full && !e.follower.IsSavingStart()
	e.isDue = !rests
	return rests
}

// isExpected reports whether a result is the answer to what this replica has asked.
func (e *entry) isExpected() bool { return e.inSession && !e.isRemoved && !e.storing }

func (e *entry) store(result *wire.LeaderResult) {
	f := e.fetcher
	e.markDue()
	e.answer.OutOfRange = result.Code == errcode.OffsetOutOfRange && result.LogStartOffset >= 0
	if result.Code != errcode.None && !e.answer.OutOfRange {
		e.fail(fmt.Errorf("the leader answers with %v", result.Code))
		return
	}
	if e.Throttled {
		f.set.rate.Spend(len(result.Records), f.nowMs())
	}
	f.syncs.noteRecords(len(result.Records), e.follower.Durable())
	f.unstored++
	e.storing = true
	e.answer.Asked = replica.Position{LeaderEpoch: e.told.CurrentLeaderEpoch, Offset: e.told.Offset, LastFetchedEpoch: e.told.LastFetchedEpoch}
	e.answer.Batches, e.answer.HighWatermark = result.Records, result.HighWatermark
	e.answer.LogStartOffset, e.answer.Purge, e.answer.Forgotten = result.LogStartOffset, result.Purge, result.Forgotten
	e.answer.Divergence = replica.Divergence{Epoch: result.DivergingEpoch, End: result.DivergingOffset}
	e.follower.Copy(&e.answer)
}

func (e *entry) stored(err error) {
	e.storing, e.answer.Batches = false, nil
	if err != nil {
		e.fail(err)
	} else {
		e.backoff = backoff{}
	}
	e.fetcher.stored()
}

func (e *entry) fail(reason error) {
	f := e.fetcher
	e.retryAtMs = f.nowMs() + e.backoff.nextMs(f.set.settings.ReplicaFetchBackoff)
	if e.backoff.failures == reportedFailure && !reserve.NoRoom(reason) { // a full disk is reported once for all partitions
		f.set.logger.Warn("cannot copy a partition; still trying", "topic", e.Name, "partition", e.Index, "leader", f.leader, "error", reason.Error())
	}
}
