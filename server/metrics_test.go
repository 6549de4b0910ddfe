package server_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/server"
)

const withAdmin = "admin.listener=127.0.0.1:0"

// httpGet takes headers as pairs of a name and a value.
func httpGet(t testing.TB, address, path string, headers ...string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := (&http.Client{Timeout: kafkatest.Patience}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close() //nolint:errcheck // only read
	content, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(content)
}

// series are values by name and labels, without "millrace_".
type series map[string]float64

func scrape(t testing.TB, broker *server.Broker) series {
	t.Helper()
	status, body := httpGet(t, broker.AdminAddr(), "/metrics", "Authorization", "Bearer "+adminToken)
	if status != http.StatusOK {
		t.Fatalf("/metrics answered %d: %s", status, body)
	}
	all := make(series)
	for line := range strings.Lines(body) {
		if line, ours := strings.CutPrefix(strings.TrimSpace(line), "millrace_"); ours {
			end := strings.LastIndexByte(line, ' ')
			value, err := strconv.ParseFloat(line[end+1:], 64)
			if err != nil {
				t.Fatal(err)
			}
			all[line[:end]] = value
		}
	}
	return all
}

// sum adds up the series whose name and labels contain all the parts.
func (s series) sum(parts ...string) (total float64, count int) {
next:
	for name, value := range s {
		for _, part := range parts {
			if !strings.Contains(name, part) {
				continue next
			}
		}
		total, count = total+value, count+1
	}
	return total, count
}

// awaitSeries scrapes until every wanted series has its value.
func awaitSeries(t *testing.T, broker *server.Broker, wanted series) series {
	t.Helper()
	for deadline := time.Now().Add(kafkatest.Patience); ; time.Sleep(50 * time.Millisecond) {
		got, wrong := scrape(t, broker), ""
		for name, want := range wanted {
			if value, present := got[name]; !present || value != want {
				wrong += fmt.Sprintf("\n%s is %v (present: %v), want %v", name, value, present, want)
			}
		}
		if wrong == "" {
			return got
		}
		if time.Now().After(deadline) {
			t.Fatal(wrong)
		}
	}
}

func requireDocumented(t *testing.T, scraped series) {
	t.Helper()
	manual, err := os.ReadFile("../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	labels := regexp.MustCompile(`(_bucket|_sum|_count)?\{.*`)
	for name := range scraped {
		if name = labels.ReplaceAllString(name, ""); !strings.Contains(string(manual), "`"+name+"`") {
			t.Fatalf("the manual does not list %s", name)
		}
	}
}

func commitOffset(t *testing.T, conn *kafkatest.Conn, group string, topic kafkatest.Topic, partition int32, offset int64) {
	t.Helper()
	kafkatest.Eventually(t, "the commit is taken", func() bool {
		return conn.Do(kafkatest.OffsetCommitRequest(8, group, topic, partition, offset)).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode == 0
	})
}

func deleteTopic(conn *kafkatest.Conn, name string) {
	conn.Do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{name}})
}

func TestMetricsFollowTheJournalOfEachFolder(t *testing.T) {
	t.Parallel()
	const appends, capacity, block = 5, 2 << 20, 4096
	dirs := []string{t.TempDir(), t.TempDir()}
	broker := start(t, withAdmin, "log.dirs="+strings.Join(dirs, ","), fmt.Sprint("log.journal.bytes=", capacity))
	conn := kafkatest.Dial(t, broker.Addr())
	topic := conn.CreateTopic("t", 1)
	for range 1 + appends { // A partition's first append syncs its own files.
		conn.Append(topic, 0, kafkatest.Values("a"))
	}
	want := series{}
	for _, dir := range dirs {
		of := func(name string) string { return fmt.Sprintf("journal_%s{dir=%q}", name, dir) }
		want[of("capacity_bytes")], want[of("refusals_total")] = capacity, 0
		want[of("syncs_total")], want[of("written_bytes_total")], want[of("used_bytes")] = 0, 0, 0
		if _, err := os.Stat(filepath.Join(dir, "t-0")); err == nil {
			want[of("syncs_total")], want[of("written_bytes_total")], want[of("used_bytes")] = appends, appends*block, (1+appends)*block
		}
	}
	if syncs, _ := awaitSeries(t, broker, want).sum("journal_syncs_total"); syncs != appends {
		t.Errorf("%v syncs in all", syncs)
	}
}

