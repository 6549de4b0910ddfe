package commitlog

import (
	"bytes"
	"errors"
	"flag"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"millrace/internal/config"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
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

// A rig's segments hold ten batches of batchBytes, and every third batch is indexed.
const (
	batchBytes   = 200
	segmentBytes = 10 * batchBytes
)

var testTopic = metadata.TopicID{1, 2, 3}

// host keeps jobs until the test runs them. A job takes two steps: its work, then its outcome.
type host struct {
	jobs  [][]func()
	cache *Cache
	stage *Stage // or nil
}

// newHost returns one that may have so many segments open, and so many closed with unsynced records.
func newHost(segments, witnesses int) *host {
	return &host{cache: NewCache(slots.NewPool(segments, witnesses).NewHolder(1, func() {}), 64)}
}

// awaitJob closes segments for as long as one waits to be opened, and reports whether there is a job.
func (h *host) awaitJob() bool {
	for {
		if h.stage != nil {
			h.stage.Send()
		}
		if len(h.jobs) > 0 || h.cache.holder.Pool().Stats().Waiting == 0 {
			return len(h.jobs) > 0
		}
		h.cache.Tend()
		runtime.Gosched()
	}
}

func (h *host) Offload(_ Lane, work, done func()) { h.jobs = append(h.jobs, []func(){work, done}) }
func (h *host) Progressed()                       {}

func (h *host) step(i int) {
	run := h.jobs[i][0]
	if h.jobs[i] = h.jobs[i][1:]; len(h.jobs[i]) == 0 {
		h.jobs = slices.Delete(h.jobs, i, i+1)
	}
	run()
}

func (h *host) drain() {
	for h.awaitJob() {
		h.step(0)
	}
}

// stored is a batch that the log accepted, and where it went.
type stored struct {
	batch.Batch
	file     int64
	position int
}

// rig is a log on real files, with a model of what it must hold.
type rig struct {
	rapid.TB
	*host
	root     string
	options  Options
	clock    Clock
	logged   bytes.Buffer
	log      *Log
	model    []stored
	info     producers.BatchInfo
	gapsUpTo int64
}

func newRig(t *testing.T, adjust ...func(*rig)) *rig {
	r := startRig(t, t.TempDir(), adjust...)
	t.Cleanup(r.discard)
	return r
}

func checkProperty(t *testing.T, property func(*rapid.T, *rig)) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		r := startRig(t, root, func(r *rig) {
			r.options.Config.IndexIntervalBytes = rapid.SampledFrom([]int{0, 150, 500}).Draw(t, "index interval")
			r.options.Config.SegmentIndexBytes = rapid.SampledFrom([]int{4096, 60}).Draw(t, "index bytes")
			r.host = newHost(rapid.IntRange(1, 4).Draw(t, "open segments"), rapid.IntRange(0, 2).Draw(t, "witnesses"))
		})
		defer r.discard()
		property(t, r)
	})
}

func startRig(t rapid.TB, root string, adjust ...func(*rig)) *rig {
	r := &rig{TB: t, host: newHost(100, 100), root: root, clock: Clock{WallMs: time.Now().UnixMilli()}}
	r.options = Options{
		Dir: r.newFolder(), TopicID: testTopic, ProducerExpiration: time.Hour, Logger: slog.New(slog.NewTextHandler(&r.logged, nil)),
		Config: config.Topic{
			SegmentBytes: segmentBytes, SegmentIndexBytes: 4096, IndexIntervalBytes: 500,
			SegmentMs: unlimited, FlushMessages: unlimited, FlushMs: unlimited,
		},
	}
	for _, change := range adjust {
		change(r)
	}
	r.options.Cache = r.cache
	r.must(r.open())
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("%v\n%s", err, &r.logged)
	}
}

func (r *rig) newFolder() string {
	dir, err := os.MkdirTemp(r.root, "")
	r.must(err)
	return dir
}

func (r *rig) copyOf(dir string) string {
	image := r.newFolder()
	r.must(os.CopyFS(image, os.DirFS(dir)))
	return image
}

func (r *rig) open() error {
	r.log = nil
	opened, err := Open(r.options)
	if err == nil {
		r.lead(opened)
	}
	return err
}

