//go:build interop

package cluster

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

// streamsPatience covers the start of a JVM, a transaction's timeout and the restoring of a store.
const streamsPatience = 3 * time.Minute

func TestStreamsCountsExactlyOnceThroughFaults(t *testing.T) {
	streams, err := harness.Kafka(t).WithStreams(t.Context())
	must(t, err)
	tr := startTrial(t, 3, "default.replication.factor=3", "min.insync.replicas=2", "group.initial.rebalance.delay.ms=0")
	output, stateDir := tr.spreadTopic("counts", 3, 3), t.TempDir()
	addrs := strings.Join(collect(tr.nodes, (*node).addr), ",")
	startApplication := func() (kill func()) {
		ctx, cancel := context.WithCancel(t.Context())
		var log bytes.Buffer
		application := streams.Command(ctx, "testdata/WordCount.java", addrs, tr.topic.Name, output.Name, stateDir)
		// A killed JVM leaves RocksDB's native library behind, so that goes into the test's folder.
		application.Env = append(os.Environ(), "JDK_JAVA_OPTIONS=-XX:TieredStopAtLevel=1 -Djava.io.tmpdir="+t.TempDir())
		application.Stderr = &log
		must(t, application.Start())
		kill = sync.OnceFunc(func() { cancel(); _ = application.Wait() })
		t.Cleanup(func() {
			if kill(); t.Failed() {
				t.Logf("the end of the application's log:\n%s", log.Bytes()[max(0, log.Len()-8<<10):])
			}
		})
		return kill
	}

	counter := &wordCounter{cluster: tr.cluster, counts: tr.startReader(output, kgo.ReadCommitted()), sent: map[string]int{}}
	stopFeeding := counter.feed(tr.topic)
	tr.load = counter
	killApplication := startApplication()
	for range rounds() {
		for _, fault := range []string{"kill -9", "kill -9 of one node after another"} {
			tr.strikeInTurn(fault)
			tr.awaitSound()
			tr.linger()
			killApplication()
			killApplication = startApplication()
		}
	}
	tr.strikeInTurn("kill -9 of all nodes")
	stopFeeding()
	counter.awaitProgress()
	killApplication()
	stable, _ := tr.ends(output)
	counter.counts.awaitPositions(stable)
	requireEqual(t, "the counts", counter.counted(), counter.acknowledged())
	t.Logf("counted %v", counter.counted())
}

// A wordCounter feeds words to the application, and follows its counts.
type wordCounter struct {
	*cluster
	counts *reader

	mu   sync.Mutex
	sent map[string]int
}

func (w *wordCounter) feed(topic kafkatest.Topic) (stop func()) {
	t := w.t
	client := w.newClient(kgo.DefaultProduceTopic(topic.Name), kgo.UnknownTopicRetries(-1), kgo.StopProducerOnDataLossDetected())
	feeding, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for i := 0; feeding.Err() == nil; i++ {
			word := fmt.Sprint("word", rand.IntN(12))
			// A send that has begun is not given up, as its word might count or not.
			err := client.ProduceSync(t.Context(), kgo.KeyStringRecord(strconv.Itoa(i), word)).FirstErr()
			if err != nil {
				if t.Context().Err() == nil {
					t.Errorf("send a word: %v", err)
				}
				return
			}
			w.mu.Lock()
			w.sent[word]++
			w.mu.Unlock()
			time.Sleep(5 * time.Millisecond)
		}
	})
	t.Cleanup(func() { client.Close(); running.Wait() })
	return func() { cancel(); running.Wait() }
}

func (w *wordCounter) acknowledged() map[string]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.sent)
}

// counted returns each word's last count, and requires that the ones before it were 1, 2, 3 and so on.
func (w *wordCounter) counted() map[string]int {
	w.t.Helper()
	counts := map[string]int{}
	for _, record := range slices.Concat(w.counts.records()...) {
		word := string(record.Key)
		counts[word]++
		requireEqual(w.t, fmt.Sprintf("the count of %s at offset %d", word, record.Offset), string(record.Value), strconv.Itoa(counts[word]))
	}
	return counts
}

// awaitProgress waits until every word that has been acknowledged so far is counted.
func (w *wordCounter) awaitProgress() {
	w.t.Helper()
	time.Sleep(200 * time.Millisecond) // lets more words in
	due := w.acknowledged()
	awaitWithin(w.t, streamsPatience, func() error {
		counted := w.counted()
		for word, count := range due {
			if counted[word] < count {
				return fmt.Errorf("%s is counted %d times of %d, with the output read to %v", word, counted[word], count, w.counts.positions())
			}
		}
		return nil
	})
}
