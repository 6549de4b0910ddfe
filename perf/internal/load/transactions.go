package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/wire"
)

// Transactions is a load of KIP-890 producers. Each writes Batch, of one record, to Width partitions,
// commits, and begins again.
type Transactions struct {
	Batch      wire.Batch
	Producers  int
	Width      int
	Replicated bool // the ISRs must stay full
	// Rate makes it an open loop, in which the producers take turns to begin so many transactions a second.
	// Without it, each begins again at once.
	Rate int
}

// Run counts each committed transaction as one of the sample's batches, and then reads them all back.
func (l Transactions) Run(ctx context.Context, topic *Topic, window Window) (Sample, error) {
	if err := topic.cluster.checkEpochPerTransaction(ctx); err != nil {
		return Sample{}, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil) // closes the connections
	transactors := l.assignPartitions(topic)
	each := func(limit time.Duration, work func(*transactor) error) error {
		watchdog := time.AfterFunc(limit, func() { fail(errSilent()) })
		defer watchdog.Stop()
		var running sync.WaitGroup
		for _, t := range transactors {
			running.Go(func() {
				if err := work(t); err != nil {
					fail(fmt.Errorf("producer %s: %w", t.id, err))
				}
			})
		}
		running.Wait()
		return context.Cause(ctx)
	}
	if err := each(2*patience, func(t *transactor) error { return t.start(ctx) }); err != nil {
		return Sample{}, err
	}
	// Coordinators and followers can take a second to notice a new topic, so one transaction each goes unmeasured.
	if err := each(patience, func(t *transactor) error { return t.first(ctx) }); err != nil {
		return Sample{}, err
	}

	var mu sync.Mutex
	whole, ending := NewHistogram(), NewHistogram()
	size := int64(l.Width * len(l.Batch.Bytes))
	measured := func(t *transactor, start time.Time) error {
		t.retries = 0
		for turn, more := slices.Index(transactors, t), true; more; turn += l.Producers {
			begun, err := l.awaitTurn(ctx, start, turn)
			if err != nil {
				return err
			}
			if err := t.write(ctx); err != nil {
				return err
			}
			flushed := time.Now()
			if err := t.commit(ctx); err != nil {
				return err
			}
			now := time.Now()
			mu.Lock()
			err = errors.Join(whole.RecordValue(int64(now.Sub(begun))), ending.RecordValue(int64(now.Sub(flushed))))
			nextBegins := max(now.Sub(start), l.dueAfter(turn+l.Producers))
			more = nextBegins < window.Duration && whole.TotalCount()*size < window.MaxBytes
			mu.Unlock()
			if err != nil {
				return err
			}
		}
		return nil
	}
	var sample Sample
	err := l.watch(ctx, topic, func() (err error) {
		sample, err = window.measure(func(start time.Time) error {
			return each(window.Duration+patience, func(t *transactor) error { return measured(t, start) })
		})
		return err
	})
	if err != nil {
		return Sample{}, err
	}
	sample.Batches, sample.Bytes, sample.Latency, sample.EndLatency = whole.TotalCount(), whole.TotalCount()*size, whole, ending
	var all []written
	for _, t := range transactors {
		all, sample.Retries = append(all, t.written...), sample.Retries+t.retries
	}
	return sample, topic.verifyCommitted(ctx, all, l.Batch)
}

// dueAfter returns how long after the start a transaction is due, by its number among those of all producers.
func (l Transactions) dueAfter(turn int) time.Duration {
	if l.Rate == 0 {
		return 0
	}
	return time.Duration(turn) * time.Second / time.Duration(l.Rate)
}

// awaitTurn returns the moment from which a transaction is timed. If the producer's previous one has made it late, that is
// when it was due. A sleep that overshoots is not the broker's doing, and does not count.
func (l Transactions) awaitTurn(ctx context.Context, start time.Time, turn int) (begun time.Time, err error) {
	if l.Rate == 0 {
		return time.Now(), nil
	}
	due := start.Add(l.dueAfter(turn))
	early := time.Until(due)
	if early <= 0 {
		return due, nil
	}
	err = sleep(ctx, early)
	return time.Now(), err
}

// assignPartitions gives each producer neighbouring partitions, which in a cluster have different leaders. The ids are the
// same in every run, so that both kinds of broker spread them over the same coordinator partitions.
func (l Transactions) assignPartitions(topic *Topic) (all []*transactor) {
	for i := range l.Producers {
		t := &transactor{id: fmt.Sprintf("%s-%d", wire.ClientID, i), batch: l.Batch.Transactional(), topic: topic, lines: map[string]*line{}}
		for j := range l.Width {
			t.partitions = append(t.partitions, topic.partitions[(i+j)%len(topic.partitions)])
		}
		all = append(all, t)
	}
	return all
}

func (l Transactions) watch(ctx context.Context, topic *Topic, load func() error) error {
	if !l.Replicated {
		return load()
	}
	return topic.whileReplicasHold(ctx, load)
}

func (c *Cluster) checkEpochPerTransaction(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = wire.ClientID, "1"
	response, err := request.RequestWith(ctx, c.client)
	if err == nil && !slices.ContainsFunc(response.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "transaction.version" && f.MaxVersionLevel >= 2
	}) {
		err = errors.New("the broker does not have transaction.version 2, which came with Kafka 4.0; choose other workloads")
	}
	return err
}

// verifyCommitted expects a read_committed consumer to get exactly what was written, in order.
func (t *Topic) verifyCommitted(ctx context.Context, all []written, batch wire.Batch) error {
	slices.SortFunc(all, func(a, b written) int { return cmp.Compare(a.offset, b.offset) })
	due := make(map[int32][]written)
	for _, w := range all {
		due[w.partition] = append(due[w.partition], w)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(t.partitions[0].addr), kgo.ClientID(wire.ClientID), kgo.DisableClientMetrics(),
		kgo.ConsumeTopics(t.Name), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(pollLimit))
	if err != nil {
		return err
	}
	defer client.Close()
	for missing := len(all); missing > 0; {
		pollCtx, cancel := context.WithTimeout(ctx, patience)
		fetches := client.PollFetches(pollCtx)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("%d of %d committed records cannot be read: %w", missing, len(all), err)
		}
		for r := range fetches.RecordsAll() {
			got, rest := written{r.Partition, r.Offset, r.ProducerID, r.ProducerEpoch}, due[r.Partition]
			if len(rest) == 0 || rest[0] != got || !batch.EndsWith(r.Value) {
				return fmt.Errorf("partition %d has a record at offset %d that is not the next one committed", r.Partition, r.Offset)
			}
			due[r.Partition] = rest[1:]
			missing--
		}
	}
	return nil
}
