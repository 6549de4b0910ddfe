package cluster

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
)

// A producerKind says what a producer sends to each partition.
type producerKind struct {
	codec       kgo.CompressionCodec
	batchBytes  int32
	recordBytes int           // the most
	pace        time.Duration // leaves the brokers some CPU
	window      int           // how many records may be unanswered
}

var (
	// Small batches keep several requests in flight, so that a fault falls between append and reply.
	smallBatches      = producerKind{kgo.NoCompression(), 4 << 10, 1000, 5 * time.Millisecond, 50}
	compressedBatches = producerKind{kgo.SnappyCompression(), 4 << 10, 1000, 5 * time.Millisecond, 50}
	largeBatches      = producerKind{kgo.NoCompression(), 1_000_000, 600_000, 150 * time.Millisecond, 2}
)

// A load is idempotent acks=all producers that retry for ever, and one consumer, on every partition of a topic.
type load struct {
	cluster     *cluster
	topic       kafkatest.Topic
	kinds       []producerKind // by producer
	stopSending context.CancelFunc
	stopReading context.CancelFunc
	workers     sync.WaitGroup

	mu         sync.Mutex
	partitions []traffic
	unanswered int
	failure    error
}

// traffic is what the clients have seen of one partition.
type traffic struct {
	acknowledged [][]acknowledgement // by producer
	consumed     []entry
}

func (t traffic) written() (records int) {
	for _, stream := range t.acknowledged {
		records += len(stream)
	}
	return records
}

func (c *cluster) startLoad(topic kafkatest.Topic) *load {
	c.t.Helper()
	return c.startLoadOf(topic, smallBatches, smallBatches, compressedBatches)
}

func (c *cluster) startLoadOf(topic kafkatest.Topic, kinds ...producerKind) *load {
	c.t.Helper()
	sending, stopSending := context.WithCancel(c.t.Context())
	reading, stopReading := context.WithCancel(c.t.Context())
	l := &load{cluster: c, topic: topic, kinds: kinds, stopSending: stopSending, stopReading: stopReading}
	starts := map[int32]kgo.Offset{}
	for _, partition := range c.witnesses()[0].describe(topic.Name).Partitions {
		l.partitions = append(l.partitions, traffic{acknowledged: make([][]acknowledgement, len(kinds))})
		starts[partition.Partition] = kgo.NewOffset().At(0)
	}
	for id, kind := range kinds {
		producer := c.newClient(
			kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerBatchCompression(kind.codec),
			kgo.ProducerBatchMaxBytes(kind.batchBytes),
			kgo.ProducerLinger(0),
			kgo.ProduceRequestTimeout(time.Second),
			kgo.UnknownTopicRetries(-1),
			kgo.MaxBufferedRecords(math.MaxInt32),
			kgo.StopProducerOnDataLossDetected(),
		)
		for partition := range l.partitions {
			l.workers.Go(func() { l.produce(sending, producer, id, partition) })
		}
	}
	consumer := c.newClient(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic.Name: starts}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(200*time.Millisecond),
	)
	l.workers.Go(func() { l.consume(reading, consumer) })
	return l
}

