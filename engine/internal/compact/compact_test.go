package compact

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"millrace/engine/internal/commitlog"
	"millrace/internal/config"
	"millrace/internal/kafka/batch"
	"millrace/internal/state/producers"
	"millrace/internal/storage/slots"
	"millrace/segment"
)

// TestMain makes the property tests quick and repeatable. Flags on the command line still win.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	m.Run()
}

const (
	tombstone       = ""
	deleteRetention = 1000
)

type record struct {
	offset     int64
	key, value string
}

// rig is a compacted log on real files, whose jobs run in the test's goroutine.
type rig struct {
	rapid.TB
	root    string
	options commitlog.Options
	log     *commitlog.Log
	clock   commitlog.Clock
	jobs    []func()

	committed []record // all that was ever written outside a transaction, or in one that committed
	pending   map[int64][]record
	sequences map[int64]int32
}

func (r *rig) Offload(_ commitlog.Lane, work, done func()) { r.jobs = append(r.jobs, work, done) }
func (r *rig) Progressed()                                 {}

func (r *rig) drain() {
	for len(r.jobs) > 0 {
		job := r.jobs[0]
		r.jobs = r.jobs[1:]
		job()
	}
}

// onHandler is an Access's OnHandler.
func (r *rig) onHandler(run func(done func(error))) (err error) {
	run(func(outcome error) { err = outcome })
	r.drain()
	return err
}

func (r *rig) must(err error) {
	if r.Helper(); err != nil {
		r.Fatalf("%v", err)
	}
}

func newRig(t rapid.TB, root string) *rig {
	r := &rig{TB: t, root: root, pending: map[int64][]record{}, sequences: map[int64]int32{}, clock: commitlog.Clock{WallMs: time.Now().UnixMilli()}}
	r.options = commitlog.Options{ProducerExpiration: time.Hour, Logger: slog.New(slog.DiscardHandler), Config: config.Topic{
		SegmentBytes: 600, SegmentIndexBytes: 4096, IndexIntervalBytes: 100, SegmentMs: math.MaxInt64, FlushMessages: math.MaxInt64, FlushMs: math.MaxInt64,
		Compacts: true, MaxCompactionLagMs: math.MaxInt64, DeleteRetentionMs: deleteRetention,
	}}
	r.options.Cache = commitlog.NewCache(slots.NewPool(10_000, 0).NewHolder(1, func() {}), 64)
	r.open(r.newFolder())
	return r
}

func (r *rig) newFolder() string {
	dir, err := os.MkdirTemp(r.root, "")
	r.must(err)
	return dir
}

func (r *rig) open(dir string) {
	r.options.Dir = dir
	opened, err := commitlog.Open(r.options)
	r.must(err)
	r.log = opened.Attach(r, &r.clock)
	r.log.BeginEpoch(r.log.Epochs().Latest() + 1)
	r.log.SetCommitted(r.log.End())
}

func (r *rig) close() {
	r.drain()
	r.log.Detach().Discard()
}

func (r *rig) append(b batch.Batch) {
	for ; ; r.drain() {
		_, err := r.log.Append(b, producers.BatchInfo{Verified: true, VerifiedSince: math.MaxInt64})
		if !errors.Is(err, commitlog.ErrNotYet) {
			r.must(err)
			r.log.SetCommitted(r.log.End())
			return
		}
	}
}

// write stores keys and values in turn. Producer 1 is idempotent, and those above it are transactional.
func (r *rig) write(producer int64, codec batch.Codec, pairs ...string) {
	header := batch.Plain()
	if header.Codec = codec; producer > 0 {
		header.ProducerID, header.ProducerEpoch, header.BaseSequence, header.Transactional = producer, 0, r.sequences[producer], producer > 1
		r.sequences[producer] += int32(len(pairs) / 2)
	}
	var builder batch.Builder
	var written []record
	builder.Begin(header)
	for pair := range slices.Chunk(pairs, 2) {
		added := batch.Record{Offset: int64(len(written)), Timestamp: r.clock.WallMs, Key: []byte(pair[0])}
		if pair[1] != tombstone {
			added.Value = []byte(pair[1])
		}
		builder.Add(added)
		written = append(written, record{r.log.End() + added.Offset, pair[0], pair[1]})
	}
	if r.append(builder.Finish()); header.Transactional {
		r.pending[producer] = append(r.pending[producer], written...)
	} else {
		r.committed = append(r.committed, written...)
	}
}

