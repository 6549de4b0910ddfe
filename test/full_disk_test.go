package test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

const smallDiskBytes = 32 << 20

// crampedBroker has its first data folder on a small disk.
type crampedBroker struct {
	*harness.Broker
	t       *testing.T
	disk    *harness.Disk
	data    string
	ballast int64 // when it is whole
	conn    *kafkatest.Conn
}

func startCramped(t *testing.T, otherDirs ...string) *crampedBroker {
	b := &crampedBroker{t: t, disk: harness.SmallDisk(t, smallDiskBytes)}
	b.data = filepath.Join(b.disk.Path, "data")
	b.Broker = harness.Standalone(t, "log.dirs="+strings.Join(append([]string{b.data}, otherDirs...), ","),
		"offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3").Start(t)
	b.conn = kafkatest.Dial(t, b.Addr)
	b.ballast = b.disk.Size() / 8
	kafkatest.Eventually(t, "the ballast is made", func() bool { return harness.Ballast(b.data) == b.ballast })
	return b
}

func (b *crampedBroker) restart(end func()) {
	end()
	b.disk.Fill() // what the stop has freed
	b.Restart()
	b.disk.Fill() // and what recovery has
	b.conn = kafkatest.Dial(b.t, b.Addr)
}

func (b *crampedBroker) produce(request *kmsg.ProduceRequest) error {
	return kerr.ErrorForCode(b.conn.Do(request).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)
}

func (b *crampedBroker) wantRefusal(version int16, topic kafkatest.Topic, want *kerr.Error) {
	b.t.Helper()
	if err := b.produce(kafkatest.ProduceRequest(version, topic, 0, kafkatest.Values("refused").Bytes())); err != want { //nolint:errorlint // never wrapped
		b.t.Fatalf("Produce v%d got %v, want %v", version, err, want)
	}
}

// fillWith produces until the broker refuses, and returns how many records it has acknowledged.
func (b *crampedBroker) fillWith(topic kafkatest.Topic) (count int) {
	b.t.Helper()
	for ; ; count++ {
		if err := b.produce(kafkatest.ProduceRequest(12, topic, 0, kafkatest.Values(numbered(count)).Bytes())); err != nil {
			b.wantRefusal(12, topic, kerr.KafkaStorageError)
			return count
		}
	}
}

func numbered(number int) string { return strings.Repeat(fmt.Sprintf("%08d", number), 8<<10) }

func (b *crampedBroker) wantNumbered(topic kafkatest.Topic, count int) {
	b.t.Helper()
	read := 0
	for _, batch := range b.conn.ReadAll(topic, 0) {
		records, err := kafkatest.RecordsOf(batch)
		must(b.t, err)
		for _, record := range records {
			if !bytes.Equal(record.Value, []byte(numbered(read))) {
				b.t.Fatalf("record %d of %s begins with %.8s", read, topic.Name, record.Value)
			}
			read++
		}
	}
	if read != count {
		b.t.Fatalf("%s has %d records, want %d", topic.Name, read, count)
	}
}

func (b *crampedBroker) commit(topic kafkatest.Topic, offset int64) {
	b.t.Helper()
	b.conn.AwaitCoordinator("readers")
	request := kafkatest.OffsetCommitRequest(8, "readers", topic, 0, offset)
	request.Topics[0].Partitions[0].Metadata = new(strings.Repeat("m", 4000))
	must(b.t, kerr.ErrorForCode(b.conn.Do(request).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode))
}

func (b *crampedBroker) awaitLine(text string) {
	b.t.Helper()
	kafkatest.Eventually(b.t, "the log says: "+text, func() bool { return strings.Contains(b.Log(), text) })
}

// awaitRoom also requires that the broker has had nothing else to complain of.
func (b *crampedBroker) awaitRoom() {
	b.t.Helper()
	b.awaitLine("has room again")
	log := b.Log()
	if strings.Count(log, "disk is full") != 1 || strings.Count(log, "level=ERROR")+strings.Count(log, "level=WARN") != 1 {
		b.t.Error("want one complaint, that the disk is full")
	}
	if ballast := harness.Ballast(b.data); ballast != b.ballast {
		b.t.Errorf("the ballast has %d bytes, and had %d", ballast, b.ballast)
	}
}

func TestADiskThatProducersFillIsFreedByRetention(t *testing.T) {
	t.Parallel()
	b := startCramped(t)
	kept, bulk := b.conn.CreateTopic("kept", 1), b.conn.CreateTopic("bulk", 1, "segment.bytes=4194304", "file.delete.delay.ms=3600000")
	count := b.fillWith(bulk)
	if stored := count * len(numbered(0)); stored < smallDiskBytes/2 || harness.Ballast(b.data) != b.ballast {
		t.Fatalf("the records take %d bytes, and have left %d of a ballast of %d", stored, harness.Ballast(b.data), b.ballast)
	}
	b.wantRefusal(3, kept, kerr.NotLeaderForPartition)
	b.wantNumbered(bulk, count)
	b.commit(bulk, 7)

	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.DefaultProduceTopic(kept.Name), kgo.ProducerBatchMaxBytes(100_000),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MetadataMinAge(100*time.Millisecond))
	must(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), kafkatest.Patience)
	defer cancel()
	const waiting = 20
	outcome := kgo.AbortingFirstErrPromise(client)
	for number := range waiting {
		client.Produce(ctx, kgo.StringRecord(numbered(number)), outcome.Promise())
	}
	b.awaitLine("disk is full")
	b.wantNumbered(kept, 0)

	b.conn.Configure(kmsg.ConfigResourceTypeTopic, bulk.Name, "retention.bytes=0")
	must(t, outcome.Err())
	b.awaitRoom()
	b.wantNumbered(kept, waiting)
}

