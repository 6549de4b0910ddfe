package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"millrace/internal/kafkatest"
)

// olderProtocol keeps a producer to the transactions from before KIP-890. There, a delayed EndTxn can end the
// next transaction on any broker, so it is not sent twice: the producer takes a new epoch instead.
var olderProtocol = []kgo.Opt{
	kgo.MaxVersions(kversion.V3_7_0()),
	kgo.RetryTimeoutFn(func(key int16) time.Duration {
		if key == kmsg.EndTxn.Int16() {
			return time.Nanosecond
		}
		return 30 * time.Second
	}),
}

// transactionalProducers has the options of each.
var transactionalProducers = [][]kgo.Opt{nil, nil, olderProtocol, olderProtocol}

// A transactionLoad is producers that commit, abort and abandon transactions, and a consumer of what they commit.
type transactionLoad struct {
	cluster     *cluster
	topic       kafkatest.Topic
	partitions  int
	consumer    *reader
	stopSending context.CancelFunc
	senders     sync.WaitGroup

	mu        sync.Mutex
	producers [][]transaction
	commits   []int   // by producer
	setbacks  []error // the latest of each producer
	failure   error
}

func (c *cluster) startTransactions(topic kafkatest.Topic) *transactionLoad {
	count := len(transactionalProducers)
	l := &transactionLoad{
		cluster: c, topic: topic, partitions: len(c.witnesses()[0].describe(topic.Name).Partitions),
		consumer:  c.startReader(topic, kgo.ReadCommitted()),
		producers: make([][]transaction, count), commits: make([]int, count), setbacks: make([]error, count),
	}
	var sending context.Context
	sending, l.stopSending = context.WithCancel(c.t.Context())
	for producer, own := range transactionalProducers {
		options := slices.Concat(c.clientOptions(), own, []kgo.Opt{
			kgo.WithContext(c.t.Context()),
			kgo.TransactionalID(fmt.Sprint("producer-", producer)),
			kgo.TransactionTimeout(4 * time.Second),
			kgo.DefaultProduceTopic(topic.Name),
			kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerBatchCompression(kgo.NoCompression()),
			kgo.ProducerBatchMaxBytes(4 << 10),
			kgo.ProducerLinger(0),
			kgo.ProduceRequestTimeout(time.Second),
		})
		l.senders.Go(func() {
			for sending.Err() == nil {
				l.incarnate(sending, producer, options)
			}
		})
	}
	c.t.Cleanup(l.senders.Wait)
	return l
}

// incarnate runs one client until it gives up. It may leave a transaction open, for its successor to fence; the
// last client always does, for the timeout to end.
func (l *transactionLoad) incarnate(sending context.Context, producer int, options []kgo.Opt) {
	client, err := kgo.NewClient(options...)
	if err != nil {
		panic(err)
	}
	ctx, closeClient := client.Context(), sync.OnceFunc(client.Close)
	defer closeClient()
	context.AfterFunc(ctx, closeClient) // Nothing else makes it give up a record that it has sent.
	for {
		time.Sleep(10 * time.Millisecond) // leaves the brokers some CPU
		if err := client.BeginTransaction(); err != nil {
			l.note(producer, transaction{}, err)
			return
		}
		txn, records := l.plan(producer)
		err := client.ProduceSync(ctx, records...).FirstErr()
		switch dice := rand.IntN(30); {
		case dice == 0 || sending.Err() != nil:
			l.note(producer, txn, err)
			return
		case dice >= 10 && err == nil:
			txn.outcome = inDoubt
			if err = client.EndTransaction(ctx, kgo.TryCommit); err == nil {
				txn.outcome = committed
			}
		}
		l.note(producer, txn, err)
		if err := client.EndTransaction(ctx, kgo.TryAbort); err != nil { // does nothing after a commit
			l.note(producer, transaction{}, err)
			return
		}
	}
}

// plan spreads a transaction over two partitions or more, with several batches for some.
func (l *transactionLoad) plan(producer int) (txn transaction, records []*kgo.Record) {
	l.mu.Lock()
	number := len(l.producers[producer])
	l.mu.Unlock()
	for _, partition := range rand.Perm(l.partitions)[:2+rand.IntN(l.partitions-1)] {
		for range 1 + rand.IntN(4) {
			value := fmt.Sprintf("producer %d transaction %d record %d", producer, number, len(records))
			txn.values = append(txn.values, value)
			records = append(records, &kgo.Record{Partition: int32(partition), Value: append([]byte(value+"|"), make([]byte, rand.IntN(3000))...)})
		}
	}
	return txn, records
}

func (l *transactionLoad) note(producer int, txn transaction, setback error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.producers[producer] = append(l.producers[producer], txn)
	l.setbacks[producer] = cmp.Or(setback, l.setbacks[producer])
	if txn.outcome == committed {
		l.commits[producer]++
	}
	// A fault explains timeouts and fencing, but not these.
	if errors.Is(setback, kerr.OutOfOrderSequenceNumber) || errors.Is(setback, kerr.InvalidProducerIDMapping) || errors.Is(setback, kerr.UnknownServerError) {
		l.failure = cmp.Or(l.failure, fmt.Errorf("producer %d: %w", producer, setback))
	}
}

// awaitProgress waits until each producer has committed more, and the consumer has read more of each partition.
func (l *transactionLoad) awaitProgress() {
	l.cluster.t.Helper()
	l.awaitCommits(5)
}

// awaitCommits is awaitProgress with the number of commits that each producer has to make.
func (l *transactionLoad) awaitCommits(more int) {
	t := l.cluster.t
	t.Helper()
	l.mu.Lock()
	before := slices.Clone(l.commits)
	l.mu.Unlock()
	await(t, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		must(t, l.failure)
		for producer, commits := range l.commits {
			if commits < before[producer]+more {
				return fmt.Errorf("producer %d is stuck after %d commits; its last error was %w", producer, commits, l.setbacks[producer])
			}
		}
		return nil
	})
	l.consumer.awaitPositions(collect(l.consumer.positions(), func(position int64) int64 { return position + 1 }))
}

// finish stops the producers, and gives the transactions that they leave open the time to expire.
func (l *transactionLoad) finish() {
	l.stopSending()
	l.senders.Wait()
	must(l.cluster.t, l.failure)
	for deadline := time.Now().Add(kafkatest.Patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if stable, high := l.cluster.ends(l.topic); slices.Equal(stable, high) {
			return
		}
	}
}

// check lets a reader come to the last stable offsets, and judges what it has got.
func (l *transactionLoad) check(r *reader) findings {
	l.cluster.t.Helper()
	stable, high := l.cluster.ends(l.topic)
	r.awaitPositions(stable)
	var readings []reading
	for partition, records := range r.records() {
		readings = append(readings, reading{collect(records, func(r *kgo.Record) string { return string(r.Value) }), stable[partition], high[partition]})
	}
	return checkTransactions(l.producers, readings)
}