func TestMetricsCountRequestsErrorsAndBytes(t *testing.T) {
	t.Parallel()
	broker := start(t, withAdmin)
	conn, waiter := kafkatest.Dial(t, broker.Addr()), kafkatest.Dial(t, broker.Addr())
	topic, batch := conn.CreateTopic("t", 2), kafkatest.Values("a", "b", "c")
	size := float64(len(batch.Bytes()))
	for i := range int32(4) {
		conn.Append(topic, i%2, batch)
	}
	conn.Do(kafkatest.ProduceRequest(9, topic, 7, batch.Bytes()))
	conn.Do(kafkatest.FetchRequest(12, topic, 0, 0))
	conn.Do(kafkatest.FetchRequest(12, topic, 0, 99))
	conn.Do(kafkatest.CreateTopicsRequest(5, "t", 1))
	conn.Do(kafkatest.ListOffsetsRequest(7, topic, 7, kafkatest.Latest))
	conn.Do(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	waiter.Send(longPoll(topic, 6))
	got := awaitSeries(t, broker, series{
		`requests_total{api="Produce"}`: 5, `requests_total{api="Fetch"}`: 2, `request_duration_seconds_bucket{api="Produce",le="33.554432"}`: 5,
		`request_errors_total{api="Produce",error="UNKNOWN_TOPIC_OR_PARTITION"}`:     1,
		`request_errors_total{api="Fetch",error="OFFSET_OUT_OF_RANGE"}`:              1,
		`request_errors_total{api="CreateTopics",error="TOPIC_ALREADY_EXISTS"}`:      1,
		`request_errors_total{api="ListOffsets",error="UNKNOWN_TOPIC_OR_PARTITION"}`: 1,
		`request_errors_total{api="SASLHandshake",error="ILLEGAL_SASL_STATE"}`:       1,
		`topic_records_in_total{topic="t"}`:                                          12,
		`topic_bytes_in_total{topic="t"}`:                                            4 * size,
		`topic_bytes_out_total{topic="t"}`:                                           2 * size,
		`topic_log_bytes{topic="t"}`:                                                 4 * size,
		`connections{listener="PLAINTEXT"}`:                                          2,
		"leader_partitions":                                                          2, "active_controller": 1, "ready": 1,
	})
	for _, name := range []string{`request_duration_seconds_sum{api="Produce"}`, "handler_cpu_seconds_total", "disk_free_bytes"} {
		if total, _ := got.sum(name); total <= 0 {
			t.Errorf("%s is %v", name, total)
		}
	}

	requireDocumented(t, got)

	waiting := func() float64 {
		total, _ := scrape(t, broker).sum("purgatory_requests")
		return total
	}
	kafkatest.Eventually(t, "the long poll is in the purgatory", func() bool { return waiting() == 1 })
	time.Sleep(140 * time.Millisecond)
	conn.Append(topic, 0, batch)
	waiter.Receive()
	if got = awaitSeries(t, broker, series{`requests_total{api="Fetch"}`: 3}); got[`request_duration_seconds_bucket{api="Fetch",le="0.131072"}`] > 2 || waiting() != 0 {
		t.Errorf("the long poll counts as quick, or as still waiting: %v", got)
	}

	waiter.SendRaw([]byte{0, 0, 0, 1, 0})
	awaitSeries(t, broker, series{"connection_faults_total": 1, `connections{listener="PLAINTEXT"}`: 1})

	deleteTopic(conn, "t")
	conn.CreateTopic("heir", 1)
	if _, left := awaitSeries(t, broker, series{`topic_bytes_in_total{topic="heir"}`: 0}).sum(`topic="t"`); left > 0 {
		t.Errorf("%d series of a deleted topic are left", left)
	}
}

func TestLagIsMeasuredForGroupsOfAnyName(t *testing.T) {
	t.Parallel()
	broker := start(t, withAdmin, "offsets.topic.num.partitions=2")
	conn, now := kafkatest.Dial(t, broker.Addr()), time.Now()
	topic := conn.CreateTopic("t", 2)
	for _, age := range []time.Duration{3 * time.Hour, 2 * time.Hour, time.Hour} {
		conn.Append(topic, 0, kafkatest.Timed(now.Add(-age).UnixMilli()))
		conn.Append(topic, 1, kafkatest.Timed(now.Add(-age).UnixMilli()))
	}
	conn.AwaitCoordinator("behind")
	commitOffset(t, conn, "behind", topic, 0, 1)
	commitOffset(t, conn, "behind", topic, 1, 2)
	commitOffset(t, conn, "ahead", topic, 0, 50)
	odd := []string{"", `""`, "\xff", "\xfe", `"\xff"`, "a\nb", "(other)", strings.Repeat("é", 5000) + "1", strings.Repeat("é", 5000) + "2"}
	for _, name := range odd {
		commitOffset(t, conn, name, topic, 0, 3)
	}
	got := awaitSeries(t, broker, series{
		`group_lag_records{group="behind",topic="t"}`: 3, `group_lag_unknown_partitions{group="behind",topic="t"}`: 0,
		`group_lag_records{group="ahead",topic="t"}`: 0, `group_lag_seconds{group="ahead",topic="t"}`: 0,
	})
	if seconds := got[`group_lag_seconds{group="behind",topic="t"}`]; seconds < 7200 || seconds > 7300 {
		t.Errorf("the lag is %v seconds, want two hours", seconds)
	}
	if _, count := got.sum("group_lag_records"); count != 2+len(odd) {
		t.Errorf("%d groups have a lag, want %d", count, 2+len(odd))
	}
	requireDocumented(t, got)
	conn.Do(&kmsg.DeleteGroupsRequest{Groups: []string{"behind"}})
	kafkatest.Eventually(t, "the deleted group has no series", func() bool {
		_, left := scrape(t, broker).sum(`group="behind"`)
		return left == 0
	})
}

func TestATransactionCountsOnceAndItsMarkerHasNoAge(t *testing.T) {
	t.Parallel()
	broker := start(t, withAdmin, "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")
	p := newTransactor(t, broker, true)
	p.write()
	p.want(p.end(true), 0)
	p.AwaitCoordinator("g")
	commitOffset(t, p.Conn, "g", p.topic, 0, 1)
	awaitSeries(t, broker, series{
		`group_lag_records{group="g",topic="t"}`: 1, `group_lag_seconds{group="g",topic="t"}`: 0,
		`topic_records_in_total{topic="t"}`: 1, `topic_bytes_in_total{topic="t"}`: float64(len(kafkatest.Values("v").Bytes())),
	})
}

func TestAStuckThreadFailsTheProbesAndNotTheScrape(t *testing.T) {
	t.Parallel()
	broker := start(t, withAdmin)
	conn := kafkatest.Dial(t, broker.Addr())
	conn.Append(conn.CreateTopic("t", 1), 0, kafkatest.Values("v"))
	awaitSeries(t, broker, series{`topic_records_in_total{topic="t"}`: 1})
	release := broker.StallHandler()
	defer release()
	if got := awaitSeries(t, broker, series{`handler_overdue{handler="0"}`: 1, `topic_records_in_total{topic="t"}`: 1}); got[`ring_depth{handler="0",ring="request"}`] == 0 {
		t.Error("nothing waits in the stuck thread's ring")
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		if status, body := httpGet(t, broker.AdminAddr(), path); status != http.StatusServiceUnavailable || !strings.Contains(body, "handler 0") {
			t.Errorf("%s answered %d: %s", path, status, body)
		}
	}
	release()
	kafkatest.Eventually(t, "the broker is ready again", func() bool {
		status, _ := httpGet(t, broker.AdminAddr(), "/readyz")
		return status == http.StatusOK
	})
}
