//go:build interop

package test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

// Java has an epoch for each transaction, and librdkafka speaks the older protocol.
func TestTransactionsWithJava(t *testing.T) {
	kafka := harness.Kafka(t)
	testCopier(t, func(t *testing.T, args ...string) *exec.Cmd {
		program := kafka.Command(programContext(t), "testdata/Transactions.java", args...)
		program.Env = append(os.Environ(), "JDK_JAVA_OPTIONS=-XX:TieredStopAtLevel=1")
		return program
	})
}

func TestTransactionsWithLibrdkafka(t *testing.T) {
	testCopier(t, func(t *testing.T, args ...string) *exec.Cmd { return script(t, "transactions.py", args...) })
}

// testCopier runs a program that copies each record of "input" to both partitions of "output", in a transaction with
// its offset, after an aborted one with a wrong offset. Then the program leaves a transaction open, starts a successor,
// prints "fenced" if the commit is refused, and has the successor commit "last". At the end it prints what it can read.
func testCopier(t *testing.T, prepare func(t *testing.T, args ...string) *exec.Cmd) {
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			broker := harness.Standalone(t, "group.initial.rebalance.delay.ms=0").Start(t)
			conn, values := kafkatest.Dial(t, broker.Addr), []string{"a", "b", "c", "d", "e"}
			input, output := conn.CreateTopic("input", 1), conn.CreateTopic("output", 2)
			conn.Append(input, 0, kafkatest.Values(values...))

			printed := map[string][]string{}
			for line := range strings.Lines(run(t, prepare(t, broker.Addr, fmt.Sprint(len(values)), protocol), "")) {
				fields := strings.Fields(line)
				printed[fields[0]] = append(printed[fields[0]], fields[1:]...)
			}
			if _, fenced := printed["fenced"]; !fenced {
				t.Error("the fenced producer could commit")
			}
			for partition := range int32(2) {
				if got, want := printed[fmt.Sprint(partition)], slices.Concat(values, []string{"last"}); !slices.Equal(got, want) {
					t.Errorf("partition %d: read %q, want %q", partition, got, want)
				}
				if stored := valuesOf(t, conn, output, partition); !slices.Contains(stored, "aborted") || !slices.Contains(stored, "zombie") {
					t.Errorf("partition %d had nothing to skip: %q", partition, stored)
				}
			}
			if got := conn.Committed("copiers", input, 0); !slices.Equal(got, []int64{int64(len(values))}) {
				t.Errorf("the group has committed %v, want %d", got, len(values))
			}
		})
	}
}

func requireStored(t *testing.T, conn *kafkatest.Conn, req *kmsg.ProduceRequest) {
	t.Helper()
	code := kerr.ConcurrentTransactions.Code
	kafkatest.Eventually(t, "the transaction before has ended", func() bool {
		code = conn.Do(req).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode
		return code != kerr.ConcurrentTransactions.Code
	})
	must(t, kerr.ErrorForCode(code))
}

func TestKafkasToolAbortsAHangingTransaction(t *testing.T) {
	// Without verification, a batch for a partition that was never added is stored, and no marker follows.
	broker := harness.Standalone(t, "transaction.partition.verification.enable=false").Start(t)
	conn := kafkatest.Dial(t, broker.Addr)
	topic, careless, careful := conn.CreateTopic("events", 2), conn.NewTransactor("careless"), conn.NewTransactor("careful")
	conn.Append(topic, 0, kafkatest.Values("before"))
	requireStored(t, conn, careless.Produce(9, topic, 0, 0, kafkatest.Values("hanging"))) // an hour ago, by its timestamp
	conn.Append(topic, 0, kafkatest.Values("held up"))
	requireStored(t, conn, careful.Produce(12, topic, 1, 0, kafkatest.Values("open")))
	tool := func(args ...string) string {
		t.Helper()
		return run(t, javaTool(programContext(t), t, "TransactionsCommand", broker.Addr, args...), "")
	}
	committed := func() kmsg.FetchResponseTopicPartition {
		req := kafkatest.FetchRequest(12, topic, 0, 0)
		req.IsolationLevel = 1
		return conn.Do(req).(*kmsg.FetchResponse).Topics[0].Partitions[0]
	}

	requireMatches(t, tool("list"), fmt.Sprintf(`careless\s+1\s+%d\s+Empty`, careless.ID), fmt.Sprintf(`careful\s+1\s+%d\s+Ongoing`, careful.ID))
	requireMatches(t, tool("describe", "--transactional-id", "careful"), fmt.Sprintf(`careful\s+%d\s+0\s+Ongoing\s+600000\s+\d{13}\s+\d+\s+events-1`, careful.ID))
	requireMatches(t, tool("describe-producers", "--topic", "events", "--partition", "0"), fmt.Sprintf(`(?m)^%d\s+0\s+-1\s+0\s+%d\s+1\s*$`, careless.ID, kafkatest.Timestamp))
	hanging := tool("find-hanging", "--broker-id", "1")
	requireMatches(t, hanging, fmt.Sprintf(`\nevents\s+0\s+%d\s+0\s+-1\s+1\s.*\n$`, careless.ID))
	if strings.Count(hanging, "events") != 1 || committed().LastStableOffset != 1 {
		t.Fatalf("the last stable offset is %d, and the tool finds:\n%s", committed().LastStableOffset, hanging)
	}

	tool("abort", "--topic", "events", "--partition", "0", "--start-offset", "1")
	after := committed()
	if aborted := after.AbortedTransactions; after.LastStableOffset != 4 || len(aborted) != 1 || aborted[0].ProducerID != careless.ID || aborted[0].FirstOffset != 1 {
		t.Errorf("after the abort, the last stable offset is %d and the aborted transactions are %+v", after.LastStableOffset, aborted)
	}
}