func (r *rig) lead(detached *Detached) {
	r.log = detached.Attach(r.host, &r.clock)
	r.log.BeginEpoch(r.log.Epochs().Latest() + 1)
}

func (r *rig) detach() *Detached {
	r.drain()
	detached := r.log.Detach()
	r.log = nil
	return detached
}

func (r *rig) stop() { r.must(r.detach().Close()) }

func (r *rig) discard() {
	if r.log != nil {
		r.detach().Discard()
	}
}

// kill moves on to a copy of the files as they are, which jobs under way can no longer change.
func (r *rig) kill() {
	image := r.copyOf(r.options.Dir)
	r.discard()
	r.must(os.RemoveAll(r.options.Dir))
	r.options.Dir = image
}

func (r *rig) checkpoint() {
	r.log.Syncer.Checkpoint()
	r.drain()
}

// try appends a batch. It runs the newest jobs first, so checkpoints lag behind as far as they may.
func (r *rig) try(b batch.Batch) (Appended, error) {
	for {
		end := r.log.End()
		appended, err := r.log.Append(b, r.info)
		if r.log.End() > end {
			r.remember(b)
		}
		if !errors.Is(err, ErrNotYet) {
			return appended, err
		}
		r.makeRoom()
	}
}

func (r *rig) makeRoom() {
	if !r.awaitJob() {
		r.Fatalf("the log waits, but no job is under way")
	}
	r.step(len(r.jobs) - 1)
}

// remember adds to the model the batches that the log has just taken.
func (r *rig) remember(run batch.Batch) {
	for ; len(run) > 0; run = run[run.Size():] {
		b := stored{Batch: run[:run.Size()], file: r.log.files.from(run.BaseOffset())[0].base}
		if b.BaseOffset() > b.file {
			previous := r.model[len(r.model)-1]
			b.position = previous.position + len(previous.Batch)
		}
		r.model = append(r.model, b)
	}
}

// placed returns batches as a leader would send them.
func placed(offset int64, epoch int32, batches ...kafkatest.Batch) (run []byte) {
	for _, each := range batches {
		b := batch.Batch(each.Bytes())
		b.Place(offset, epoch)
		run, offset = append(run, b...), b.LastOffset()+1
	}
	return run
}

// tryCopy is try for a follower.
func (r *rig) tryCopy(run []byte, leaderEpoch int32) (total int, err error) {
	for {
		used, err := r.log.Copier.Copy(run[total:], leaderEpoch, r.gapsUpTo)
		r.remember(run[total : total+used])
		if total += used; !errors.Is(err, ErrNotYet) {
			return total, err
		}
		r.makeRoom()
	}
}

func (r *rig) copy(epoch int32, batches ...kafkatest.Batch) {
	r.Helper()
	run := placed(r.end(), epoch, batches...)
	used, err := r.tryCopy(run, epoch)
	if r.must(err); used != len(run) {
		r.Fatalf("copied %d bytes of %d", used, len(run))
	}
}

// below returns the batches that a truncation to an offset must leave.
func (r *rig) below(offset int64) []stored {
	return slices.DeleteFunc(slices.Clone(r.model), func(b stored) bool { return b.LastOffset() >= offset })
}

func (r *rig) truncate(offset int64) {
	r.Helper()
	truncated, err := r.detach().Truncate(offset)
	r.must(err)
	log := truncated.log
	r.model = r.below(offset)
	if latest := log.Epochs().Latest(); latest != r.lastEpoch() || log.Syncer.Synced() != r.end() {
		r.Fatalf("epoch %d and synced to %d, want %d and %d", latest, log.Syncer.Synced(), r.lastEpoch(), r.end())
	}
	r.lead(truncated)
}

func (r *rig) lastEpoch() int32 {
	if len(r.model) == 0 {
		return epochs.None
	}
	return r.model[len(r.model)-1].LeaderEpoch()
}

func (r *rig) snapshots() (offsets []int64) {
	for _, name := range r.glob("*" + logformat.SnapshotSuffix) {
		offset, _ := logformat.ParseName(name, logformat.SnapshotSuffix)
		offsets = append(offsets, offset)
	}
	return offsets
}

func (r *rig) append(b kafkatest.Batch) {
	r.Helper()
	due := r.end()
	appended, err := r.try(b.Bytes())
	if r.must(err); appended.BaseOffset != due {
		r.Fatalf("appended at %d, want %d", appended.BaseOffset, due)
	}
}

