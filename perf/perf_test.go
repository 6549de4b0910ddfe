package perf

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/mockbroker"
	"millrace/server"
)

func briefOptions(addr string) RunOptions {
	options := DefaultOptions()
	options.Runs, options.Duration, options.Warmup, options.MaxBytes = 1, 20*time.Millisecond, 0, 4<<20
	return RunOptions{Options: options, Brokers: []Broker{{Bootstrap: addr, PIDs: []int{os.Getpid()}}}}
}

// runEachWorkload wants a table with a headline and a CPU figure from each.
func runEachWorkload(t *testing.T, addr string, more ...string) {
	t.Helper()
	headline := regexp.MustCompile(`\| (requests/s|transactions/s|MiB/s|p99, µs) \| [\d.,]*[1-9]`)
	for _, name := range append([]string{"small", "small-serial", "produce-16k", "produce-512k", "fetch", "latency"}, more...) {
		t.Run(name, func(t *testing.T) {
			options := briefOptions(addr)
			options.Workloads = []string{name}
			var table strings.Builder
			err := Run(t.Context(), &table, options)
			if err != nil || len(headline.FindAllString(table.String(), -1)) != 1 || !strings.Contains(table.String(), "broker CPU") {
				t.Errorf("got %v and\n%s", err, table.String())
			}
		})
	}
}

func TestRunReportsEachWorkloadAndDeletesItsTopics(t *testing.T) {
	broker := mockbroker.Start(t, 1, nil)
	runEachWorkload(t, broker.Addr())
	if broker.Topics() > 0 {
		t.Errorf("%d topics are left", broker.Topics())
	}
}

func TestRunReplicatesOnAClusterOfThreeOrMore(t *testing.T) {
	for nodes, want := range map[int]string{2: "the cluster has 2", 3: "", 5: ""} {
		broker := mockbroker.Start(t, nodes, nil)
		options := briefOptions(broker.Addr())
		options.Workloads, options.Brokers[0].PIDs = []string{"replicated"}, nil
		var table strings.Builder
		err := Run(t.Context(), &table, options)
		switch rows := strings.Count(table.String(), "| Three replicas"); {
		case want != "" && (err == nil || !strings.Contains(err.Error(), want)):
			t.Errorf("%d nodes: got %v, want an error with %q", nodes, err, want)
		case want == "" && (err != nil || rows != 2 || broker.Topics() > 0):
			t.Errorf("%d nodes: got %v, %d topics left, and\n%s", nodes, err, broker.Topics(), table.String())
		}
	}
}

