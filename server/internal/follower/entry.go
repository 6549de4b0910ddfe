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

	asked                   replica.Position
	toldStart, toldUnsynced int64
	toldFull                bool
	inSession, included     bool
	retryAtMs               int64
	backoff                 backoff

	answer  engine.Copy
	storing bool
}

func newEntry(f *fetcher, p *engine.Partition) *entry {
	e := &entry{fetcher: f, follower: f.set.pinned.Follower(p)}
	e.answer.Done = e.stored
	e.follower.WhenSyncEnds(f.syncEnded)
	return e
}

func (e *entry) store(result *wire.LeaderResult) {
	f := e.fetcher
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
	e.answer.Asked, e.answer.Batches, e.answer.HighWatermark = e.asked, result.Records, result.HighWatermark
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