func (r *rig) end(producer int64, commit bool) {
	if r.append(batch.Marker{ProducerID: producer, Commit: commit}.Batch(r.clock.WallMs)); commit {
		r.committed = append(r.committed, r.pending[producer]...)
		slices.SortFunc(r.committed, func(a, b record) int { return int(a.offset - b.offset) })
	}
	delete(r.pending, producer)
}

var errKilled = errors.New("killed")

// compact runs a round. At its killAt-th step, it goes on from a copy of the folder as it is then.
func (r *rig) compact(mapBytes int64, killAt int) (ran bool) {
	r.log.Syncer.Checkpoint()
	r.drain()
	round := Round{Access: Access{Log: r.log}, Settings: r.options.Config, Producers: r.log.Producers(), NowMs: r.clock.WallMs, MapBytes: mapBytes}
	r.log.Cleaner.Backlog(true, func(backlog *commitlog.Backlog) { round.Backlog = backlog })
	if r.drain(); round.Backlog == nil {
		return false
	}
	image := ""
	step := func() error {
		if killAt--; killAt == 0 {
			image = r.newFolder()
			r.must(os.CopyFS(image, os.DirFS(r.options.Dir)))
		}
		if image != "" {
			return errKilled
		}
		return nil
	}
	round.Pace = func(int) error { return step() }
	round.OnHandler = func(run func(func(error))) error {
		if err := step(); err != nil {
			return err
		}
		return r.onHandler(run)
	}
	if err := round.Run(); image == "" {
		r.must(err)
	} else {
		r.close()
		r.open(image)
	}
	return true
}

// batches lends visit what a consumer is sent, up to an offset, with the aborted transactions of each fetch.
func (r *rig) batches(limit int64, visit func(batch.Batch, []producers.Aborted)) {
	for offset := r.log.Start(); offset < limit; {
		read := segment.Read{Offset: offset, Limit: limit, MaxBytes: 250, WholeFirst: true, Prefetched: true}
		r.log.Warm(read, r.must)
		r.drain()
		slice, _, err := r.log.Slice(read)
		r.must(err)
		r.log.Aborts.Warm(offset, slice.NextOffset, r.must)
		r.drain()
		aborted, err := r.log.Aborts.Find(offset, slice.NextOffset)
		r.must(err)
		for rest := batch.Batch(slice.Bytes()); len(rest) > 0; rest = rest[rest.Size():] {
			visit(rest[:rest.Size()], aborted)
			offset = rest.LastOffset() + 1
		}
		slice.Release()
	}
}

// read returns what a consumer of committed records sees.
func (r *rig) read() (seen []record) {
	var reader batch.Reader
	r.batches(r.log.StableEnd(r.log.End()), func(b batch.Batch, aborted []producers.Aborted) {
		if !b.Control() && !slices.ContainsFunc(aborted, func(a producers.Aborted) bool {
			return a.ProducerID == b.ProducerID() && a.FirstOffset <= b.LastOffset() && b.BaseOffset() < a.LastOffset
		}) {
			r.must(reader.Each(b, func(each batch.Record) error {
				seen = append(seen, record{each.Offset, string(each.Key), string(each.Value)})
				return nil
			}))
		}
	})
	return seen
}

func latest(records []record, below int64) map[string]record {
	byKey := map[string]record{}
	for _, each := range records {
		if each.offset >= below {
			break
		}
		if byKey[each.key] = each; each.value == tombstone {
			delete(byKey, each.key)
		}
	}
	return byKey
}

func (r *rig) verify() {
	r.Helper()
	seen, stable := r.read(), r.log.StableEnd(r.log.End())
	for _, each := range seen {
		if !slices.Contains(r.committed, each) {
			r.Fatalf("%+v was never committed", each)
		}
	}
	if got, want := latest(seen, stable), latest(r.committed, stable); !reflect.DeepEqual(got, want) {
		r.Fatalf("the latest records are\n%v, want\n%v", got, want)
	}
}

// becomeFollower goes on with a new replica, which copies the log.
func (r *rig) becomeFollower() {
	var all []byte
	end := r.log.End()
	r.batches(end, func(b batch.Batch, _ []producers.Aborted) { all = append(all, b...) })
	r.close()
	r.open(r.newFolder())
	for ; len(all) > 0; r.drain() {
		used, err := r.log.Copier.Copy(all, math.MaxInt32, end)
		if all = all[used:]; !errors.Is(err, commitlog.ErrNotYet) {
			r.must(err)
		}
	}
	r.log.SetCommitted(end)
}