func TestRunRefusesWhatItCannotMeasure(t *testing.T) {
	broker := mockbroker.Start(t, 3, nil)
	for want, spoil := range map[string]func(*RunOptions){
		"only compare":           func(o *RunOptions) { o.Workloads = []string{"failover"} },
		"is started for it":      func(o *RunOptions) { o.Workloads = []string{"keyed-synced"} },
		"TLS workloads":          func(o *RunOptions) { o.Workloads = []string{"tls-fetch"} },
		"every broker's process": func(o *RunOptions) { o.Workloads = []string{"replicated"} },
		"transaction.version 2":  func(o *RunOptions) { o.Workloads = []string{"transactions"} },
		"positive and differ":    func(o *RunOptions) { o.Brokers[0].PIDs = []int{os.Getpid(), os.Getpid()} },
	} {
		options := briefOptions(broker.Addr())
		spoil(&options)
		if err := Run(t.Context(), io.Discard, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAWrongReplyGivesAnErrorAndKeepsOnlyTheRowsBeforeIt(t *testing.T) {
	broker := mockbroker.Start(t, 1, func(reply *mockbroker.Reply) {
		if reply.Body.Key() == kmsg.Fetch.Int16() {
			reply.CorrelationID++
		}
	})
	var table strings.Builder
	options := briefOptions(broker.Addr())
	options.Workloads, options.JSON = []string{"small", "fetch"}, filepath.Join(t.TempDir(), "results.json")
	err := Run(t.Context(), &table, options)
	if err == nil || !strings.Contains(err.Error(), "workload fetch") || broker.Topics() > 0 ||
		!strings.Contains(table.String(), "Small requests") || strings.Contains(table.String(), "Bulk fetch") {
		t.Errorf("got %v, %d topics left, and\n%s", err, broker.Topics(), table.String())
	}
	var saved strings.Builder
	if err := Report(&saved, ReportOptions{Files: []string{options.JSON}}); err != nil || saved.String() != table.String() {
		t.Errorf("got %v and, from the file,\n%s", err, saved.String())
	}
}

func TestAnInterruptedRunDeletesItsTopic(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.CreateTopics, kmsg.Produce} {
		ctx, cancel := context.WithCancel(t.Context())
		broker := mockbroker.Start(t, 1, func(reply *mockbroker.Reply) {
			if reply.Body.Key() == key.Int16() {
				cancel()
			}
		})
		if err := Run(ctx, io.Discard, briefOptions(broker.Addr())); !errors.Is(err, context.Canceled) || broker.Topics() > 0 {
			t.Errorf("during %s: got %v with %d topics left", key.Name(), err, broker.Topics())
		}
	}
}

func TestCompareRefusesBadOptionsBeforeItStarts(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	for want, spoil := range map[string]func(*CompareOptions){
		`no workload "tiny"`:     func(o *CompareOptions) { o.Workloads = []string{"tiny"} },
		"number of runs":         func(o *CompareOptions) { o.Runs = 0 },
		"duration":               func(o *CompareOptions) { o.Duration = 0 },
		"warm-up":                func(o *CompareOptions) { o.Warmup = -1 },
		"at least 1 MiB":         func(o *CompareOptions) { o.MaxBytes = 1 },
		"rate":                   func(o *CompareOptions) { o.Rate = 0 },
		"CPU -1":                 func(o *CompareOptions) { o.GeneratorCPUs = []int{-1} },
		"CPU 99999":              func(o *CompareOptions) { o.BrokerCPUs = []int{99999} },
		`no back end "kqueue"`:   func(o *CompareOptions) { o.Backends = []string{"kqueue"} },
		"among the modes":        func(o *CompareOptions) { o.Settings = map[string]string{"log.write.caching": "true"} },
		"listeners is chosen":    func(o *CompareOptions) { o.Settings = map[string]string{"listeners": "x"} },
		"node.id is chosen":      func(o *CompareOptions) { o.Settings = map[string]string{"node.id": "7"} },
		"name a millrace binary": func(o *CompareOptions) { o.Millrace = []string{missing} },
		"cannot run 2 handlers":  func(o *CompareOptions) { o.Handlers = []int{1, 2} },
		"also left out":          func(o *CompareOptions) { o.WithoutKafka, o.Workloads = true, []string{"small"} },
		"save the results": func(o *CompareOptions) {
			o.JSON, o.Workloads, o.MaxBytes = filepath.Join(missing, "results.json"), []string{"small"}, 1<<20
		},
		"are needed":    func(o *CompareOptions) { o.Backends = slices.Repeat([]string{"epoll"}, 1<<20) },
		"make a folder": func(o *CompareOptions) { o.Dir = missing },
	} {
		options := CompareOptions{Options: DefaultOptions(), KafkaHome: missing}
		spoil(&options)
		if err := Compare(t.Context(), io.Discard, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestDefaultCPUsAvoidThoseChosen(t *testing.T) {
	if got := firstOutside([]int{0, 1, 2}, []int{0, 1}); got != 2 {
		t.Errorf("got CPU %d, want the free one", got)
	}
	if got := firstOutside([]int{3}, []int{3}); got != 3 {
		t.Errorf("got CPU %d, want the only one", got)
	}
}

func TestRunLoadsARealBroker(t *testing.T) {
	broker, err := server.Start(server.Config{
		Settings: map[string]string{"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": t.TempDir(), "admin.listener": ""},
		Logger:   slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	if err != nil {
		t.Fatal(err)
	}
	runEachWorkload(t, broker.Addr(), "transactions")
	if err := broker.Close(); err != nil {
		t.Error(err)
	}
}
