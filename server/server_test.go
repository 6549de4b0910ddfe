package server_test

import (
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
	"millrace/server"
)

// configure describes a broker on a free port with a new folder. Settings are written key=value.
func configure(t testing.TB, settings ...string) server.Config {
	config := server.Config{
		Settings: map[string]string{"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": t.TempDir(), "admin.listener": ""},
		Logger:   slog.New(slog.DiscardHandler),
	}
	if test, ok := t.(*testing.T); ok {
		config.Logger = slog.New(slog.NewTextHandler(test.Output(), nil))
	}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		config.Settings[key] = value
	}
	return config
}

// start runs a broker until the test ends.
func start(t testing.TB, settings ...string) *server.Broker {
	t.Helper()
	broker, err := server.Start(configure(t, settings...))
	return keepRunning(t, broker, err)
}

// keepRunning takes the outcome of a start, and stops the broker when the test ends.
func keepRunning(t testing.TB, broker *server.Broker, err error) *server.Broker {
	t.Helper()
	if err != nil && strings.Contains(err.Error(), "io_uring cannot start") && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stop(t, broker) })
	return broker
}

func stop(t testing.TB, broker *server.Broker) {
	t.Helper()
	if err := broker.Close(); err != nil {
		t.Error(err)
	}
}

var backends = []string{"io_uring", "epoll"}

func onEachBackend(t *testing.T, test func(*testing.T, *server.Broker), settings ...string) {
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) { test(t, start(t, append(settings, "network.backend="+backend)...)) })
	}
}

func produced(response kmsg.Response) kmsg.ProduceResponseTopicPartition {
	return response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

func fetched(response kmsg.Response) kmsg.FetchResponseTopicPartition {
	return response.(*kmsg.FetchResponse).Topics[0].Partitions[0]
}

func longPoll(topic kafkatest.Topic, offset int64) *kmsg.FetchRequest {
	request := kafkatest.FetchRequest(12, topic, 0, offset)
	request.MinBytes, request.MaxWaitMillis = 1, 3_600_000
	return request
}

func TestCloseFreesThePortAndTheFolderAndKeepsTheRecords(t *testing.T) {
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) {
			same := []string{"log.dirs=" + t.TempDir(), "network.backend=" + backend, "listeners=PLAINTEXT://" + kafkatest.ClaimAddr(t)}
			first := start(t, same...)
			conn := kafkatest.Dial(t, first.Addr())
			topic := conn.CreateTopic("t", 1)
			conn.Append(topic, 0, kafkatest.Values("kept"))
			conn.Send(longPoll(topic, 1))
			stop(t, first)
			// The stop may come before or after the fetch was read.
			if response, err := conn.TryReceive(); err == nil && fetched(response).ErrorCode != int16(errcode.NotLeaderOrFollower) {
				t.Errorf("the parked fetch got code %d", fetched(response).ErrorCode)
			}

			conn = kafkatest.Dial(t, start(t, same...).Addr())
			conn.Append(topic, 0, kafkatest.Values("new"))
			if batches := conn.ReadAll(topic, 0); len(batches) != 2 || batches[0].PartitionLeaderEpoch >= batches[1].PartitionLeaderEpoch {
				t.Errorf("after the restart the log is %+v", batches)
			}
		})
	}
}

func TestAClientAheadOfAnOldEpochIsToldWhereItEnded(t *testing.T) {
	dir := "log.dirs=" + t.TempDir()
	first := start(t, dir)
	conn := kafkatest.Dial(t, first.Addr())
	topic := conn.CreateTopic("t", 1)
	conn.Append(topic, 0, kafkatest.Values("a", "b"))
	stop(t, first)

	conn = kafkatest.Dial(t, start(t, dir).Addr())
	conn.Append(topic, 0, kafkatest.Values("c", "d"))
	request := longPoll(topic, 3)
	request.Topics[0].Partitions[0].LastFetchedEpoch = 0
	if got := fetched(conn.Do(request)); got.DivergingEpoch.Epoch != 0 || got.DivergingEpoch.EndOffset != 2 || len(got.RecordBatches) > 0 {
		t.Errorf("got %+v", got)
	}
	request.Topics[0].Partitions[0].CurrentLeaderEpoch = 0
	if got := fetched(conn.Do(request)); got.ErrorCode != int16(errcode.FencedLeaderEpoch) {
		t.Errorf("a stale leader epoch got code %d", got.ErrorCode)
	}
}

func TestATopicMadeAgainStartsEmpty(t *testing.T) {
	conn := kafkatest.Dial(t, start(t).Addr())
	for range 3 {
		topic := conn.CreateTopic("t", 2)
		if offset := conn.Append(topic, 1, kafkatest.Values("v")); offset != 0 {
			t.Fatalf("the first record has offset %d", offset)
		}
		if got := conn.Do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}}).(*kmsg.DeleteTopicsResponse).Topics[0]; got.ErrorCode != 0 {
			t.Fatalf("the deletion got code %d", got.ErrorCode)
		}
	}
}

func TestDescribeLogDirsCountsBatchesAndNotReservedRoom(t *testing.T) {
	dir := t.TempDir()
	describe := func(conn *kafkatest.Conn, topics ...kmsg.DescribeLogDirsRequestTopic) (sizes []int64) {
		described := conn.Do(&kmsg.DescribeLogDirsRequest{Version: 4, Topics: topics}).(*kmsg.DescribeLogDirsResponse).Dirs[0]
		if described.Dir != dir || described.UsableBytes <= 0 || described.TotalBytes < described.UsableBytes {
			t.Errorf("the folder is described as %+v", described)
		}
		for _, p := range described.Topics[0].Partitions {
			sizes = append(sizes, p.Size)
		}
		return sizes
	}
	first := start(t, "log.dirs="+dir)
	conn := kafkatest.Dial(t, first.Addr())
	topic := conn.CreateTopic("t", 2, "segment.bytes=1048576")
	for range 3 {
		conn.Append(topic, 1, kafkatest.Sized(600_000))
	}
	if sizes := describe(conn); !slices.Equal(sizes, []int64{0, 1_800_000}) {
		t.Errorf("the sizes are %v", sizes)
	}
	stop(t, first)
	conn = kafkatest.Dial(t, start(t, "log.dirs="+dir).Addr())
	if sizes := describe(conn, kmsg.DescribeLogDirsRequestTopic{Topic: "t", Partitions: []int32{1, 7}}); !slices.Equal(sizes, []int64{1_800_000}) {
		t.Errorf("after a restart, the sizes are %v", sizes)
	}
}