// fill appends batches of one record and batchBytes each.
func (r *rig) fill(count int) {
	for range count {
		r.append(kafkatest.Sized(batchBytes))
	}
}

func (r *rig) end() int64 {
	if len(r.model) == 0 {
		return 0
	}
	return r.model[len(r.model)-1].LastOffset() + 1
}

func (r *rig) warm(read segment.Read) (err error) {
	finished := false
	r.log.Warm(read, func(outcome error) { err, finished = outcome, true })
	for !finished {
		r.makeRoom()
	}
	return err
}

func (r *rig) read(read segment.Read) (content []byte, full bool, err error) {
	slice, _, err := r.log.Slice(read)
	if errors.Is(err, segment.ErrCold) {
		if err = r.warm(read); err == nil {
			read.Prefetched = true
			slice, _, err = r.log.Slice(read)
		}
	}
	defer slice.Release()
	if slice.Length > 0 {
		content = bytes.Clone(slice.Bytes())
	}
	return content, slice.Full, err
}

func (r *rig) from(offset int64) segment.Read {
	return segment.Read{Offset: offset, Limit: r.log.End(), MaxBytes: math.MaxInt}
}

// verify compares the log with the model: its end, and each batch with its epoch.
func (r *rig) verify() {
	r.Helper()
	if r.log.Start() != 0 || r.log.End() != r.end() {
		r.Fatalf("the log spans %d to %d, want 0 to %d\n%s", r.log.Start(), r.log.End(), r.end(), &r.logged)
	}
	for _, want := range r.model {
		got, _, err := r.read(segment.Read{Offset: want.LastOffset(), Limit: r.end(), WholeFirst: true})
		if r.must(err); !bytes.Equal(got, want.Batch) {
			r.Fatalf("offset %d holds another batch", want.BaseOffset())
		}
		if epoch := r.log.Epochs().At(want.BaseOffset()); epoch != want.LeaderEpoch() {
			r.Fatalf("offset %d is in epoch %d, want %d", want.BaseOffset(), epoch, want.LeaderEpoch())
		}
	}
}

func (r *rig) wantLogged(text string) {
	r.Helper()
	if !strings.Contains(r.logged.String(), text) {
		r.Fatalf("nothing logged about %q:\n%s", text, &r.logged)
	}
}

func (r *rig) wantDamage(err error) {
	r.Helper()
	if _, ok := errors.AsType[*segment.DamageError](err); !ok {
		r.Fatalf("got %v, want a report of damage", err)
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.options.Dir, name) }

func (r *rig) glob(pattern string) (names []string) {
	paths, err := filepath.Glob(r.path(pattern))
	r.must(err)
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	return names
}

func (r *rig) content(name string) []byte {
	content, err := os.ReadFile(r.path(name))
	if !errors.Is(err, os.ErrNotExist) {
		r.must(err)
	}
	return content
}

func fileName(base int64, suffix string) string { return logformat.Path("", base, suffix) }
func logName(base int64) string                 { return fileName(base, logformat.LogSuffix) }

// An injury turns a file's content into what is left of it, or into nil for no file at all.
type injury func([]byte) []byte

func (r *rig) injure(name string, injure injury) {
	if content := injure(r.content(name)); content == nil {
		r.must(os.RemoveAll(r.path(name)))
	} else {
		r.must(os.WriteFile(r.path(name), content, 0o644))
	}
}

func remove([]byte) []byte { return nil }

func cut(length int) injury {
	return func(content []byte) []byte { return content[:min(length, len(content))] }
}

func zero(from, to int) injury {
	return func(content []byte) []byte {
		clear(content[min(from, len(content)):min(to, len(content))])
		return content
	}
}

func flip(position int) injury {
	return func(content []byte) []byte {
		if position < len(content) {
			content[position] ^= 0x04
		}
		return content
	}
}

// plant puts a batch with a valid checksum and the given offset at a position.
func plant(position int, offset int64) injury {
	return func(content []byte) []byte {
		b := batch.Batch(kafkatest.Sized(batchBytes).Bytes())
		b.Place(offset, 0)
		return slices.Concat(content[:position], b, content[min(position+batchBytes, len(content)):])
	}
}
