package kafkaimport

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"millrace/cmd/millrace/internal/inspect"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/logformat"
	"millrace/server"
)

// These tests make by hand what Kafka cannot be made to leave on demand. The interop tests have its real files.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type kafkaFolder struct {
	t *testing.T
	Options
}

func newKafkaFolder(t *testing.T) *kafkaFolder {
	k := &kafkaFolder{t, Options{Sources: []string{t.TempDir()}, Target: t.TempDir(), NodeID: -1}}
	k.write("meta.properties", []byte("version=1\nnode.id=1\ncluster.id=old\n"))
	k.segment("t-0", 0, at(0, kafkatest.Values("first").Bytes()))
	return k
}

func (k *kafkaFolder) write(name string, content []byte) {
	path := filepath.Join(k.Sources[0], name)
	must(k.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(k.t, os.WriteFile(path, content, 0o644))
}

func (k *kafkaFolder) segment(partition string, base int64, batches ...[]byte) {
	k.write(logformat.Path(partition, base, ".log"), slices.Concat(batches...))
}

// metadata has Kafka know a topic t, with so many partitions.
func (k *kafkaFolder) metadata(partitions int32, settings ...string) {
	id := [16]byte{1}
	values := []string{string(kbin.AppendUuid(kbin.AppendCompactString([]byte{1, topicRecord, 0}, "t"), id))}
	for index := range partitions {
		values = append(values, partitionValue(id, index, []int32{1}, []int32{1}, nil))
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		values = append(values, string(kbin.AppendCompactString(kbin.AppendCompactString([]byte{1, configRecord, 0, topicResource, 2, 't'}, name), value)))
	}
	k.segment(metadataTopic+"-0", 0, at(0, kafkatest.Values(values...).Bytes()))
}

func at(offset int64, b batch.Batch) []byte {
	b.Place(offset, 5)
	return b
}

func (k *kafkaFolder) serve() (Report, *kafkatest.Conn) {
	report, err := Run(k.t.Context(), k.Options)
	must(k.t, err)
	_, err = inspect.Verify([]string{k.Target}, func(f inspect.Finding) { k.t.Error(f) })
	must(k.t, err)
	return report, k.start()
}

func (k *kafkaFolder) start() *kafkatest.Conn {
	broker, err := server.Start(server.Config{
		Settings: map[string]string{"log.dirs": k.Target, "listeners": "PLAINTEXT://127.0.0.1:0", "admin.listener": ""}, Logger: slog.New(slog.DiscardHandler),
	})
	must(k.t, err)
	k.t.Cleanup(func() { must(k.t, broker.Close()) })
	return kafkatest.Dial(k.t, broker.Addr())
}

func requireRecords(t *testing.T, conn *kafkatest.Conn, partition int32, want string) {
	t.Helper()
	var got []string
	for _, b := range conn.ReadAll(conn.AwaitTopic("t"), partition) {
		records, err := kafkatest.RecordsOf(b)
		must(t, err)
		for _, r := range records {
			got = append(got, fmt.Sprintf("%d=%s", b.FirstOffset+int64(r.OffsetDelta), r.Value))
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("partition %d holds %q, want %q", partition, got, want)
	}
}

func TestOldMessagesGapsAndLeftovers(t *testing.T) {
	k := newKafkaFolder(t)
	message := func(magic int8, offset int64, value string) []byte {
		return kafkatest.Message{Magic: magic, Offset: offset, Timestamp: kafkatest.Timestamp, Value: []byte(value)}.Bytes()
	}
	wrapper := func(magic int8, offset int64, set ...[]byte) []byte {
		m := kafkatest.Wrapper(magic, kafkatest.Gzip, slices.Concat(set...))
		m.Offset = offset
		return m.Bytes()
	}
	k.segment("t-0", 0, message(0, 1, "a"), wrapper(0, 5, message(0, 3, "b"), message(0, 5, "c")), wrapper(1, 9, message(1, 0, "d"), message(1, 2, "e")))
	k.segment("t-0", 20)
	k.segment("t-0", 1<<33, at(1<<33+1, kafkatest.Values("far").Bytes()), at(1<<33+2, kafkatest.Values("torn").Bytes())[:40])
	k.write("t-0/00000000000000000000.log.cleaned", []byte("unfinished"))
	k.segment("t-0.0123-delete", 0, []byte("deleted"))
	k.segment("t-0.0123-future", 0, []byte("moving"))
	k.segment("t-1", 0, at(0, kafkatest.Values("last").Bytes()))
	k.segment("t-1", 50)
	k.segment("t-2", 70)

	report, conn := k.serve()
	requireRecords(t, conn, 0, "1=a 3=b 5=c 7=d 9=e 8589934593=far")
	requireRecords(t, conn, 1, "0=last")
	for partition, end := range []int64{1<<33 + 2, 50, 70} {
		if offset := conn.Append(conn.AwaitTopic("t"), int32(partition), kafkatest.Values("new")); offset != end {
			t.Errorf("partition %d goes on at %d, not %d", partition, offset, end)
		}
	}
	if notes := strings.Join(report.Notes, "\n"); !strings.Contains(notes, "settings are unknown") || !strings.Contains(notes, "cut the last write short") {
		t.Errorf("the notes are:\n%s", notes)
	}
	if got := conn.Setting(kmsg.ConfigResourceTypeTopic, "t", "retention.ms"); !strings.HasPrefix(got, "-1 ") {
		t.Errorf("retention.ms is %s", got)
	}
}

// The first release's import made no folder for an empty partition.
func TestAnImportedPartitionWithoutAFolderIsNotTakenForLost(t *testing.T) {
	k := newKafkaFolder(t)
	k.metadata(2)
	k.Partial = true
	k.segment("t-0", 0, at(0, kafkatest.Values("a").Bytes()))
	_, err := Run(t.Context(), k.Options)
	must(t, err)
	must(t, os.Remove(filepath.Join(k.Target, "t-1", logformat.TopicIDFile)))
	must(t, os.Remove(filepath.Join(k.Target, "t-1")))
	conn := k.start()
	if got := conn.Append(conn.AwaitTopic("t"), 1, kafkatest.Values("new")); got != 0 {
		t.Errorf("the first record has offset %d", got)
	}
}

func TestOpenTransactionsEndAsKafkaHadDecided(t *testing.T) {
	const decided, undecided = 1 << 32, 8
	k := newKafkaFolder(t)
	k.metadata(2, "cleanup.policy=delete", "no.such.setting=1")
	k.Partial = true
	inTransaction := func(id int64, key, value []byte) []byte {
		b := kafkatest.Batch{Records: []kafkatest.Record{{Key: key, Value: value, Timestamp: kafkatest.Timestamp}}}.From(id, 0, 0)
		b.EditHeader = func(header *kmsg.RecordBatch) { header.Attributes |= kafkatest.TransactionalBit }
		return b.Bytes()
	}
	commit := func(id, offset int64) []byte {
		return inTransaction(id, (&kmsg.OffsetCommitKey{Version: 1, Group: "g", Topic: "t"}).AppendTo(nil), (&kmsg.OffsetCommitValue{Version: 3, Offset: offset}).AppendTo(nil))
	}
	k.segment("t-0", 0, at(0, inTransaction(decided, nil, nil)), at(1, inTransaction(undecided, nil, nil)))
	k.segment(offsetsTopic+"-3", 0, at(0, commit(decided, 1)), at(1, commit(undecided, 2)))
	k.segment(transactionsTopic+"-0", 0, at(0, kafkatest.Values(string((&kmsg.TxnMetadataValue{ProducerID: decided, State: prepareCommit}).AppendTo(nil))).Bytes()))

	report, conn := k.serve()
	topic := conn.AwaitTopic("t")
	fetch := kafkatest.FetchRequest(12, topic, 0, 0)
	fetch.IsolationLevel = 1
	got := conn.Do(fetch).(*kmsg.FetchResponse).Topics[0].Partitions[0]
	if got.LastStableOffset != 4 || len(got.AbortedTransactions) != 1 || got.AbortedTransactions[0].ProducerID != undecided {
		t.Errorf("stable up to %d, with the aborted transactions %v", got.LastStableOffset, got.AbortedTransactions)
	}
	if conn.AwaitCoordinator("g"); conn.Committed("g", topic, 0)[0] != 1 {
		t.Errorf("the group is at %v", conn.Committed("g", topic, 0))
	}
	if id := conn.NewProducerID(); id <= decided {
		t.Errorf("producer id %d was handed out", id)
	}
	if conn.Append(topic, 1, kafkatest.Values("new")) != 0 || conn.ReadAll(topic, 1)[0].PartitionLeaderEpoch <= 9 {
		t.Error("the missing partition does not start empty, and above Kafka's leader epoch")
	}
	for _, want := range []string{"no.such.setting", "t-1; they start empty", "retention.ms is now -1 on t"} {
		if notes := strings.Join(report.Notes, "\n"); !strings.Contains(notes, want) {
			t.Errorf("no note of %q in:\n%s", want, notes)
		}
	}
}

func TestRefusalsLeaveNothing(t *testing.T) {
	for want, prepare := range map[string]func(*kafkaFolder){
		"no meta.properties":  func(k *kafkaFolder) { k.Sources[0] = k.t.TempDir() },
		"each once":           func(k *kafkaFolder) { k.Sources = append(k.Sources, k.Sources[0]) },
		"is not empty":        func(k *kafkaFolder) { k.Target = filepath.Dir(k.Target) },
		"no such topic":       func(k *kafkaFolder) { k.Topics = []string{"u"} },
		"partitions t-1, t-2": func(k *kafkaFolder) { k.metadata(3) },
		"tiered storage":      func(k *kafkaFolder) { k.metadata(1, "remote.storage.enable=true") },
		"of a compaction":     func(k *kafkaFolder) { k.write("t-0/00000000000000000000.log.swap", nil) },
		"0.log at byte 0":     func(k *kafkaFolder) { k.segment("t-1", 0, []byte("junk"), at(1, kafkatest.Values("x").Bytes())) },
		"inside the source": func(k *kafkaFolder) {
			link := filepath.Join(k.t.TempDir(), "link")
			must(k.t, os.Symlink(filepath.Join(k.Sources[0], "t-0"), link))
			k.Target = filepath.Join(link, "new", "data")
		},
		"is running": func(k *kafkaFolder) {
			file, err := os.Create(filepath.Join(k.Sources[0], ".lock"))
			must(k.t, err)
			k.t.Cleanup(func() { _ = file.Close() })
			must(k.t, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
		},
	} {
		t.Run(want, func(t *testing.T) {
			k := newKafkaFolder(t)
			target := k.Target
			prepare(k)
			before := kafkatest.Fingerprint(t, k.Sources[0])
			if _, err := Run(t.Context(), k.Options); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
			if left, _ := os.ReadDir(target); len(left) > 0 || kafkatest.Fingerprint(t, k.Sources[0]) != before {
				t.Errorf("the source has changed, or the target holds %v", left)
			}
		})
	}
}

func TestAnInterruptedImportServesNothing(t *testing.T) {
	k := newKafkaFolder(t)
	k.segment("t-1", 0, at(0, kafkatest.Values("second").Bytes()))
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	asIfKilled := t.TempDir()
	k.Copying = func(partition string) {
		if partition == "t-1" {
			must(t, os.CopyFS(asIfKilled, os.DirFS(k.Target)))
			interrupt()
		}
	}
	_, err := Run(ctx, k.Options)
	if left, _ := os.ReadDir(k.Target); err == nil || len(left) > 0 {
		t.Errorf("got %v, and the target holds %v", err, left)
	}
	if _, err := datadir.Open(asIfKilled, 1, ""); err == nil || !strings.Contains(err.Error(), "did not finish") {
		t.Errorf("a half-filled folder gives %v", err)
	}
}
