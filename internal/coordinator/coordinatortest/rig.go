// Package coordinatortest runs a coordinator's machine on a log in memory. Inside testing/synctest,
// its timers run on that package's clock.
package coordinatortest

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"millrace/internal/coordinator"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
)

// Rig is a service with one partition. A machine that fails, fails the test.
type Rig[M coordinator.Machine] struct {
	*coordinator.Service[M]

	mu        sync.Mutex
	batches   []batch.Batch
	end       int64
	epoch     int32
	holding   bool
	committed int // of batches
	waiting   []func(errcode.Code)
}

// New starts a rig, which ends with the test.
func New[M coordinator.Machine](t testing.TB, newMachine func(*coordinator.Shard) M) *Rig[M] {
	options := coordinator.Options{CommitTimeout: 5 * time.Second, Logger: slog.New(slog.NewTextHandler(failer{t}, nil))}
	r := &Rig[M]{Service: coordinator.New(options, newMachine)}
	t.Cleanup(r.Close)
	r.FailOver()
	return r
}

type failer struct{ testing.TB }

func (f failer) Write(line []byte) (int, error) {
	f.Error(string(line))
	return len(line), nil
}

// Hold keeps later batches from being committed, until Release or FailOver.
func (r *Rig[M]) Hold() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holding = true
}

// Release commits what was held.
func (r *Rig[M]) Release() {
	r.mu.Lock()
	r.committed = len(r.batches)
	r.unlockAndDecide(errcode.None)
}

// unlockAndDecide reports outside the lock, as a report may lead to the next write.
func (r *Rig[M]) unlockAndDecide(code errcode.Code) {
	waiting := r.waiting
	r.holding, r.waiting = false, nil
	r.mu.Unlock()
	for _, committed := range waiting {
		committed(code)
	}
}

// FailOver loses what is not committed, and loads a new machine from the rest.
func (r *Rig[M]) FailOver() {
	r.mu.Lock()
	if r.committed < len(r.batches) {
		r.end, r.batches = r.batches[r.committed].BaseOffset(), r.batches[:r.committed]
	}
	r.epoch++
	r.unlockAndDecide(errcode.NotLeaderOrFollower)
	r.SetWritable(true)
}

// SetWritable says whether enough replicas are in sync.
func (r *Rig[M]) SetWritable(writable bool) {
	r.mu.Lock()
	lead := coordinator.Leadership{LeaderEpoch: r.epoch, Partitions: 1, Log: log[M]{r, r.epoch}, MaxBatchBytes: 1 << 20, Writable: writable}
	r.mu.Unlock()
	r.Update([]coordinator.Leadership{lead})
}

// Records returns all that is in the log, markers left out.
func (r *Rig[M]) Records() (records []coordinator.Record) {
	var reader batch.Reader
	for _, b := range r.stored() {
		if !b.Control() {
			_ = reader.Each(b, func(record batch.Record) error { // they were built here
				records = append(records, coordinator.Record{Key: record.Key, Value: record.Value})
				return nil
			})
		}
	}
	return records
}

// Compact removes the records outside transactions that a later one of their key overrides.
func (r *Rig[M]) Compact() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var reader batch.Reader
	latest := make(map[string]int64)
	plain := func(visit func(int, batch.Batch)) {
		for i, b := range r.stable() {
			if !b.Transactional() {
				visit(i, b)
			}
		}
	}
	plain(func(_ int, b batch.Batch) {
		_ = reader.Each(b, func(record batch.Record) error {
			latest[string(record.Key)] = record.Offset
			return nil
		})
	})
	plain(func(i int, b batch.Batch) {
		var builder batch.Builder
		builder.Begin(b.Header())
		_ = reader.Each(b, func(record batch.Record) error {
			if latest[string(record.Key)] == record.Offset {
				builder.Add(record)
			}
			return nil
		})
		r.batches[i] = builder.Finish()
	})
}

// stable returns the committed batches before the oldest open transaction, where compaction stops.
func (r *Rig[M]) stable() []batch.Batch {
	end, open := r.committed, make(map[int64]int)
	for i, b := range r.batches[:end] {
		if _, begun := open[b.ProducerID()]; b.Control() {
			delete(open, b.ProducerID())
		} else if b.Transactional() && !begun {
			open[b.ProducerID()] = i
		}
	}
	for _, first := range open {
		end = min(end, first)
	}
	return r.batches[:end]
}

func (r *Rig[M]) stored() []batch.Batch {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.batches)
}

type log[M coordinator.Machine] struct {
	*Rig[M]
	leaderEpoch int32
}

func (l log[M]) Scan(_ context.Context, visit func(batch.Batch) error) (end int64, err error) {
	for _, b := range l.stored() {
		if err := visit(b); err != nil {
			return 0, err
		}
		end = b.LastOffset() + 1
	}
	return end, nil
}

func (l log[M]) Store(b batch.Batch, _ coordinator.Guard, committed func(errcode.Code)) (refusal errcode.Code) {
	l.Submit(b, func(code errcode.Code) { refusal = code }, committed)
	return refusal
}

func (l log[M]) Submit(b batch.Batch, stored, committed func(errcode.Code)) {
	refusal, isCommitted := l.append(b, committed)
	stored(refusal)
	if isCommitted {
		committed(errcode.None)
	}
}

// append keeps the function for later if the batch is held.
func (l log[M]) append(b batch.Batch, committed func(errcode.Code)) (refusal errcode.Code, isCommitted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leaderEpoch != l.epoch {
		return errcode.NotLeaderOrFollower, false
	}
	if len(b) > 0 {
		b = slices.Clone(b)
		b.Place(l.end, l.epoch)
		l.batches, l.end = append(l.batches, b), b.LastOffset()+1
	}
	if l.holding {
		l.waiting = append(l.waiting, committed)
	} else {
		l.committed = len(l.batches)
	}
	return errcode.None, !l.holding
}
