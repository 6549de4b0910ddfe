package test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/storage/journal"
	"millrace/test/internal/harness"
)

var writeFolder = flag.String("write-folder", "", "archive a data folder of today's format in this new `file`")

// The archive of a format that has been released must never be replaced. A new format gets one of its own.
const (
	storedFolder        = "testdata/data-folder-1.zip"
	storedFolderFormat2 = "testdata/data-folder-2.zip"
)

var (
	storedUser     = kafkatest.User{Mechanism: kafkatest.Scram256, Name: "reader", Password: "a password for tests"}
	storedSettings = []string{
		"offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS",
	}
)

// storedAddress is what the archive of format 2 was last advertised as. Its broker did not stop cleanly, so at
// any other address a start would first try to reach that one.
const storedAddress = "advertised.listeners=PLAINTEXT://stored.invalid:9092"

const hostileValue = "\x1b[2J\u009b\xff\n"

func TestWriteDataFolder(t *testing.T) {
	if *writeFolder == "" {
		t.Skip("only for -write-folder")
	}
	launch := harness.Standalone(t, storedSettings...).With("log.cleaner.backoff.ms=10")
	broker := launch.Start(t)
	conn := kafkatest.Dial(t, broker.Addr)
	topic := conn.CreateTopic("orders", 2, "retention.ms=-1", "max.message.bytes=5000")
	conn.Append(topic, 1, kafkatest.Values("plain", hostileValue).Compressed(kafkatest.Zstd))
	for _, outcome := range []string{"aborted", "committed"} {
		x := conn.NewTransactor("writer")
		conn.Do(x.Add(3, topic, 0))
		conn.Do(x.Produce(9, topic, 0, 0, kafkatest.Values(outcome)))
		conn.Do(x.End(3, outcome == "committed"))
	}
	kafkatest.Eventually(t, "the markers are written", func() bool { return conn.Offset(topic, 0, -1) == 4 })
	conn.AwaitCoordinator("billing")
	conn.Do(kafkatest.OffsetCommitRequest(8, "billing", topic, 1, 2))
	conn.StoreUser(storedUser)
	conn.Grant(kafkatest.Allow("*", kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, "orders"))
	writeWhatFormat2Adds(t, conn)
	broker.Stop()
	leaveRecordsInTheJournal(t, launch.With(storedAddress).Start(t))

	must(t, os.RemoveAll(filepath.Join(launch.DataDir(), "ballast")))
	file, err := os.OpenFile(*writeFolder, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, archive.AddFS(os.DirFS(launch.DataDir())))
	must(t, archive.Close())
	must(t, file.Close())
}

// writeWhatFormat2Adds leaves a log that has lost a tombstone, and metadata of level 2 both in a snapshot and behind it.
func writeWhatFormat2Adds(t *testing.T, conn *kafkatest.Conn) {
	compacted := conn.CreateTopic("balances", 1, "cleanup.policy=compact", "delete.retention.ms=0", "preallocate=false")
	for _, record := range []kafkatest.Record{{Key: []byte("gone"), Value: []byte("1")}, {Key: []byte("gone")}, {Key: []byte("kept"), Value: []byte("2")}} {
		record.Timestamp = kafkatest.Timestamp
		conn.Append(compacted, 0, kafkatest.Batch{Records: []kafkatest.Record{record}})
	}
	kafkatest.Eventually(t, "the tombstone is gone", func() bool { return slices.Equal(keysOf(t, conn, compacted), []string{"kept"}) })
	for i := range 140 {
		conn.Configure(kmsg.ConfigResourceTypeTopic, "balances", fmt.Sprint("file.delete.delay.ms=", i))
	}
}

// journaledValues are those of the stored topic "payments". Its segment has the first, and half of the second.
var journaledValues = []string{"synced", "torn", "journaled", "journaled too"}