func TestKafkasDumpToolAcceptsTransactionsAndCompaction(t *testing.T) {
	broker := harness.Standalone(t, "log.cleaner.backoff.ms=50", "transaction.state.log.num.partitions=1").Start(t)
	conn := kafkatest.Dial(t, broker.Addr)
	compacted := conn.CreateTopic("compacted", 1, smallSegments, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")
	plain, producer := conn.CreateTopic("plain", 1), conn.NewTransactor("dumped")
	const rounds = 24
	for round := range rounds + 1 {
		batch := kafkatest.Values(string(kafkatest.Noise(100<<10)), string(kafkatest.Noise(5<<10)), "") // what is kept earns an index entry
		batch.Records[0].Key, batch.Records[1].Key = []byte("same"), fmt.Append(nil, "key", round)
		batch.Records[2].Key, batch.Records[2].Value = []byte("deleted"), nil
		requireStored(t, conn, producer.Produce(12, compacted, 0, 0, batch.Compressed([]kafkatest.Codec{kafkatest.None, kafkatest.Gzip, kafkatest.Zstd}[round%3])))
		requireStored(t, conn, producer.Produce(12, plain, 0, 0, kafkatest.Values("value")))
		if round < rounds { // the last stays open
			must(t, kerr.ErrorForCode(conn.Do(producer.End(5, round%2 == 0)).(*kmsg.EndTxnResponse).ErrorCode))
			producer.Epoch++
		}
	}
	kafkatest.Eventually(t, "the first record is compacted away", func() bool { return conn.ReadAll(compacted, 0)[0].NumRecords < 3 })
	broker.Stop()

	files := func(topic string, suffixes ...string) (paths []string) {
		for _, suffix := range suffixes {
			paths = append(paths, broker.Files(topic, 0, suffix)...)
		}
		return paths
	}
	abortedLine := regexp.MustCompile(`^version: 0 producerId: \d+ firstOffset: \d+ lastOffset: \d+ lastStableOffset: \d+$`)
	gapLine := regexp.MustCompile(`^  \d+ is followed by \d+$`)
	requireNoComplaint := func(output dumpOutput, expected ...*regexp.Regexp) {
		t.Helper()
		for line := range strings.SplitSeq(output.complaints(), "\n") {
			if line != "" && !slices.ContainsFunc(expected, func(pattern *regexp.Regexp) bool { return pattern.MatchString(line) }) {
				t.Errorf("DumpLogSegments objects: %s", line)
			}
		}
	}

	output := dump(t, files(plain.Name, ".log", ".txnindex", ".snapshot"))
	requireNoComplaint(output, abortedLine)
	requireMatches(t, string(output), "endTxnMarker: COMMIT", "endTxnMarker: ABORT", "firstOffset: 2 lastOffset: 3 lastStableOffset: 4\n",
		fmt.Sprintf(`producerId: %d producerEpoch: %d .*currentTxnFirstOffset: OptionalLong\[%d\]`, producer.ID, rounds, 2*rounds))
	if got := len(output.linesMatching(abortedLine)); got != rounds/2 {
		t.Errorf("the index has %d aborted transactions, want %d", got, rounds/2)
	}

	output = dump(t, files(compacted.Name, ".log", ".index", ".timeindex", ".txnindex", ".snapshot"))
	requireNoComplaint(output, abortedLine, gapLine)
	requireMatches(t, string(output), `(?m)^baseOffset: 0 lastOffset: 2 count: 1 `, `(?m)^\| offset: 1 `, `is followed by`)

	output = dump(t, files("__transaction_state", ".log"), "--transaction-log-decoder")
	requireNoComplaint(output)
	requireMatches(t, string(output), `"transactionalId":"dumped"`, `"transactionStatus":"Ongoing","transactionPartitions":\[\{"topic":"compacted","partitionIds":\[0\]\},\{"topic":"plain"`,
		`"CompleteCommit"`, `"CompleteAbort"`, `"clientTransactionVersion":2`)
}
