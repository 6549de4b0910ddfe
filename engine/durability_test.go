package engine

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/journal"
)

func durably(c *config.Topic) { c.WriteCaching = false }

// holdJournal keeps the first disk's journal from beginning a round until the returned function is called.
func holdJournal(t *testing.T, e *Engine) (release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	e.disks[0].journal.Submit(&journal.Submission{Done: func() { close(held); <-released }})
	receive(t, held)
	return func() { close(released) }
}

// startJournaling returns an engine with partitions that have one record each, and so a key for the journal.
func startJournaling(t *testing.T, dir string, count int) (*Engine, []*Partition) {
	e := startEngine(t, dir, time.Hour)
	e.UseJournals()
	partitions := e.lead(specs("t", count, durably))
	for _, p := range partitions {
		receive(t, startWrite(t, p, forEver))
	}
	return e, partitions
}

func watermarkOf(p *Partition) int64 { return inspect(p, p.owned.replica.HighWatermark) }

func TestAcksAllAndConsumersWaitForTheJournalAndAcksOneDoesNot(t *testing.T) {
	e, partitions := startJournaling(t, t.TempDir(), 1)
	p := partitions[0]
	release := holdJournal(t, e)
	appendBatch(t, p, kafkatest.Values("acks=1"))
	write := startWrite(t, p, forEver)
	ends := make(chan int64, 1)
	go func() {
		AwaitAcknowledged(t.Context(), partitions)
		found, _ := p.End(-1, false)
		ends <- found.Offset
	}()
	kafkatest.Eventually(t, "the question waits", func() bool { return inspect(p, func() int { return len(p.owned.questions) }) == 1 })
	if read := receive(t, startFetch(partitions, 0, 1<<20, 0))[0]; read.HighWatermark != 1 || len(write) > 0 {
		t.Errorf("before the sync the watermark is %d, and %d writes are answered", read.HighWatermark, len(write))
	}
	release()
	if code, end := receive(t, write).Code, receive(t, ends); code != errcode.None || end != 3 {
		t.Errorf("the write got code %d, and the end is %d", code, end)
	}
	if synced := inspect(p, p.owned.files().Syncer.Synced); synced != 1 {
		t.Errorf("the partition has synced its own files to offset %d", synced)
	}
}

func TestASoleReplicaTimesOutOnAHungDiskAndAnswersQuestions(t *testing.T) {
	t.Parallel()
	e, partitions := startJournaling(t, t.TempDir(), 1)
	defer holdJournal(t, e)()
	write := startWrite(t, partitions[0], 0)
	if AwaitAcknowledged(t.Context(), partitions); len(write) > 0 {
		t.Error("the write timed out at once, or the question waited for a record that was not acknowledged")
	}
	appendBatch(t, partitions[0], kafkatest.Values("acks=1"))
	AwaitAcknowledged(t.Context(), partitions)
	if code := receive(t, write).Code; code != errcode.RequestTimedOut {
		t.Errorf("the write got code %d", code)
	}
}

func TestRecordsThatNobodyWaitsForAreSecuredToo(t *testing.T) {
	_, partitions := startJournaling(t, t.TempDir(), 1)
	appendBatch(t, partitions[0], kafkatest.Values("acks=1"))
	kafkatest.Eventually(t, "the record is shown", func() bool { return watermarkOf(partitions[0]) == 2 })
}

func TestPartitionsShareASync(t *testing.T) {
	e, partitions := startJournaling(t, t.TempDir(), 20)
	release := holdJournal(t, e)
	var writes []<-chan AppendPart
	for _, p := range partitions {
		writes = append(writes, startWrite(t, p, forEver))
	}
	for _, p := range partitions {
		watermarkOf(p) // so the turn of its write has ended
	}
	release()
	for _, write := range writes {
		receive(t, write)
	}
	if stats, _ := e.JournalStats(e.disks[0].path); stats.Rounds < 1 || stats.Rounds > 2 {
		t.Errorf("got %+v", stats)
	}
}

func TestTheWatermarkWaitsForTheSyncsOfLeaderAndFollower(t *testing.T) {
	e := startEngine(t, t.TempDir(), time.Hour)
	p := e.Open(specs("t", 1, durably))[0]
	assign(p, self, 0, self, peer)
	release := holdSyncs(e)
	first := startWrite(t, p, forEver)
	if sent := fetchAsPeer(t, p, replica.Position{LastFetchedEpoch: -1}); sent == 0 {
		t.Error("replication waits for the leader's sync")
	}
	if fetchAsPeer(t, p, replica.Position{Offset: 1}); watermarkOf(p) != 0 {
		t.Error("the watermark passed the leader's sync")
	}
	release()
	receive(t, first)

	second := startWrite(t, p, forEver)
	kafkatest.Eventually(t, "the leader syncs", func() bool { return inspect(p, p.owned.log.Secured) == 2 })
	if fetchPartAsPeer(t, p, replica.Position{Offset: 2}, func(part *FetchPart) { part.Unsynced = 1 }); watermarkOf(p) != 1 {
		t.Error("the watermark passed the follower's sync")
	}
	fetchAsPeer(t, p, replica.Position{Offset: 2})
	receive(t, second)
}