// leaveRecordsInTheJournal kills a broker, and leaves its folder as a power cut may.
func leaveRecordsInTheJournal(t *testing.T, broker *harness.Broker) {
	conn := kafkatest.Dial(t, broker.Addr)
	topic := conn.CreateTopic("payments", 1, "retention.ms=-1")
	for _, value := range journaledValues {
		conn.Append(topic, 0, kafkatest.Values(value))
	}
	broker.Kill()
	data := broker.Launch.DataDir()
	if got := journaledOffsets(t, data); !slices.Equal(got, []int64{1, 2, 3}) {
		t.Fatalf("the journal has the offsets %v", got)
	}
	editFile(t, broker.Files("payments", 0, ".log")[0], func(content []byte) []byte {
		clear(content[len(kafkatest.Values(journaledValues[0]).Bytes())+40:])
		return content
	})
	editFile(t, filepath.Join(data, "run.json"), func(content []byte) []byte {
		return regexp.MustCompile(`"boot_id": "[^"]*"`).ReplaceAll(content, []byte(`"boot_id": "an earlier boot"`))
	})
}

// journaledOffsets returns those at which the entries of a folder's journal begin.
func journaledOffsets(t *testing.T, dataDir string) (offsets []int64) {
	t.Helper()
	contents, err := journal.Read(dataDir)
	must(t, err)
	for _, entries := range contents.Entries {
		for _, entry := range entries {
			offsets = append(offsets, entry.From)
		}
	}
	must(t, contents.Close())
	slices.Sort(offsets)
	return offsets
}

func keysOf(t *testing.T, conn *kafkatest.Conn, topic kafkatest.Topic) (keys []string) {
	t.Helper()
	for _, b := range conn.ReadAll(topic, 0) {
		records, err := kafkatest.RecordsOf(b)
		must(t, err)
		for _, record := range records {
			keys = append(keys, string(record.Key))
		}
	}
	return keys
}

func launchOnStoredFolder(t *testing.T, settings ...string) harness.Launch {
	t.Helper()
	return launchOnArchive(t, storedFolder, settings...)
}

func launchOnArchive(t *testing.T, path string, settings ...string) harness.Launch {
	t.Helper()
	launch := harness.Standalone(t, slices.Concat(storedSettings, settings)...)
	if path == storedFolderFormat2 {
		launch = launch.With(storedAddress)
	}
	archive, err := zip.OpenReader(path)
	must(t, err)
	must(t, os.CopyFS(launch.DataDir(), archive))
	must(t, archive.Close())
	return launch
}

func TestADataFolderOfFormat1OpensWhole(t *testing.T) { requireOpensWhole(t, storedFolder) }

func TestADataFolderOfFormat1GetsAJournalOnceItsLevelIsRaised(t *testing.T) {
	launch := launchOnStoredFolder(t)
	data, want := launch.DataDir(), []string{"plain", hostileValue}
	produce := func(broker *harness.Broker, values ...string) {
		conn := kafkatest.Dial(t, broker.Addr)
		for _, value := range values {
			conn.Append(conn.AwaitTopic("orders"), 1, kafkatest.Values(value))
		}
		want = append(want, values...)
	}
	limited := launch.With("feature.level.limit=1").Start(t)
	produce(limited, "a", "b")
	limited.Stop()
	for _, pattern := range []string{journal.FolderName, "*/journal-key-*"} {
		if found, _ := fs.Glob(os.DirFS(data), pattern); len(found) > 0 {
			t.Errorf("at level 1 the folder has %q, which the first release does not know", found)
		}
	}

	broker := launch.Start(t)
	kafkatest.Eventually(t, "the journal is in use", func() bool {
		produce(broker, fmt.Sprint("record ", len(want)))
		return len(journaledOffsets(t, data)) > 0
	})
	broker.Kill()
	last := kafkatest.Values(want[len(want)-1]).Bytes()
	editFile(t, broker.Files("orders", 1, ".log")[0], func(content []byte) []byte {
		return content[:bytes.LastIndex(content, last[batch.HeaderBytes:])]
	})
	broker.Restart()
	conn := kafkatest.Dial(t, broker.Addr)
	if got := valuesOf(t, conn, conn.AwaitTopic("orders"), 1); !slices.Equal(got, want) {
		t.Errorf("read %q, want %q", got, want)
	}
	identity, err := os.ReadFile(filepath.Join(data, "identity.json"))
	must(t, err)
	requireMentions(t, string(identity), `"format_version": 2`)
}

