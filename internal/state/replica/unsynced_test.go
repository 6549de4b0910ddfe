package replica

import (
	"testing"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
)

const (
	lagMs  = 1000
	stepMs = 10
)

// pair is the leader 1 with its log, as the follower 2 fetches from it.
type pair struct {
	*Replica
	history    epochs.History
	end, nowMs int64
}

func (*pair) Start() int64               { return 0 }
func (p *pair) End() int64               { return p.end }
func (p *pair) Epochs() *epochs.History  { return &p.history }
func (*pair) Level() metadata.Level      { return metadata.Level2 }
func (*pair) Eligible(int32, int64) bool { return true }

func newPair(isr ...int32) *pair {
	p := &pair{Replica: New(1, lagMs, 0)}
	p.history.Begin(0, 0)
	p.setISR(isr...)
	return p
}

func (p *pair) setISR(isr ...int32) {
	p.Update(metadata.Partition{Leader: 1, PartitionEpoch: p.state.PartitionEpoch + 1, Replicas: []int32{1, 2}, ISR: isr}, 2, p, p.end, p.nowMs)
}

func (p *pair) fetch(offset, synced int64) errcode.Code {
	_, code := p.ServeFollower(p, Fetch{Follower: 2, BrokerEpoch: 1, Unsynced: offset - synced, Position: Position{Offset: offset}}, p.nowMs)
	p.Tick(p.end, p.nowMs)
	p.Advance(p.end, p.nowMs)
	return code
}

// load appends a record at each step, which the follower has by the next. Each of its syncs takes syncMs, and covers
// what it had at the beginning. load ends early when the leader wants another ISR.
func (p *pair) load(forMs, syncMs int64) {
	var synced, syncing int64
	for p.nowMs < forMs && !p.Proposing() {
		fetched := p.end
		p.nowMs, p.end = p.nowMs+stepMs, p.end+1
		if p.nowMs%syncMs == 0 {
			synced, syncing = syncing, fetched
		}
		p.fetch(fetched, synced)
	}
}

func TestTheWatermarkPassesOnlyWhatAFollowerHasSynced(t *testing.T) {
	p := newPair(1, 2)
	p.end = 10
	for _, synced := range []int64{0, 4, 10} {
		if p.fetch(10, synced); p.HighWatermark() != synced {
			t.Errorf("the watermark is %d with %d synced", p.HighWatermark(), synced)
		}
	}
}

func TestAFollowerWhoseSyncsAdvanceStaysInTheISR(t *testing.T) {
	for _, syncMs := range []int64{stepMs, 5 * stepMs, lagMs / 4} {
		p := newPair(1, 2)
		if p.load(20*lagMs, syncMs); p.Proposing() {
			t.Errorf("with syncs of %d ms it is thrown out after %d ms", syncMs, p.nowMs)
		}
	}
}

func TestAFollowerWhoseSyncHangsLeavesTheISRUntilThatEnds(t *testing.T) {
	p := newPair(1, 2)
	p.load(20*lagMs, 100*lagMs)
	if change, _ := p.Proposal(p.nowMs); len(change.ISR) != 1 || p.nowMs <= lagMs || p.nowMs > lagMs+2*stepMs {
		t.Fatalf("after %d ms the leader proposes %v", p.nowMs, change.ISR)
	}
	p.setISR(1)
	if p.fetch(p.end, 0); p.Proposing() {
		t.Fatal("it may come back while its sync still hangs")
	}
	if p.fetch(p.end, p.end); !p.Proposing() {
		t.Error("it may not come back after its sync")
	}
}

func TestAFollowerJoinsOnlyWithTheCommittedRecordsSynced(t *testing.T) {
	p := newPair(1, 2)
	p.end = 10
	p.fetch(10, 10)
	p.setISR(1)
	if p.fetch(10, 9); p.Proposing() {
		t.Fatal("it joins with a committed record unsynced")
	}
	p.end = 12
	if p.fetch(12, 10); !p.Proposing() {
		t.Error("it does not join with all committed records synced")
	}
}

func TestAnImpossibleUnsyncedCountIsRefused(t *testing.T) {
	for _, synced := range []int64{-1, 6} {
		p := newPair(1, 2)
		p.end = 10
		if code := p.fetch(5, synced); code != errcode.InvalidRequest || p.HighWatermark() != 0 {
			t.Errorf("with %d of 5 synced: code %v, watermark %d", synced, code, p.HighWatermark())
		}
	}
}