func TestInterruptedCompactionKeepsEachKeysLatestRecord(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t, root)
		defer r.close()
		values := 0
		write := func(t *rapid.T) {
			for range rapid.IntRange(1, 6).Draw(t, "batches") {
				var pairs []string
				for _, key := range rapid.SliceOfN(rapid.IntRange(0, 9), 1, 4).Draw(t, "keys") {
					values++
					pairs = append(pairs, fmt.Sprint("k", key), rapid.SampledFrom([]string{fmt.Sprint(values), fmt.Sprint(-values), tombstone}).Draw(t, "value"))
				}
				r.write(rapid.Int64Range(0, 3).Draw(t, "producer"), rapid.SampledFrom([]batch.Codec{batch.None, batch.Snappy}).Draw(t, "codec"), pairs...)
			}
		}
		end := func(t *rapid.T) { r.end(rapid.Int64Range(2, 3).Draw(t, "producer"), rapid.Bool().Draw(t, "commit")) }
		compact := func(t *rapid.T) {
			r.compact(rapid.SampledFrom([]int64{1, 5 * slotBytes, 1 << 20}).Draw(t, "map bytes"), rapid.IntRange(0, 80).Draw(t, "kill at"))
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": write, "write more": write, "end": end, "end more": end, "compact": compact, "compact more": compact,
			"wait":   func(*rapid.T) { r.clock.WallMs += deleteRetention; r.log.Retention.Sweep(func() {}) },
			"follow": func(*rapid.T) { r.becomeFollower() },
			"":       func(*rapid.T) { r.verify() },
		})
		r.end(2, true)
		r.end(3, false)
		for r.compact(5*slotBytes, 0) {
			r.verify()
		}
		if stable := r.log.StableEnd(r.log.End()); stable != r.log.End() {
			t.Fatalf("a transaction is left open at %d", stable)
		}
	})
}

// settle rolls the log with records of one key, and compacts it.
func (r *rig) settle() []record {
	for range 20 {
		r.write(0, batch.None, "filler", "x")
	}
	for r.compact(1<<20, 0) {
		r.verify()
	}
	return slices.DeleteFunc(r.read(), func(each record) bool { return each.key == "filler" })
}

func TestATombstoneOutlivesItsValueByDeleteRetention(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	r.write(0, batch.Gzip, "a", "1", "b", "2", "a", "3")
	r.write(0, batch.None, "b", tombstone)
	for _, waitMs := range []int64{0, deleteRetention - 1} {
		if r.clock.WallMs += waitMs; !slices.Equal(r.settle(), []record{{2, "a", "3"}, {3, "b", tombstone}}) {
			t.Fatalf("after %d ms the log holds %v", waitMs, r.read())
		}
	}
	if r.clock.WallMs++; !slices.Equal(r.settle(), []record{{2, "a", "3"}}) {
		t.Fatalf("in the end the log holds %v", r.read())
	}
}

func TestAnAbortedTransactionLeavesNothingInTheEnd(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	r.write(2, batch.None, "a", "aborted")
	r.end(2, false)
	r.write(2, batch.None, "a", "committed")
	r.end(2, true)
	r.settle()
	r.clock.WallMs += deleteRetention
	r.settle()
	var offsets []int64
	r.batches(4, func(b batch.Batch, aborted []producers.Aborted) {
		if offsets = append(offsets, b.BaseOffset()); len(aborted) > 0 {
			t.Errorf("%v is still listed", aborted)
		}
	})
	if !slices.Equal(offsets, []int64{2, 3}) {
		t.Fatalf("the log has batches at %v", offsets)
	}
}

func TestCompactionStopsBeforeAnOpenTransactionAndYoungRecords(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	r.write(0, batch.None, "a", "1")
	r.write(2, batch.None, "a", "2")
	if r.settle(); r.compact(1<<20, 0) || len(r.read()) != 1 {
		t.Fatalf("with a transaction open the log holds %v", r.read())
	}
	r.end(2, true)
	r.options.Config.MinCompactionLagMs = 500
	r.log.Configure(r.options.Config)
	if got := r.settle(); len(got) != 2 {
		t.Fatalf("within the lag the log holds %v", got)
	}
	if r.clock.WallMs += 500; !slices.Equal(r.settle(), []record{{1, "a", "2"}}) {
		t.Fatalf("after the lag the log holds %v", r.read())
	}
}

func TestMaxCompactionLagRollsAnIdleLog(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	r.options.Config.MaxCompactionLagMs, r.options.Config.MinCleanableDirtyRatio = 500, 1
	r.log.Configure(r.options.Config)
	r.write(0, batch.None, "a", "1", "a", "2")
	r.clock.WallMs += 501
	r.compact(1<<20, 0)
	if r.compact(1<<20, 0); !slices.Equal(r.read(), []record{{1, "a", "2"}}) {
		t.Fatalf("the log holds %v", r.read())
	}
}
