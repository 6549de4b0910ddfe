package engine

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"millrace/internal/config"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/logformat"
)

const peer = 2

// assign gives a partition two replicas and a min ISR of 2. Both of its epochs are the given one.
func assign(p *Partition, leader, epoch int32, isr ...int32) {
	state := metadata.Partition{Leader: leader, LeaderEpoch: epoch, PartitionEpoch: epoch, Replicas: []int32{self, peer}, ISR: isr}
	p.handler.engine.Assign([]Role{{Partition: p, State: state, Quorum: min(2, len(state.Replicas)), Config: p.owned.spec.Config}}, everyone{}, 0)
}

// startWrite returns when an acks=all append is stored or refused, and yields its result.
func startWrite(t *testing.T, p *Partition, timeoutMs int64) <-chan AppendPart {
	results, stored := make(chan AppendPart, 1), make(chan struct{})
	request := newAppend(p, kafkatest.Values("v").Bytes(), results)
	request.AcksAll, request.TimeoutMs, request.Stored = true, timeoutMs, func() { close(stored) }
	p.handler.Post(func() { p.handler.onThread().Append(request) })
	receive(t, stored)
	return results
}

// fetchAsPeer reports the peer's position to the leader, and returns how many bytes it is sent.
func fetchAsPeer(t *testing.T, p *Partition, position replica.Position) int {
	part := fetchPartAsPeer(t, p, position)
	defer part.Records.Release()
	return part.Records.Length
}

func fetchPartAsPeer(t *testing.T, p *Partition, position replica.Position, edits ...func(*FetchPart)) FetchPart {
	results := make(chan FetchPart, 1)
	request := &Fetch{MaxBytes: 1 << 20, Follower: &metadata.Member{ID: peer, Epoch: 1}, Parts: []FetchPart{{
		Partition: p, MaxBytes: 1 << 20, NearbyReplica: -1,
		Offset: position.Offset, CurrentLeaderEpoch: position.LeaderEpoch, LastFetchedEpoch: position.LastFetchedEpoch,
	}}}
	for _, edit := range edits {
		edit(&request.Parts[0])
	}
	request.Done = func() { results <- request.Parts[0] }
	p.handler.Post(func() { p.handler.onThread().Fetch(request) })
	return receive(t, results)
}

var forEver = time.Hour.Milliseconds()

func TestAcksAllAndConsumersWaitForTheFollower(t *testing.T) {
	p := startEngine(t, t.TempDir(), time.Hour).Open(specs("t", 1, nil))[0]
	assign(p, self, 0, self, peer)
	written, consumed := startWrite(t, p, forEver), startFetch([]*Partition{p}, 1, 1<<20, forEver)
	awaitParked(t, p)
	if size := fetchAsPeer(t, p, replica.Position{LastFetchedEpoch: -1}); size == 0 || len(written) > 0 || len(consumed) > 0 {
		t.Fatalf("the follower got %d bytes, and before it had them %d producers and %d consumers were answered", size, len(written), len(consumed))
	}
	fetchAsPeer(t, p, replica.Position{Offset: 1})
	if write, read := receive(t, written), receive(t, consumed)[0]; write.Code != errcode.None || read.HighWatermark != 1 || read.Records.Length == 0 {
		t.Errorf("the write got code %d, and the read %+v", write.Code, read)
	}
}

func TestAWaitingWriteIsToldWhyItFailed(t *testing.T) {
	p := startEngine(t, t.TempDir(), time.Hour).Open(specs("t", 1, nil))[0]
	assign(p, self, 0, self, peer)
	patient, hasty := startWrite(t, p, forEver), startWrite(t, p, 1)
	codes := []errcode.Code{receive(t, hasty).Code}
	assign(p, self, 1, self)
	codes = append(codes, receive(t, patient).Code, receive(t, startWrite(t, p, forEver)).Code)
	assign(p, self, 2, self, peer)
	deposed := startWrite(t, p, forEver)
	assign(p, peer, 3, self, peer)
	codes = append(codes, receive(t, deposed).Code, receive(t, startWrite(t, p, forEver)).Code)
	want := []errcode.Code{
		errcode.RequestTimedOut, errcode.NotEnoughReplicasAfterAppend, errcode.NotEnoughReplicas, errcode.NotLeaderOrFollower, errcode.NotLeaderOrFollower,
	}
	if !slices.Equal(codes, want) {
		t.Errorf("got the codes %v, want %v", codes, want)
	}
}

