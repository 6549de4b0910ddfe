package test

import (
	"os"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

// afterEachEnding runs a subtest for each back end and each way to end a broker. The test calls restart
// where the broker should go down and come back, and gets a new connection.
func afterEachEnding(t *testing.T, test func(t *testing.T, conn *kafkatest.Conn, restart func() *kafkatest.Conn)) {
	harness.OnEachBackend(t, func(t *testing.T, backend harness.Backend) {
		for name, end := range map[string]func(*harness.Broker){"stop": (*harness.Broker).Stop, "kill": (*harness.Broker).Kill} {
			t.Run(name, func(t *testing.T) {
				broker := harness.Standalone(t, backend.Setting()).Start(t)
				test(t, kafkatest.Dial(t, broker.Addr), func() *kafkatest.Conn {
					end(broker)
					broker.Restart()
					return kafkatest.Dial(t, broker.Addr)
				})
			})
		}
	})
}

// fillSegments appends about 3 MiB from an idempotent producer, under each codec in turn. The batch at
// offset 3n has times from kafkatest.Timestamp+10n on, and its largest time is not its last.
func fillSegments(conn *kafkatest.Conn, topic kafkatest.Topic, batches int) {
	producer := conn.NewProducerID()
	for i := range batches {
		first := kafkatest.Timestamp + 10*int64(i)
		batch := kafkatest.Timed(first, first+5, first+2).Compressed(kafkatest.Codecs[i%len(kafkatest.Codecs)])
		batch.Records[0].Value = kafkatest.Noise(3<<20/batches + i)
		conn.Append(topic, 0, batch.From(producer, 0, int32(3*i)))
	}
}

func TestRecordsSurviveARestart(t *testing.T) {
	const batches = 60
	afterEachEnding(t, func(t *testing.T, conn *kafkatest.Conn, restart func() *kafkatest.Conn) {
		topic := conn.CreateTopic("events", 1, smallSegments)
		fillSegments(conn, topic, batches)
		before := conn.ReadAll(topic, 0)

		conn = restart()
		if after := conn.ReadAll(topic, 0); len(after) != batches || !reflect.DeepEqual(before, after) {
			t.Fatalf("wrote %d batches and read %d; after the restart there are %d, or they differ", batches, len(before), len(after))
		}
		for i := range int64(batches) {
			if got := conn.Offset(topic, 0, kafkatest.Timestamp+10*i+1); got != 3*i+1 {
				t.Errorf("the time of offset %d leads to offset %d", 3*i+1, got)
			}
		}
		if got := conn.Append(topic, 0, kafkatest.Values("next")); got != 3*batches {
			t.Errorf("the next record got offset %d, want %d", got, 3*batches)
		}
	})
}

func TestTopicsSurviveARestart(t *testing.T) {
	afterEachEnding(t, func(t *testing.T, conn *kafkatest.Conn, restart func() *kafkatest.Conn) {
		conn.Append(conn.CreateTopic("reused", 1), 0, kafkatest.Values("of the deleted topic"))
		conn.CreateTopic("deleted", 1)
		deletion := kmsg.NewPtrDeleteTopicsRequest()
		deletion.Version, deletion.TopicNames = 5, []string{"reused", "deleted"}
		conn.Do(deletion)
		topic := conn.CreateTopic("reused", 3, "max.message.bytes=500")
		before := conn.Do(kafkatest.MetadataRequest(12)).(*kmsg.MetadataResponse)

		conn = restart()
		after := conn.Do(kafkatest.MetadataRequest(12)).(*kmsg.MetadataResponse)
		if *after.ClusterID != *before.ClusterID {
			t.Errorf("the cluster id went from %s to %s", *before.ClusterID, *after.ClusterID)
		}
		if len(after.Topics) != 1 || after.Topics[0].TopicID != topic.ID || len(after.Topics[0].Partitions) != 3 {
			t.Fatalf("topics before: %+v\nafter: %+v", before.Topics, after.Topics)
		}
		if values := valuesOf(t, conn, topic, 0); len(values) > 0 {
			t.Errorf("the new topic holds %q", values)
		}
		requireRefusal(t, conn, topic, kafkatest.Sized(501), kerr.MessageTooLarge)
	})
}

// A producer has up to five batches in flight, and may retry them all. Apache Kafka fails this test: its
// snapshots keep only the last batch.
func TestIdempotenceSurvivesARestart(t *testing.T) {
	afterEachEnding(t, func(t *testing.T, conn *kafkatest.Conn, restart func() *kafkatest.Conn) {
		topic := conn.CreateTopic("events", 1, smallSegments)
		producer := conn.NewProducerID()
		numbered := func(sequence int32) kafkatest.Batch { return kafkatest.Sized(400_000).From(producer, 1, sequence) }
		for sequence := range int32(6) { // two to a segment, so the last five span three
			conn.Append(topic, 0, numbered(sequence))
		}

		conn = restart()
		for sequence := int32(1); sequence <= 6; sequence++ { // five retries and a new batch
			if got := conn.Append(topic, 0, numbered(sequence)); got != int64(sequence) {
				t.Errorf("sequence %d got offset %d", sequence, got)
			}
		}
		requireRefusal(t, conn, topic, numbered(8), kerr.OutOfOrderSequenceNumber)
		requireRefusal(t, conn, topic, kafkatest.Values("old epoch").From(producer, 0, 7), kerr.InvalidProducerEpoch)
		if conn.NewProducerID() == producer {
			t.Errorf("producer id %d was granted again", producer)
		}
	})
}

func requireRefusal(t *testing.T, conn *kafkatest.Conn, topic kafkatest.Topic, batch kafkatest.Batch, want *kerr.Error) {
	t.Helper()
	result := conn.Do(kafkatest.ProduceRequest(12, topic, 0, batch.Bytes())).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	if result.ErrorCode != want.Code {
		t.Errorf("got error %d, want %s", result.ErrorCode, want.Message)
	}
}

func TestACleanStopTrimsFilesAndDoesNotWaitForClients(t *testing.T) {
	const batches = 60
	harness.OnEachBackend(t, func(t *testing.T, backend harness.Backend) {
		broker := harness.Standalone(t, backend.Setting()).Start(t)
		conn := kafkatest.Dial(t, broker.Addr)
		topic := conn.CreateTopic("events", 1, smallSegments)
		fillSegments(conn, topic, batches)
		endless := kafkatest.FetchRequest(12, topic, 0, 3*batches)
		endless.MaxWaitMillis = int32(2 * kafkatest.Patience.Milliseconds())
		conn.Send(endless)
		stalled := kafkatest.Dial(t, broker.Addr)
		stalled.SendRaw(stalled.Frame(endless)[:20])
		broker.Stop()

		stored := 0
		for _, path := range broker.Files(topic.Name, 0, ".log") {
			data, err := os.ReadFile(path)
			must(t, err)
			whole, rest, err := kafkatest.SplitBatches(data)
			if err != nil || len(rest) > 0 {
				t.Errorf("%s has %d bytes after its last batch: %v", path, len(rest), err)
			}
			stored += len(whole)
		}
		if stored != batches {
			t.Errorf("the files hold %d batches, want %d", stored, batches)
		}
		for suffix, entryBytes := range map[string]int64{".index": 8, ".timeindex": 12} {
			var total int64
			for _, path := range broker.Files(topic.Name, 0, suffix) {
				info, err := os.Stat(path)
				must(t, err)
				total += info.Size()
			}
			if total == 0 || total > batches*entryBytes {
				t.Errorf("the %s files hold %d bytes; want some, and at most one entry for each batch", suffix, total)
			}
		}
	})
}