func TestADataFolderOfFormat2OpensWhole(t *testing.T) {
	// It is a copy of what a power cut has left.
	conn := requireOpensWhole(t, storedFolderFormat2, "payments-0", "a data folder is a copy")
	compacted := conn.AwaitTopic("balances")
	if keys, end := keysOf(t, conn, compacted), conn.Offset(compacted, 0, kafkatest.Latest); !slices.Equal(keys, []string{"kept"}) || end != 3 {
		t.Errorf("the compacted topic has the keys %q, and ends at %d", keys, end)
	}
	if got := conn.Setting(kmsg.ConfigResourceTypeTopic, "balances", "file.delete.delay.ms"); got != "139 from DYNAMIC_TOPIC_CONFIG" {
		t.Errorf("file.delete.delay.ms is %s", got)
	}

	if got := valuesOf(t, conn, conn.AwaitTopic("payments"), 0); !slices.Equal(got, journaledValues) {
		t.Errorf("with the journal replayed, the values are %q", got)
	}

	withoutJournal := launchOnArchive(t, storedFolderFormat2)
	must(t, os.RemoveAll(filepath.Join(withoutJournal.DataDir(), journal.FolderName)))
	requireMentions(t, withoutJournal.Start(t).Log(), "a replica has lost records", "payments-0")

	damaged := launchOnArchive(t, storedFolderFormat2)
	must(t, os.Truncate(kafkatest.SegmentPath(filepath.Join(damaged.DataDir(), "orders-1"), 0), 0))
	requireMentions(t, damaged.Start(t).Log(), "a replica has lost records")
}

// requireOpensWhole checks what the archives of all formats hold, and returns a connection to the broker.
func requireOpensWhole(t *testing.T, archive string, dueWarnings ...string) *kafkatest.Conn {
	broker := launchOnArchive(t, archive).Start(t)
	conn := kafkatest.Dial(t, broker.Addr)
	topic := conn.AwaitTopic("orders")
	if got := conn.Setting(kmsg.ConfigResourceTypeTopic, "orders", "max.message.bytes"); got != "5000 from DYNAMIC_TOPIC_CONFIG" {
		t.Errorf("max.message.bytes is %s", got)
	}
	if got := valuesOf(t, conn, topic, 1); !slices.Equal(got, []string{"plain", hostileValue}) {
		t.Errorf("read %q", got)
	}
	fetch := kafkatest.FetchRequest(12, topic, 0, 0)
	fetch.IsolationLevel = 1
	fetched := conn.Do(fetch).(*kmsg.FetchResponse).Topics[0].Partitions[0]
	if fetched.LastStableOffset != 4 || len(fetched.AbortedTransactions) != 1 || fetched.AbortedTransactions[0].FirstOffset != 0 {
		t.Fatalf("stable up to %d, with the aborted transactions %v", fetched.LastStableOffset, fetched.AbortedTransactions)
	}
	if x := conn.NewTransactor("writer"); x.ID != fetched.AbortedTransactions[0].ProducerID || x.Epoch < 2 || conn.NewProducerID() <= x.ID {
		t.Errorf("the transactional id goes on as %+v", x)
	}
	conn.AwaitCoordinator("billing")
	if got := conn.Committed("billing", topic, 0, 1); !slices.Equal(got, []int64{-1, 2}) {
		t.Errorf("the group's offsets are %v", got)
	}
	if got := conn.Do(kafkatest.DescribeACLsRequest(3)).(*kmsg.DescribeACLsResponse).Resources; len(got) != 1 || got[0].ResourceName != "orders" {
		t.Errorf("the ACLs are %+v", got)
	}
	if got := conn.Append(topic, 1, kafkatest.Values("more")); got != 2 {
		t.Errorf("a new record got offset %d", got)
	}
	for line := range strings.Lines(broker.Log()) {
		isDue := slices.ContainsFunc(dueWarnings, func(text string) bool { return strings.Contains(line, text) })
		if strings.Contains(line, "level=WARN") && !isDue || strings.Contains(line, "level=ERROR") {
			t.Errorf("the broker had to mend something: %s", line)
		}
	}

	secured := launchOnArchive(t, archive, "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT", "sasl.enabled.mechanisms="+storedUser.Mechanism).Start(t)
	kafkatest.Dial(t, secured.Addr).As(storedUser)
	return conn
}