// newClient returns a client that is quick to give up on a silent broker and to look for a new leader.
func (c *cluster) newClient(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	client, err := kgo.NewClient(append(options, c.clientOptions()...)...)
	must(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// clientOptions are those of newClient, for goroutines that open clients of their own.
func (c *cluster) clientOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.SeedBrokers(collect(c.witnesses(), (*node).addr)...),
		kgo.Dialer(dialUnlessPaused(c.witnesses())),
		kgo.RequestTimeoutOverhead(time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.MetadataMaxAge(500 * time.Millisecond),
		kgo.AlwaysRetryEOF(), // a kill may come before a connection's first reply
	}
}

// dialUnlessPaused spares the client a handshake that times out for each request that it has queued for a paused
// node. Its next Metadata request can wait behind those for half a minute. Open connections still run into the pause.
func dialUnlessPaused(nodes []*node) func(ctx context.Context, network, addr string) (net.Conn, error) {
	byAddr := map[string]*node{}
	for _, n := range nodes {
		byAddr[n.addr()] = n
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if n := byAddr[addr]; n != nil && n.paused.Load() {
			return nil, &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

// produce gives each partition its own window, so that one without a leader does not hold up the others.
func (l *load) produce(sending context.Context, client *kgo.Client, producer, partition int) {
	kind := l.kinds[producer]
	padding := kafkatest.Noise(kind.recordBytes)
	window := make(chan struct{}, kind.window)
	pace := time.NewTicker(kind.pace)
	defer pace.Stop()
	for sequence := 0; ; sequence++ {
		<-pace.C
		select {
		case window <- struct{}{}:
		case <-sending.Done():
		}
		if !l.admit(sending) {
			return
		}
		value := fmt.Appendf(nil, "producer %d record %d|%s", producer, sequence, padding[:rand.IntN(len(padding))])
		// The record has no deadline: once sent it must end in an acknowledgement.
		client.Produce(context.Background(), &kgo.Record{Topic: l.topic.Name, Partition: int32(partition), Value: value},
			func(record *kgo.Record, err error) {
				l.acknowledge(producer, record, err)
				<-window
			})
	}
}

// admit counts one more record, unless sending has stopped.
func (l *load) admit(sending context.Context) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if sending.Err() != nil {
		return false
	}
	l.unanswered++
	return true
}

// acknowledge relies on the client, which reports a partition's records in the order in which it was given them.
func (l *load) acknowledge(producer int, record *kgo.Record, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unanswered--
	if err != nil {
		l.failure = cmp.Or(l.failure, fmt.Errorf("partition %d, %s: %w", record.Partition, title(record.Value), err))
		return
	}
	stream := &l.partitions[record.Partition].acknowledged[producer]
	*stream = append(*stream, acknowledgement{title(record.Value), record.Offset})
}

func (l *load) consume(reading context.Context, client *kgo.Client) {
	for {
		fetches := client.PollFetches(reading)
		if reading.Err() != nil {
			return
		}
		l.mu.Lock()
		// The client retries what can be retried. What is left includes a log that was cut below what it had read.
		fetches.EachError(func(_ string, partition int32, err error) {
			l.failure = cmp.Or(l.failure, fmt.Errorf("consume partition %d: %w", partition, err))
		})
		for record := range fetches.RecordsAll() {
			consumed := &l.partitions[record.Partition].consumed
			*consumed = append(*consumed, entry{record.Offset, record.LeaderEpoch, title(record.Value)})
		}
		l.mu.Unlock()
	}
}

// await waits until the check, which runs under the lock, passes for every partition. A client's error ends the test.
func (l *load) await(check func(partition int, seen traffic) error) {
	t := l.cluster.t
	t.Helper()
	await(t, func() error {
		t.Helper()
		l.mu.Lock()
		defer l.mu.Unlock()
		must(t, l.failure)
		for partition, seen := range l.partitions {
			if err := check(partition, seen); err != nil {
				return fmt.Errorf("partition %d: %w", partition, err)
			}
		}
		return nil
	})
}

// awaitProgress waits until each producer has written more to each partition, and the consumer has read more of it.
func (l *load) awaitProgress() {
	l.cluster.t.Helper()
	l.mu.Lock()
	before := collect(l.partitions, func(t traffic) traffic { return traffic{slices.Clone(t.acknowledged), t.consumed} })
	l.mu.Unlock()
	l.await(func(partition int, seen traffic) error {
		for producer, stream := range seen.acknowledged {
			// Of more than a window, some were sent after this call.
			if len(stream) <= len(before[partition].acknowledged[producer])+l.kinds[producer].window {
				return fmt.Errorf("producer %d is stuck after %d records", producer, len(stream))
			}
		}
		if len(seen.consumed) <= before[partition].written() {
			return fmt.Errorf("the consumer is stuck after %d records", len(seen.consumed))
		}
		return nil
	})
}

// finish stops sending, and waits until every record is acknowledged and the consumer has come to the end.
func (l *load) finish() {
	l.cluster.t.Helper()
	l.stopSending()
	l.await(func(_ int, seen traffic) error {
		if l.unanswered > 0 || len(seen.consumed) < seen.written() {
			return fmt.Errorf("%d records are read of %d acknowledged, and the producers wait for %d", len(seen.consumed), seen.written(), l.unanswered)
		}
		return nil
	})
	l.stopReading()
	l.workers.Wait()
}

// check compares what the clients of a finished load have seen of a partition with the files of its replicas.
func (l *load) check(partition int, replicas ...*node) findings {
	l.cluster.t.Helper()
	seen := l.partitions[partition]
	h := history{acknowledged: seen.acknowledged, copies: map[string][]entry{"the consumer": seen.consumed}}
	for _, n := range replicas {
		entries, err := n.stored(l.topic, int32(partition))
		must(l.cluster.t, err)
		h.copies[n.String()] = entries
	}
	return h.check()
}

// requireSound fails the test on any anomaly. The replicas must hold every partition.
func (l *load) requireSound(replicas ...*node) {
	t := l.cluster.t
	t.Helper()
	for partition := range l.partitions {
		for kind, example := range l.check(partition, replicas...) {
			t.Errorf("partition %d, %s: %s", partition, kind, example)
		}
	}
}
