package engine

import (
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"millrace/engine/internal/cpus"
	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
	"millrace/internal/state/metadata"
)

// idleProcessor has no sockets: the tests post their requests to the handlers.
type idleProcessor chan struct{}

func (p idleProcessor) Wait(timeout time.Duration) {
	select {
	case <-p:
	case <-time.After(timeout):
	}
}

func (p idleProcessor) Wake() {
	select {
	case p <- struct{}{}:
	default:
	}
}

func (idleProcessor) Dispatch() {}
func (idleProcessor) Close()    {}

// startEngine runs two handlers, however many CPUs there are.
func startEngine(t *testing.T, dir string, checkpointInterval time.Duration, edits ...func(*Options)) *Engine {
	t.Helper()
	allowed, err := cpus.Plan(nil)
	if err != nil {
		t.Fatal(err)
	}
	var wanted []int // under a CPU quota the plan has two threads or more already
	if allowed[0] != cpus.Unpinned {
		wanted = []int{allowed[0], allowed[len(allowed)-1]}
	}
	options := Options{
		Dirs: []string{dir}, CPUs: wanted, CheckpointInterval: checkpointInterval, ProducerExpiration: time.Hour, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		NodeID: self, MaxLag: time.Hour, WatermarkInterval: time.Hour, DiskTimeout: time.Minute, Propose: func(metadata.ISRChange) {},
	}
	for _, edit := range edits {
		edit(&options)
	}
	e, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	e.Start(func(int, *Thread) Processor { return make(idleProcessor, 1) })
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
	})
	return e
}

func specs(topic string, count int, edit func(*config.Topic)) (list []PartitionSpec) {
	settings := config.Topic{
		SegmentBytes: 1 << 20, SegmentIndexBytes: 1 << 16, IndexIntervalBytes: 4096,
		SegmentMs: math.MaxInt64, FlushMessages: math.MaxInt64, FlushMs: math.MaxInt64, WriteCaching: true,
	}
	if edit != nil {
		edit(&settings)
	}
	var id metadata.TopicID
	copy(id[:], topic)
	for index := range int32(count) {
		list = append(list, PartitionSpec{Topic: topic, TopicID: id, Index: index, Config: settings})
	}
	return list
}

const self = 1

// everyone lets any broker join an ISR.
type everyone struct{}

func (everyone) Eligible(int32, int64) bool { return true }

func (everyone) Level() metadata.Level { return metadata.HighestLevel }

// lead opens partitions of which this broker has the only replica.
func (e *Engine) lead(specs []PartitionSpec) []*Partition {
	partitions := e.Open(specs)
	for _, p := range partitions {
		e.Assign([]Role{{Partition: p, State: metadata.Partition{Leader: self, Replicas: []int32{self}, ISR: []int32{self}}, Quorum: 1, Config: p.owned.spec.Config}}, everyone{}, 0)
	}
	return partitions
}

func receive[T any](t *testing.T, results <-chan T) T {
	t.Helper()
	select {
	case result := <-results:
		return result
	case <-time.After(kafkatest.Patience):
		t.Fatal("the engine did not answer")
		panic("unreachable")
	}
}

// newAppend returns a request whose one part is sent to results when it is done.
func newAppend(p *Partition, batch []byte, results chan<- AppendPart) *Append {
	request := &Append{Parts: []AppendPart{{Partition: p, Batch: slices.Clone(batch)}}, Stored: func() {}}
	request.Done = func() { results <- request.Parts[0] }
	return request
}

func appendBatch(t *testing.T, p *Partition, batch kafkatest.Batch) {
	t.Helper()
	results := make(chan AppendPart, 1)
	origin := p.handler.engine.handlers[0]
	origin.Post(func() { origin.onThread().Append(newAppend(p, batch.Bytes(), results)) })
	if part := receive(t, results); part.Code != errcode.None {
		t.Fatalf("the append got code %d", part.Code)
	}
}

// startFetch reads each partition from offset 0, and yields the parts, with their sizes kept.
func startFetch(partitions []*Partition, minBytes, maxBytes int, maxWaitMs int64) <-chan []FetchPart {
	results := make(chan []FetchPart, 1)
	request := &Fetch{MinBytes: minBytes, MaxBytes: maxBytes, MaxWaitMs: maxWaitMs}
	for _, p := range partitions {
		request.Parts = append(request.Parts, FetchPart{Partition: p, MaxBytes: 1 << 20, CurrentLeaderEpoch: -1, LastFetchedEpoch: -1, NearbyReplica: -1})
	}
	request.Done = func() {
		parts := slices.Clone(request.Parts)
		for i := range request.Parts {
			request.Parts[i].Records.Release()
		}
		results <- parts
	}
	origin := partitions[0].handler
	origin.Post(func() { origin.onThread().Fetch(request) })
	return results
}

func sizes(parts []FetchPart) (list []int) {
	for _, part := range parts {
		list = append(list, part.Records.Length)
	}
	return list
}

// inspect reads a partition's state on its own thread.
func inspect[T any](p *Partition, read func() T) (value T) {
	p.await(func(_ *ownedPartition, done func()) {
		value = read()
		done()
	})
	return value
}

func awaitParked(t *testing.T, partitions ...*Partition) {
	t.Helper()
	for _, p := range partitions {
		kafkatest.Eventually(t, "a fetch is parked", func() bool { return inspect(p, func() bool { return p.owned.consumers.first != nil }) })
	}
}

