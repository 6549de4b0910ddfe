package test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestEveryAcknowledgedRecordSurvivesKill9(t *testing.T) {
	rounds := 15
	if *harness.Long {
		rounds = 150
	}
	harness.OnEachBackend(t, func(t *testing.T, backend harness.Backend) {
		// Frequent background syncs move the point from which recovery starts.
		launch := harness.Standalone(t, backend.Setting(), "log.flush.offset.checkpoint.interval.ms=50")
		if backend == harness.Epoll { // With two folders, the broker stages its writes.
			launch = launch.With("log.dirs=" + launch.DataDir() + "," + launch.DataDir() + "2")
		}
		broker := launch.Start(t)
		conn := kafkatest.Dial(t, broker.Addr)
		rolling, synced := conn.CreateTopic("rolling", 2, smallSegments), conn.CreateTopic("synced", 1, smallSegments, "flush.messages=1")
		load := startLoad(t, broker.Addr, []partition{{rolling, 0}, {rolling, 1}, {synced, 0}})
		for range rounds {
			load.awaitMore(t, 300+rand.IntN(1000))
			broker.Kill()
			broker.Restart()
		}
		load.awaitMore(t, 300)
		load.finish(t)

		load.checkStored(t, kafkatest.Dial(t, broker.Addr))
		for _, p := range load.partitions {
			if segments, _ := filepath.Glob(filepath.Join(launch.DataDir()+"*", p.String(), "*.log")); len(segments) < 2 {
				t.Errorf("%v never rolled, so the load is too light to prove much", p)
			}
		}
	})
}

type partition struct {
	topic  kafkatest.Topic
	number int32
}

func (p partition) String() string { return fmt.Sprintf("%s-%d", p.topic.Name, p.number) }

// A load is several idempotent producers that write without pause and retry for ever.
type load struct {
	partitions []partition
	stop       context.CancelFunc
	producers  sync.WaitGroup

	mu           sync.Mutex
	acknowledged map[partition]map[int64]string // values by offset
	sent, ended  int
	failure      error
}

func startLoad(t *testing.T, addr string, partitions []partition) *load {
	t.Helper()
	sending, stop := context.WithCancel(t.Context())
	l := &load{partitions: partitions, stop: stop, acknowledged: map[partition]map[int64]string{}}
	for _, p := range partitions {
		l.acknowledged[p] = map[int64]string{}
	}
	for id, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.NoCompression(), kgo.Lz4Compression()} {
		client, err := kgo.NewClient(
			kgo.SeedBrokers(addr),
			kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerBatchCompression(codec),
			// Small batches keep several requests in flight, so that a kill falls between append and reply.
			kgo.ProducerBatchMaxBytes(16<<10),
			kgo.MaxBufferedRecords(150),
			kgo.ProducerLinger(0),
			kgo.StopProducerOnDataLossDetected(),
			kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
			kgo.MetadataMinAge(10*time.Millisecond),
			kgo.RequestRetries(math.MaxInt),
			// Otherwise franz-go takes a kill before a connection's first reply for a TLS or SASL mistake, and gives up.
			kgo.AlwaysRetryEOF(),
		)
		must(t, err)
		t.Cleanup(client.Close)
		l.producers.Go(func() { l.produce(sending, client, id) })
	}
	return l
}

func (l *load) produce(sending context.Context, client *kgo.Client, id int) {
	padding := string(kafkatest.Noise(4000))
	for n := 0; sending.Err() == nil; n++ {
		p := l.partitions[n%len(l.partitions)]
		value := fmt.Sprintf("producer %d record %d|%s", id, n, padding[:rand.IntN(len(padding))])
		l.mu.Lock()
		l.sent++
		l.mu.Unlock()
		// The record has no deadline: once sent it must end in an acknowledgement.
		client.Produce(context.Background(), &kgo.Record{Topic: p.topic.Name, Partition: p.number, Value: []byte(value)},
			func(record *kgo.Record, err error) { l.record(p, record.Offset, value, err) })
	}
}

func (l *load) record(p partition, offset int64, value string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended++
	if other, taken := l.acknowledged[p][offset]; err == nil && taken {
		err = fmt.Errorf("offset %d was acknowledged for %s too", offset, titleOf(other))
	}
	if err != nil && l.failure == nil {
		l.failure = fmt.Errorf("%v, %s: %w", p, titleOf(value), err)
	}
	l.acknowledged[p][offset] = value
}

// progress fails the test once any record has failed.
func (l *load) progress(t *testing.T) (sent, ended int) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	must(t, l.failure)
	return l.sent, l.ended
}

func (l *load) awaitMore(t *testing.T, acknowledgements int) {
	t.Helper()
	_, before := l.progress(t)
	kafkatest.Eventually(t, "the producers get on", func() bool {
		_, ended := l.progress(t)
		return ended >= before+acknowledgements
	})
}

// finish stops sending and waits for what is under way.
func (l *load) finish(t *testing.T) {
	t.Helper()
	l.stop()
	drained := func() bool {
		sent, ended := l.progress(t)
		return sent == ended
	}
	kafkatest.Eventually(t, "the producers have room again", drained)
	l.producers.Wait()
	kafkatest.Eventually(t, "every record is acknowledged", drained)
}

// checkStored requires that the logs hold the acknowledged records at their offsets, and nothing else. As all
// values differ and all were acknowledged, that rules out both loss and duplicates.
func (l *load) checkStored(t *testing.T, conn *kafkatest.Conn) {
	t.Helper()
	for _, p := range l.partitions {
		acknowledged, stored := l.acknowledged[p], valuesOf(t, conn, p.topic, p.number)
		for offset, value := range stored {
			if want := acknowledged[int64(offset)]; value != want {
				t.Fatalf("%v, offset %d: holds %q, but %q was acknowledged there", p, offset, titleOf(value), titleOf(want))
			}
		}
		if len(stored) != len(acknowledged) {
			t.Fatalf("%v holds %d records of %d acknowledged", p, len(stored), len(acknowledged))
		}
	}
}

func titleOf(value string) string {
	title, _, _ := strings.Cut(value, "|")
	return title
}
