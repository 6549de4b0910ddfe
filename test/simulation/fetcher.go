package simulation

import (
	"millrace/engine"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

const (
	fetchWaitMs    = 200
	fetchTimeoutMs = 2 * fetchWaitMs
	fetchBackoffMs = 50
)

// fetcher carries a follower's fetches to its leader's engine, and the answers to its own, as package follower does.
// Unlike that, it passes on answers that are late or repeated.
type fetcher struct {
	*partition
	follower engine.Follower
	alarm    alarm
	asking   *fetch // the one whose answer brings on the next
	resting  bool   // it has all there is, and asks again when its sync ends
}

// fetch is a follower's request.
type fetch struct {
	*fetcher
	self     metadata.Member
	position replica.Position
	unsynced int64
	full     bool
}

func (f *fetcher) start(p *partition) {
	f.partition, f.follower = p, p.host.engine.Thread().Follower(p.handle)
	f.alarm.connect(p.host, f.ask)
	f.follower.WhenSyncEnds(func() {
		if f.resting {
			f.alarm.setIn(0)
		}
	})
}

// roleChanged follows each change of the metadata.
func (f *fetcher) roleChanged() {
	if f.asking == nil || f.asking.position.LeaderEpoch != f.replica().State().LeaderEpoch {
		f.ask()
	}
}

// ask sends the next fetch, and another if that goes unanswered.
func (f *fetcher) ask() {
	f.asking, f.resting = nil, false
	position, ready := f.follower.NextFetch()
	if !ready {
		leader := f.host.image.TopicByID(topicID).Partitions[f.index].Leader
		if leader != f.host.id && leader != metadata.NoLeader && f.host.partitions[f.index] == f.partition {
			f.alarm.setIn(fetchBackoffMs)
		}
		return
	}
	request := &fetch{f, f.host.member(), position, f.follower.Unsynced(), f.follower.Full()}
	f.asking = request
	f.world.broker(f.replica().State().Leader).receive(fetchRequests, f.host.id, request.arrive)
	f.alarm.setIn(fetchTimeoutMs)
}

func (f *fetch) arrive(leader *process) {
	p := leader.partitions[f.index]
	if p == nil {
		return
	}
	if f.world.trace != nil {
		f.world.tracef("%v is asked by %d for %+v, with %d unsynced", p, f.self.ID, f.position, f.unsynced)
	}
	request := p.newFetch(f.position.Offset, f.position.LeaderEpoch, f.position.LastFetchedEpoch, f)
	request.Follower, request.AnyReplica = &f.self, false
	if f.unsynced == 0 { // Only its next fetch can tell of the end of its sync.
		request.MaxWaitMs = fetchWaitMs
	}
	part := &request.Parts[0]
	part.MaxBytes, part.KnownWatermark = int(f.world.fetchRecords*sentRecordBytes), p.replica().HighWatermark()
	part.Unsynced, part.FollowerIsFull = f.unsynced, f.full
	request.start()
}

func (f *fetch) answered(leader *partition, part *engine.FetchPart) {
	answer := engine.Copy{
		Asked: f.position, Batches: part.Records.Bytes(), HighWatermark: part.HighWatermark, LogStartOffset: part.LogStartOffset,
		OutOfRange: part.Code == errcode.OffsetOutOfRange, Divergence: part.Divergence, Purge: part.Purge,
	}
	refused := part.Code != errcode.None && !answer.OutOfRange
	f.host.send(fetchResponses, leader.host.id, func() {
		if refused {
			f.backOff()
			return
		}
		taken := answer // The engine changes it, and the message may come again.
		taken.Done = f.stored
		f.host.engine.Thread().Follower(f.handle).Copy(&taken)
	})
}

func (f *fetch) backOff() {
	if f.asking == f {
		f.alarm.setIn(fetchBackoffMs)
	}
}

func (f *fetch) stored(err error) {
	if f.handle.Disproves(f.position.LeaderEpoch) { // No disk here loses records without its broker's knowing.
		f.ledger.breach(ruleAccusation, "%v takes its leader to have lost committed records", f.partition)
	}
	position, ready := f.follower.NextFetch()
	switch {
	case err != nil || !ready:
		f.backOff()
	case f.asking == nil || position != f.asking.position:
		f.ask()
	case f.asking != f:
	case f.unsynced > 0 && f.unsynced == f.follower.Unsynced():
		f.resting = true
		f.backOff()
	default:
		f.ask()
	}
}
