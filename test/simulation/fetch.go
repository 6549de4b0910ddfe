package simulation

import (
	"slices"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/replica"
)

const (
	fetchWaitMs    = 200
	fetchTimeoutMs = 2 * fetchWaitMs
	fetchBackoffMs = 50
)

// fetch is a follower's request, and what the leader keeps while it waits for news.
type fetch struct {
	replica.Fetch
	asker *partition

	watermarkThen int64
	deadlineMs    int64
}

type fetchResponse struct {
	code          errcode.Code
	divergence    replica.Divergence
	records       []record
	removed       []bool // of each record
	purge         replica.Purge
	highWatermark int64
}

// ask sends a follower's next fetch, and another if that goes unanswered.
func (p *partition) ask() {
	position, following := p.replica.NextFetch(p.log)
	p.asking, p.resting = nil, false
	if !following || !p.usable() {
		return
	}
	f := &fetch{Fetch: replica.Fetch{Follower: p.host.id, BrokerEpoch: p.host.epoch, Position: position}, asker: p}
	f.Unsynced = p.log.End() - p.answersFor()
	p.asking = f
	p.world.broker(p.replica.State().Leader).receive(fetchRequests, p.host.id, func(leader *process) {
		if part := leader.partitions[p.index]; part != nil && part.usable() {
			part.serve(f)
		}
	})
	p.askAgain(f, fetchTimeoutMs)
}

func (p *partition) askAgain(last *fetch, afterMs int64) {
	p.host.after(afterMs, func() {
		if p.asking == last {
			p.ask()
		}
	})
}

func (p *partition) serve(f *fetch) {
	f.watermarkThen, f.deadlineMs = p.replica.HighWatermark(), p.world.nowMs+fetchWaitMs
	_, code := p.replica.ServeFollower(p.log, f.Fetch, p.world.nowMs)
	p.world.tracef("%v serves %+v: %v", p, f.Fetch, code)
	p.parked = append(p.parked, f)
	p.settle()
	if len(p.parked) > 0 {
		p.host.after(fetchWaitMs, func() {
			if p.usable() && slices.Contains(p.parked, f) {
				p.settle()
			}
		})
	}
}

// answerFetch reports false if there is nothing to tell yet.
func (p *partition) answerFetch(f *fetch) bool {
	response := fetchResponse{code: p.replica.AdmitFollower(f.Follower, f.LeaderEpoch), highWatermark: p.replica.HighWatermark()}
	if response.code == errcode.None {
		response.divergence, response.code = replica.Locate(p.log, f.Offset, f.LastFetchedEpoch)
	}
	if response.code == errcode.None && !response.divergence.Exists() {
		response.records = slices.Clone(p.log.records[f.Offset:min(p.log.End(), f.Offset+p.world.fetchRecords)])
		p.describeCleaning(&response, f.Offset)
		hasNews := len(response.records) > 0 || response.highWatermark != f.watermarkThen
		mayWait := f.Unsynced == 0 && p.world.nowMs < f.deadlineMs // Only its next fetch can tell of the end of its sync.
		if !hasNews && mayWait {
			return false
		}
	}
	p.world.send(fetchResponses, p.host.id, f.Follower, func() {
		f.asker.host.run(func() { f.asker.takeResponse(f, response) })
	})
	return true
}

func (p *partition) takeResponse(f *fetch, response fetchResponse) {
	if response.code != errcode.None || !p.usable() || !p.replica.Expects(p.log, f.Position) {
		p.askAgain(f, fetchBackoffMs)
		return
	}
	if response.divergence.Exists() {
		end := replica.TruncationPoint(p.log, response.divergence)
		if p.replica.DisprovesLeader(p.log, end) { // No disk here loses records without its broker's knowing.
			p.ledger.breach(ruleAccusation, "%v takes its leader to have lost the records from %d on", p, end)
		}
		p.cut(end)
	} else {
		p.copy(f.Position, response)
	}
	p.noteAcknowledged()
	position, _ := p.replica.NextFetch(p.log)
	stillSyncing := f.Unsynced > 0 && f.Unsynced == p.log.End()-p.answersFor()
	switch {
	case position != f.Position:
		p.ask()
	case p.asking == f && stillSyncing:
		p.resting = true
		p.askAgain(f, fetchBackoffMs)
	case p.asking == f:
		p.ask()
	}
}

func (p *partition) cut(end int64) {
	p.world.note(truncation, "%v from %d to %d", p, p.log.End(), end)
	p.dropKey()
	p.log.truncate(end)
	p.syncs.truncate(p.log.End())
	p.replica.Truncated(p.log.End())
	p.forgetWriters()
	p.ledger.checkElectable()
}

func (p *partition) copy(asked replica.Position, response fetchResponse) {
	if len(response.records) > 0 && !p.matchPurge(response.purge) {
		return
	}
	for i, r := range response.records {
		if r.epoch > asked.LeaderEpoch || asked.Offset+int64(i) != p.log.End() {
			break
		}
		p.log.append(r)
		if response.removed[i] {
			p.copiedGap()
		}
	}
	p.checkResumable(asked.Offset)
	p.secure(asked.Offset)
	if p.replica.Follow(response.highWatermark, p.log.End()) {
		p.watermarkMoved()
	}
}