func TestANewerDataFolderIsRefusedAndLeftAlone(t *testing.T) {
	launch := launchOnStoredFolder(t)
	editFile(t, filepath.Join(launch.DataDir(), "identity.json"), func(content []byte) []byte {
		return []byte(strings.Replace(string(content), `"format_version": 1`, `"format_version": 3`, 1))
	})
	before := kafkatest.Fingerprint(t, launch.DataDir())
	requireMentions(t, launch.Refused(t), "format version 3", "run a newer millrace")
	if kafkatest.Fingerprint(t, launch.DataDir()) != before {
		t.Error("the folder was changed")
	}
}

func TestLogDumpAndVerify(t *testing.T) {
	data := launchOnStoredFolder(t).DataDir()
	before := kafkatest.Fingerprint(t, data)
	requireMentions(t, succeeds(t, "log", "verify", data), "partitions=4", "damaged=0")
	dumped := succeeds(t, "log", "dump", "--records", data)
	requireMentions(t, dumped, "codec=zstd", "control abort", "control commit", `key=null value="\x1b[2J\u009b\xff\n"`)
	if kafkatest.Fingerprint(t, data) != before {
		t.Error("the folder was changed")
	}
	lines := strings.Split(strings.TrimSpace(succeeds(t, "log", "dump", "--records", "--json", filepath.Join(data, "orders-1"))), "\n")
	var first struct{ Record struct{ Value string } }
	if len(lines) != 3 || json.Unmarshal([]byte(lines[1]), &first) != nil || first.Record.Value != "plain" {
		t.Errorf("dumped %q", lines)
	}

	log := filepath.Join(data, "orders-1", "00000000000000000000.log")
	editFile(t, log, func(content []byte) []byte { content[70] ^= 1; return content })
	for _, command := range []string{"verify", "dump"} {
		stdout, stderr, status := harness.Tool(t, "log", command, data)
		if requireMentions(t, stdout+stderr, "damage: "+log+" at byte 0", "found damage in 1 place"); status == 0 {
			t.Errorf("log %s succeeded", command)
		}
	}
}

func TestLogDumpAndVerifyKnowTheJournal(t *testing.T) {
	data := launchOnArchive(t, storedFolderFormat2).DataDir()
	requireMentions(t, succeeds(t, "log", "verify", data), "torn: ", "payments-0 from offset 1 to 3", "journal_only=3 damaged=0")
	requireMentions(t, succeeds(t, "log", "dump", "--records", filepath.Join(data, "payments-0")), " journal-only\n", `value="journaled too"`)
	requireMentions(t, succeeds(t, "log", "dump", "--json", filepath.Join(data, journal.FolderName)), `"flags":["journal-only"],"partition":"payments-0"`)

	file := journal.FilePaths(data)[0]
	editFile(t, file, func(content []byte) []byte { content[4096+80] ^= 1; return content })
	for _, command := range []string{"verify", "dump"} {
		stdout, stderr, status := harness.Tool(t, "log", command, filepath.Join(data, "orders-0"), filepath.Join(data, "payments-0"))
		if requireMentions(t, stdout+stderr, "damage: "+file+" at byte 4096", "offsets 1 to 1 of", "found damage in"); status == 0 {
			t.Errorf("log %s succeeded", command)
		}
	}
}

func succeeds(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, status := harness.Tool(t, args...)
	if status != 0 {
		t.Fatalf("millrace %q ended with %d:\n%s%s", args, status, stdout, stderr)
	}
	return stdout
}

func editFile(t *testing.T, path string, edit func([]byte) []byte) {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, edit(content), 0o644))
}