func TestHandlersWithFullRingsTowardEachOtherMakeProgressInOrder(t *testing.T) {
	const each = 3 * ringCapacity
	partitions := startEngine(t, t.TempDir(), time.Hour).lead(specs("t", 2, nil))
	batch := kafkatest.Values("v").Bytes()
	congested, bothSent := make(chan bool), make(chan struct{})
	results := [2]chan AppendPart{make(chan AppendPart, each), make(chan AppendPart, each)}
	for i, target := range partitions {
		origin := partitions[1-i].handler
		origin.Post(func() {
			for range each {
				origin.onThread().Append(newAppend(target, batch, results[i]))
			}
			congested <- origin.onThread().Congested()
			<-bothSent
		})
	}
	if first, second := receive(t, congested), receive(t, congested); !first || !second {
		t.Error("the rings were not full")
	}
	close(bothSent)
	for i, p := range partitions {
		for offset := range int64(each) {
			if part := receive(t, results[i]); part.Code != errcode.None || part.BaseOffset != offset {
				t.Fatalf("partition %d: append %d got code %d and offset %d", i, offset, part.Code, part.BaseOffset)
			}
		}
		if inspect(p, p.handler.thread.Congested) {
			t.Error("the congestion did not clear")
		}
	}
}

func TestMinBytesCountsAcrossHandlers(t *testing.T) {
	partitions := startEngine(t, t.TempDir(), time.Hour).lead(specs("t", 2, nil))
	results := startFetch(partitions, 2500, 1<<20, time.Hour.Milliseconds())
	awaitParked(t, partitions...)
	for _, p := range []*Partition{partitions[0], partitions[1], partitions[1]} {
		appendBatch(t, p, kafkatest.Sized(1000))
	}
	if got := sizes(receive(t, results)); !slices.Equal(got, []int{1000, 2000}) {
		t.Errorf("got %v bytes", got)
	}
	for _, p := range partitions {
		if inspect(p, func() bool { return p.owned.consumers.first != nil }) {
			t.Error("a finished fetch is still watching")
		}
	}
}

func TestMaxBytesHoldsAcrossHandlers(t *testing.T) {
	partitions := startEngine(t, t.TempDir(), time.Hour).lead(specs("t", 4, nil))
	for _, p := range partitions[1:] {
		appendBatch(t, p, kafkatest.Sized(1000))
	}
	for maxBytes, want := range map[int][]int{0: {0, 1000, 0, 0}, 1999: {0, 1000, 0, 0}, 2000: {0, 1000, 1000, 0}, 3000: {0, 1000, 1000, 1000}} {
		if got := sizes(receive(t, startFetch(partitions, 0, maxBytes, 0))); !slices.Equal(got, want) {
			t.Errorf("with %d bytes at most, got %v", maxBytes, got)
		}
	}
}

func TestAFetchThatItsLimitCutShortDoesNotWaitForMinBytes(t *testing.T) {
	partitions := startEngine(t, t.TempDir(), time.Hour).lead(specs("t", 1, nil))
	appendBatch(t, partitions[0], kafkatest.Sized(1000))
	appendBatch(t, partitions[0], kafkatest.Sized(1000))
	if got := sizes(receive(t, startFetch(partitions, 1500, 1500, time.Hour.Milliseconds()))); got[0] != 1000 {
		t.Errorf("got %v bytes", got)
	}
}

func TestAFetchWaitsNoLessThanItAsked(t *testing.T) {
	partitions := startEngine(t, t.TempDir(), time.Hour).lead(specs("t", 2, nil))
	began := time.Now()
	if got := sizes(receive(t, startFetch(partitions, 1, 1<<20, 70))); got[0]+got[1] != 0 || time.Since(began) < 70*time.Millisecond {
		t.Errorf("got %v bytes after %v", got, time.Since(began))
	}
}

func TestDeletionAnswersAParkedFetchAndRemovesTheFolder(t *testing.T) {
	dir := t.TempDir()
	e := startEngine(t, dir, time.Hour)
	partitions := e.lead(specs("t", 2, nil))
	results := startFetch(partitions, 1, 1<<20, time.Hour.Milliseconds())
	awaitParked(t, partitions...)
	e.Delete(partitions[1:], errcode.UnknownTopicOrPartition)
	if parts := receive(t, results); parts[0].Code != errcode.None || parts[1].Code != errcode.UnknownTopicOrPartition {
		t.Errorf("got codes %d and %d", parts[0].Code, parts[1].Code)
	}
	kafkatest.Eventually(t, "one folder is left", func() bool {
		entries, err := filepath.Glob(filepath.Join(dir, "t-*"))
		return err == nil && len(entries) == 1
	})
	if count := e.OpenedOrDeleted(); count != 3 {
		t.Errorf("two openings and a deletion count as %d", count)
	}
}

func TestTidyDeletesOnlyWhatIsKnownToBeDeleted(t *testing.T) {
	dir := t.TempDir()
	wanted, deleted := specs("wanted", 1, nil), specs("deleted", 1, nil)
	t.Run("first life", func(t *testing.T) {
		startEngine(t, dir, time.Hour).Open(slices.Concat(wanted, deleted, specs("unknown", 1, nil)))
	})
	if err := os.Mkdir(filepath.Join(dir, "backup-2"), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Run("second life", func(t *testing.T) {
		if err := startEngine(t, dir, time.Hour).Tidy(wanted, func(id metadata.TopicID) bool { return id == deleted[0].TopicID }, wanted[0].Config); err != nil {
			t.Fatal(err)
		}
	})
	for pattern, want := range map[string]int{"*-*": 3, "wanted-0": 1, "backup-2": 1, "unknown-0.*-stray": 1} {
		if found, _ := filepath.Glob(filepath.Join(dir, pattern)); len(found) != want {
			t.Errorf("%s matches %v", pattern, found)
		}
	}
}
