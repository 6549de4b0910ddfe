package server_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

const eagerCleaner = "log.cleaner.backoff.ms=10"

// keyed returns a batch of one record. An empty value makes it a tombstone.
func keyed(key, value string, timestamp int64) kafkatest.Batch {
	record := kafkatest.Record{Key: []byte(key), Timestamp: timestamp}
	if value != "" {
		record.Value = []byte(value)
	}
	return kafkatest.Batch{Records: []kafkatest.Record{record}}
}

// keysAndValues reads partition 0.
func keysAndValues(t *testing.T, conn *kafkatest.Conn, topic kafkatest.Topic) (all []string) {
	t.Helper()
	for _, batch := range conn.ReadAll(topic, 0) {
		records, err := kafkatest.RecordsOf(batch)
		if err != nil {
			t.Fatal(err)
		}
		for _, r := range records {
			all = append(all, fmt.Sprintf("%s=%s", r.Key, r.Value))
		}
	}
	return all
}

func awaitKeysAndValues(t *testing.T, conn *kafkatest.Conn, topic kafkatest.Topic, want ...string) {
	t.Helper()
	kafkatest.Eventually(t, fmt.Sprint("the log holds ", want), func() bool { return slices.Equal(keysAndValues(t, conn, topic), want) })
}

func deleteKeyA(conn *kafkatest.Conn, topic kafkatest.Topic) {
	now := time.Now().UnixMilli()
	for _, batch := range []kafkatest.Batch{keyed("a", "1", now), keyed("b", "2", now), keyed("a", "", now)} {
		conn.Append(topic, 0, batch)
	}
}

func TestATombstoneGoesFromAQuietTopic(t *testing.T) {
	t.Parallel()
	conn := kafkatest.Dial(t, start(t, eagerCleaner).Addr())
	topic := conn.CreateTopic("t", 1, "cleanup.policy=compact", "delete.retention.ms=100")
	deleteKeyA(conn, topic)
	awaitKeysAndValues(t, conn, topic, "b=2")
}

func TestATombstoneGoesFromAQuietTopicAfterARestart(t *testing.T) {
	t.Parallel()
	dir := "log.dirs=" + t.TempDir()
	broker := start(t, dir, eagerCleaner)
	conn := kafkatest.Dial(t, broker.Addr())
	unseen := conn.CreateTopic("unseen", 1, "cleanup.policy=compact")
	reached := conn.CreateTopic("reached", 1, "cleanup.policy=compact", "max.compaction.lag.ms=200")
	deleteKeyA(conn, unseen)
	deleteKeyA(conn, reached)
	awaitKeysAndValues(t, conn, reached, "b=2", "a=")
	stop(t, broker)

	conn = kafkatest.Dial(t, start(t, dir, eagerCleaner).Addr())
	for _, topic := range []kafkatest.Topic{unseen, reached} {
		conn.Configure(kmsg.ConfigResourceTypeTopic, topic.Name, "delete.retention.ms=100")
		awaitKeysAndValues(t, conn, topic, "b=2")
	}
}

func TestCompactionLagsHoldForTimestampsInTheFuture(t *testing.T) {
	t.Parallel()
	conn := kafkatest.Dial(t, start(t, eagerCleaner).Addr())
	topic := conn.CreateTopic("t", 1, "cleanup.policy=compact", "min.compaction.lag.ms=10", "max.compaction.lag.ms=100",
		fmt.Sprint("message.timestamp.after.max.ms=", math.MaxInt64))
	conn.Append(topic, 0, keyed("a", "1", math.MaxInt64))
	conn.Append(topic, 0, keyed("a", "2", math.MaxInt64))
	awaitKeysAndValues(t, conn, topic, "a=2")
}

func TestATrickleWithOldTimestampsDoesNotRewriteTheLog(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	dir, old := t.TempDir(), time.Now().Add(-3*day).UnixMilli()
	conn := kafkatest.Dial(t, start(t, "log.dirs="+dir, eagerCleaner).Addr())
	topic := conn.CreateTopic("t", 1, "cleanup.policy=compact", fmt.Sprint("max.compaction.lag.ms=", day.Milliseconds()))
	bulk := keyed("a", "1", old)
	bulk.Records = append(bulk.Records, kafkatest.Record{Key: []byte("a"), Value: kafkatest.Noise(512 << 10), Timestamp: old})
	conn.Append(topic, 0, bulk)
	kafkatest.Eventually(t, "the overdue records are compacted", func() bool { return len(keysAndValues(t, conn, topic)) == 1 })
	firstSegment := filepath.Join(dir, "t-0", "00000000000000000000.log")
	before, err := os.Open(firstSegment) // held open, so that no copy gets its inode
	if err != nil {
		t.Fatal(err)
	}
	defer before.Close() //nolint:errcheck // only read

	// Each compaction of this topic shows that the cleaner has looked at the other.
	witness := conn.CreateTopic("witness", 1, "cleanup.policy=compact", "max.compaction.lag.ms=1")
	for i := range 5 {
		conn.Append(topic, 0, keyed(fmt.Sprint("k", i), "v", old))
		conn.Append(witness, 0, keyed("a", "stale", old))
		conn.Append(witness, 0, keyed("a", fmt.Sprint(i), old))
		awaitKeysAndValues(t, conn, witness, fmt.Sprint("a=", i))
	}
	then, _ := before.Stat()
	now, _ := os.Stat(firstSegment)
	if segments, _ := filepath.Glob(filepath.Join(dir, "t-0", "*.log")); !os.SameFile(then, now) || len(segments) != 2 {
		t.Errorf("five small records had the log rewritten or rolled; its segments are %v", segments)
	}
}

func TestMoreKeysThanTheCleanersMemoryHolds(t *testing.T) {
	t.Parallel()
	const keys = 2000
	conn := kafkatest.Dial(t, start(t, eagerCleaner, "log.cleaner.dedupe.buffer.size=20000").Addr())
	topic := conn.CreateTopic("t", 1, "cleanup.policy=compact", "max.compaction.lag.ms=100")
	var all kafkatest.Batch
	var want []string
	for i := range 2 * keys {
		all.Records = append(all.Records, keyed(fmt.Sprint(i%keys), fmt.Sprint(i), time.Now().UnixMilli()).Records...)
		want = append(want, fmt.Sprint(i%keys, "=", i))
	}
	conn.Append(topic, 0, all)
	kafkatest.Eventually(t, "each key has only its second value", func() bool { return slices.Equal(keysAndValues(t, conn, topic), want[keys:]) })
}