// startCopy answers the follower's next fetch, once it is ready for one.
func startCopy(t *testing.T, p *Partition, answer Copy) <-chan error {
	results := make(chan error, 1)
	answer.Done = func(err error) { results <- err }
	kafkatest.Eventually(t, "the follower is ready to fetch", func() bool {
		return inspect(p, func() (ready bool) {
			if answer.Asked, ready = p.onThread().asFollower().NextFetch(); ready {
				p.onThread().asFollower().Copy(&answer)
			}
			return ready
		})
	})
	return results
}

func leadersBatch(offset int64, epoch int32) Copy {
	b := batch.Batch(kafkatest.Values("v").Bytes())
	b.Place(offset, epoch)
	return Copy{Batches: b, HighWatermark: offset + 1, Divergence: replica.NoDivergence()}
}

func TestADeposedLeaderCutsItsTailAndFollows(t *testing.T) {
	p := startEngine(t, t.TempDir(), time.Hour).Open(specs("t", 1, nil))[0]
	assign(p, self, 0, self, peer)
	for range 3 {
		startWrite(t, p, forEver)
	}
	assign(p, peer, 1, peer)
	for _, answer := range []Copy{{Divergence: replica.Divergence{Epoch: 0, End: 1}}, leadersBatch(1, 1)} {
		if err := receive(t, startCopy(t, p, answer)); err != nil {
			t.Fatal(err)
		}
	}
	assign(p, self, 2, self, peer)
	latest, code := p.End(2, false)
	if end, _ := p.EndOfEpoch(2, 0); code != errcode.None || latest.Offset != 2 || end.Offset != 1 {
		t.Errorf("the log ends at %d (code %d), and its first epoch at %d", latest.Offset, code, end.Offset)
	}
}

func TestAnEmptyFollowerAboveTheLeadersStartBeginsAnew(t *testing.T) {
	p := startEngine(t, t.TempDir(), time.Hour).Open(specs("t", 1, nil))[0]
	assign(p, self, 0, self, peer)
	startWrite(t, p, forEver)
	startWrite(t, p, forEver)
	assign(p, self, 1, self)
	for offset, want := range []errcode.Code{errcode.None, errcode.OffsetOutOfRange, errcode.OffsetOutOfRange} {
		part := fetchPartAsPeer(t, p, replica.Position{LeaderEpoch: 1, Offset: int64(offset), LastFetchedEpoch: -1})
		if part.Records.Release(); part.Code != want || part.LogStartOffset != 0 {
			t.Errorf("at offset %d it gets code %d and is to begin at %d", offset, part.Code, part.LogStartOffset)
		}
	}
}

func TestAFollowerAsksForMoreOnlyOnceFlushMessagesIsMet(t *testing.T) {
	e := startEngine(t, t.TempDir(), time.Hour)
	p := e.Open(specs("t", 1, func(c *config.Topic) { c.FlushMessages = 1 }))[0]
	assign(p, peer, 0, self, peer)
	release := holdSyncs(e)
	copied := startCopy(t, p, leadersBatch(0, 0))
	kafkatest.Eventually(t, "the batch is stored", func() bool { return inspect(p, p.owned.log.End) == 1 })
	if ready := inspect(p, func() bool { _, ready := p.onThread().asFollower().NextFetch(); return ready }); ready || len(copied) > 0 {
		t.Error("the follower would report a record that it has not synced")
	}
	if release(); receive(t, copied) != nil || inspect(p, p.owned.files().Syncer.Synced) != 1 {
		t.Error("the copy failed, or ended before its sync")
	}
}