func TestABrokerWorksAndRestartsOnADiskThatOthersFill(t *testing.T) {
	t.Parallel()
	b := startCramped(t)
	kept, bulk, open := b.conn.CreateTopic("kept", 1), b.conn.CreateTopic("bulk", 1), b.conn.CreateTopic("open", 1, "segment.bytes=1048576")
	const keptCount = 5
	for number := range 150 {
		if b.conn.Append(bulk, 0, kafkatest.Values(numbered(number))); number < keptCount {
			b.conn.Append(kept, 0, kafkatest.Values(numbered(number)))
		}
	}
	// The transaction's marker will need a new segment.
	transactor := b.conn.NewTransactor("writer")
	must(t, b.produce(transactor.Produce(12, open, 0, 0, kafkatest.Sized(1<<20-10))))

	b.disk.Fill()
	b.awaitLine("disk is full")
	b.wantRefusal(12, kept, kerr.KafkaStorageError)
	must(t, kerr.ErrorForCode(b.conn.Do(transactor.End(5, true)).(*kmsg.EndTxnResponse).ErrorCode))
	kafkatest.Eventually(t, "the marker is written", func() bool { return b.conn.Offset(open, 0, kafkatest.Latest) == 2 })
	for offset := range int64(50) {
		b.commit(kept, offset)
	}
	if harness.Ballast(b.data) >= b.ballast {
		t.Fatal("none of the ballast was needed")
	}
	for _, end := range []func(){b.Kill, b.Stop} {
		b.restart(end)
		b.wantRefusal(12, kept, kerr.KafkaStorageError)
		b.wantNumbered(kept, keptCount)
		b.wantNumbered(bulk, 150)
		if b.conn.AwaitCoordinator("readers"); b.conn.Committed("readers", kept, 0)[0] != 49 {
			t.Fatal("the last commit is lost")
		}
	}

	b.disk.Fill()
	must(t, kerr.ErrorForCode(b.conn.Do(kafkatest.CreateTopicsRequest(7, "late", 1)).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode))
	b.disk.Fill()
	deletion := &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{bulk.Name}, TimeoutMillis: 30_000}
	must(t, kerr.ErrorForCode(b.conn.Do(deletion).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode))
	b.awaitRoom()
	b.conn.Append(kept, 0, kafkatest.Values(numbered(keptCount)))
	b.wantNumbered(kept, keptCount+1)
	late := b.conn.AwaitTopic("late")
	b.conn.Append(late, 0, kafkatest.Values(numbered(0)))
	b.wantNumbered(late, 1)
}

func TestEndlessCommitsLeaveRoomToRestart(t *testing.T) {
	t.Parallel()
	b := startCramped(t)
	topic := b.conn.CreateTopic("t", 1)
	b.commit(topic, 0)
	b.disk.Fill()
	request := kafkatest.OffsetCommitRequest(8, "readers", topic, 0, 0)
	entry := &request.Topics[0].Partitions[0]
	entry.Metadata = new(strings.Repeat("m", 4000))
	for b.conn.Do(request).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode == 0 {
		entry.Offset++
	}
	if left := harness.Ballast(b.data); left != b.ballast/4 {
		t.Fatalf("%d commits have left %d bytes of a ballast of %d", entry.Offset, left, b.ballast)
	}
	b.restart(b.Kill)
	if b.conn.AwaitCoordinator("readers"); b.conn.Committed("readers", topic, 0)[0] != entry.Offset-1 {
		t.Fatalf("the last commit, of %d, is lost", entry.Offset-1)
	}
	b.disk.Free()
	b.awaitRoom()
	b.commit(topic, entry.Offset)
}

func TestAFullDiskStopsOnlyItsOwnPartitions(t *testing.T) {
	t.Parallel()
	roomy := t.TempDir()
	b := startCramped(t, roomy)
	first, second := b.conn.CreateTopic("first", 1), b.conn.CreateTopic("second", 1)
	b.disk.Fill()
	b.awaitLine("disk is full")
	b.wantRefusal(12, first, kerr.KafkaStorageError)
	b.conn.Append(second, 0, kafkatest.Values("v"))
	b.conn.Append(b.conn.CreateTopic("third", 1), 0, kafkatest.Values("v"))
	_, err := os.Stat(filepath.Join(roomy, "third-0"))
	must(t, err)
}