func setWriteCaching(p *Partition, caching bool) {
	settings := inspect(p, func() config.Topic { return p.owned.spec.Config })
	settings.WriteCaching = caching
	state := metadata.Partition{Leader: self, Replicas: []int32{self}, ISR: []int32{self}}
	p.handler.engine.Assign([]Role{{Partition: p, State: state, Quorum: 1, Config: settings}}, everyone{}, 0)
}

func TestTheInventoryPromisesDurabilityOnlyWhileItHolds(t *testing.T) {
	e := startEngine(t, t.TempDir(), time.Hour)
	p := e.lead(specs("t", 1, nil))[0]
	promised := func() bool { return inspect(p, func() bool { return p.owned.slot.Entry().Durable }) }
	receive(t, startWrite(t, p, forEver))

	release := holdSyncs(e)
	if setWriteCaching(p, false); promised() {
		t.Error("it promises before the records that it answered for are synced")
	}
	release()
	kafkatest.Eventually(t, "it promises", promised)

	release = holdSyncs(e)
	setWriteCaching(p, true)
	write := startWrite(t, p, forEver)
	if promised() || watermarkOf(p) != 1 {
		t.Error("it promises still, or answers from the cache before the inventory is synced")
	}
	release()
	receive(t, write)
	defer holdSyncs(e)()
	receive(t, startWrite(t, p, forEver))
}

func TestFlushMsCoversRecordsThatCameAsWriteCachingBegan(t *testing.T) {
	e := startEngine(t, t.TempDir(), time.Hour)
	p := e.lead(specs("t", 1, func(c *config.Topic) { c.WriteCaching, c.FlushMs = false, 5 }))[0]
	receive(t, startWrite(t, p, forEver)) // so the next needs no room made
	release := holdSyncs(e)
	setWriteCaching(p, true)
	// One turn takes the record, and then the end of the inventory's sync.
	p.await(func(owned *ownedPartition, done func()) {
		defer done()
		owned.thread.Append(newAppend(p, kafkatest.Values("v").Bytes(), make(chan AppendPart, 1)))
		if task, queued := owned.thread.ownRequests.Pop(); queued {
			task.deliver()
		}
		release()
		for !p.handler.requests.Ready() {
			time.Sleep(time.Millisecond)
		}
	})
	kafkatest.Eventually(t, "the record is synced", func() bool { return inspect(p, p.owned.log.Secured) == 2 })
}

func TestOnlyDurableReplicasAreWholeAfterAPowerCut(t *testing.T) {
	dir := t.TempDir()
	durable := specs("durable", 1, durably)
	t.Run("first life", func(t *testing.T) {
		e := startEngine(t, dir, time.Hour)
		e.UseJournals()
		for _, p := range e.lead(append(specs("cached", 1, nil), durable...)) {
			receive(t, startWrite(t, p, forEver))
		}
	})
	e := startEngine(t, dir, time.Hour, func(o *Options) { o.LastRuns = map[string]datadir.LastRun{dir: {Inventoried: true}} })
	if synced := e.SyncedReplicas(); !slices.Equal(synced, []metadata.PartitionID{{Topic: durable[0].TopicID}}) {
		t.Errorf("got %v", synced)
	}
}

func TestNoReplicaIsWholeAfterAPowerCutIfAJournalFileIsGone(t *testing.T) {
	for _, removed := range []string{"", "0.journal", "7.journal"} {
		dir := t.TempDir()
		t.Run("first life", func(t *testing.T) { startJournaling(t, dir, 1) })
		if err := os.RemoveAll(filepath.Join(dir, journal.FolderName, removed)); err != nil {
			t.Fatal(err)
		}
		e := startEngine(t, dir, time.Hour, func(o *Options) { o.LastRuns = map[string]datadir.LastRun{dir: {Inventoried: true}} })
		if synced := e.SyncedReplicas(); len(synced) > 0 {
			t.Errorf("without journal/%s, got %v", removed, synced)
		}
	}
}

func TestAStopAndADeletionLeaveTheJournalEmpty(t *testing.T) {
	dir := t.TempDir()
	t.Run("life", func(t *testing.T) {
		e, partitions := startJournaling(t, dir, 2)
		for _, p := range partitions {
			receive(t, startWrite(t, p, forEver))
		}
		if stats, _ := e.JournalStats(dir); stats.UsedBytes == 0 {
			t.Error("the journal was not used")
		}
		e.Delete(partitions[:1], errcode.UnknownTopicOrPartition)
	})
	contents, err := journal.Read(dir)
	if err != nil || len(contents.Entries) > 0 {
		t.Errorf("got %+v, %v", contents, err)
	}
}