func TestALaggingFollowerIsProposedOutUntilTheControllerAnswers(t *testing.T) {
	proposals := make(chan metadata.ISRChange, 100)
	p := startEngine(t, t.TempDir(), time.Hour, func(o *Options) {
		o.MaxLag, o.Propose = 20*time.Millisecond, func(change metadata.ISRChange) { proposals <- change }
	}).Open(specs("t", 1, nil))[0]
	assign(p, self, 4, self, peer)
	for range 2 {
		if change := receive(t, proposals); change.Topic != p.owned.spec.TopicID || change.PartitionEpoch != 4 || len(change.ISR) != 1 || change.ISR[0].ID != self {
			t.Fatalf("the proposal is %+v", change)
		}
	}
}

func TestTheWatermarkSurvivesARestartButNotItsPartition(t *testing.T) {
	dir := t.TempDir()
	t.Run("first life", func(t *testing.T) {
		p := startEngine(t, dir, time.Hour).Open(specs("t", 1, nil))[0]
		assign(p, self, 0, self, peer)
		startWrite(t, p, forEver)
		startWrite(t, p, forEver)
		fetchAsPeer(t, p, replica.Position{Offset: 1})
	})
	e := startEngine(t, dir, time.Hour)
	partitions := e.Open(specs("t", 1, nil))
	assign(partitions[0], self, 1, self)
	if read := receive(t, startFetch(partitions, 0, 1<<20, 0))[0]; read.HighWatermark != 1 {
		t.Errorf("the watermark is %d", read.HighWatermark)
	}
	e.Delete(partitions, errcode.UnknownTopicOrPartition)
	if content, err := os.ReadFile(filepath.Join(dir, logformat.WatermarksFile)); err != nil || string(content) != "0\n1\nt 0 0\n" {
		t.Errorf("after the deletion the file holds %q, %v", content, err)
	}
}

func TestTheInventorysWatermarkOutweighsAnOlderSavedOne(t *testing.T) {
	// The file may be from before the last commit, or from before the log was cut and grew again.
	for _, saved := range []int64{0, 2} {
		dir := t.TempDir()
		t.Run("first life", func(t *testing.T) {
			p := startEngine(t, dir, time.Hour).Open(specs("t", 1, nil))[0]
			assign(p, self, 0, self, peer)
			startWrite(t, p, forEver)
			startWrite(t, p, forEver)
			fetchAsPeer(t, p, replica.Position{Offset: 1})
		})
		stale := logformat.FormatWatermarks([]logformat.Watermark{{Topic: "t", Offset: saved}})
		if err := os.WriteFile(filepath.Join(dir, logformat.WatermarksFile), stale, 0o600); err != nil {
			t.Fatal(err)
		}
		afterAKill := func(o *Options) { o.LastRuns = map[string]datadir.LastRun{dir: {Inventoried: true, Whole: true}} }
		partitions := startEngine(t, dir, time.Hour, afterAKill).Open(specs("t", 1, nil))
		assign(partitions[0], self, 1, self, peer)
		if read := receive(t, startFetch(partitions, 0, 1<<20, 0))[0]; read.HighWatermark != 1 {
			t.Errorf("with %d in the file, the watermark is %d", saved, read.HighWatermark)
		}
	}
}

func TestACopyThatWaitsForRoomDoesNotSpinBesideAParkedFollower(t *testing.T) {
	e := startEngine(t, t.TempDir(), time.Hour)
	p := e.Open(specs("t", 1, nil))[0]
	assign(p, peer, 0, self, peer)
	// A fetch stays parked through a change of role while it waits for cold pages of another partition.
	task := &fetchTask{request: &Fetch{Follower: &metadata.Member{}}, owner: p.handler, isAtWork: true, warmth: warming}
	task.parts = []*FetchPart{{Partition: p, task: task}}
	inspect(p, func() bool { task.park(); return true })
	if err := receive(t, startCopy(t, p, leadersBatch(0, 0))); err != nil || inspect(p, p.owned.log.End) != 1 {
		t.Errorf("the copy failed: %v", err)
	}
}
