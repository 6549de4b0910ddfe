package bench

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

func tinyLoad(client library) everydayLoad {
	return everydayLoad{
		Application: load.Application{Producers: 3, Groups: 2, Members: 2, ValueSize: 1000},
		client:      client, partitions: 5, rate: 2000, rushRate: 4000,
	}
}

func TestAnEverydayLoadKeepsItsClientsUntilItsTopicIsFull(t *testing.T) {
	s := embeddedSession(t)
	s.plan.MaxBytes = 100_000 // for the greetings and two rounds of 40 records
	d := &deployment{everydayLoad: tinyLoad(franzGo), session: s}
	if err := d.start(t.Context()); err != nil {
		t.Fatal(err)
	}
	first := d.app
	for round := range 3 {
		sample, err := d.run(t.Context(), d.rate, s.plan.Duration)
		if err != nil {
			t.Fatal(err)
		}
		if sample.Batches != 40 || sample.Latency.TotalCount() != 80 {
			t.Errorf("round %d: %d records, and %d deliveries", round, sample.Batches, sample.Latency.TotalCount())
		}
		if isKept := d.app == first; isKept != (round < 2) {
			t.Errorf("round %d: the clients are the first ones: %v", round, isKept)
		}
		wantGoalsMeasured(t, services(franzGo), everydayFigures(sample), nil)
	}
	if err := d.stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantNoTopicOrGroup(t, s)
}

func wantNoTopicOrGroup(t *testing.T, s *session) {
	t.Helper()
	if holdsTopic(s.target.DataDir, "millrace-perf-") {
		t.Error("a topic is left")
	}
	listed, err := kmsg.NewPtrListGroupsRequest().RequestWith(t.Context(), newClient(t, s))
	if err != nil || len(listed.Groups) > 0 {
		t.Errorf("the groups that are left: %+v, %v", listed, err)
	}
}

func newClient(t *testing.T, s *session, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.target.Addr))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// wantARepeatSeen writes one of the load's records a second time, and wants the next round to fail.
func wantARepeatSeen(t *testing.T, s *session, l everydayLoad) {
	t.Helper()
	d := &deployment{everydayLoad: l, session: s}
	if err := d.start(t.Context()); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	// A round's greeting goes to partition 0, so the consumers cannot get past the repeat unseen.
	client := newClient(t, s, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{d.topic.Name: {0: kgo.NewOffset().AtStart()}}))
	fetches := client.PollRecords(ctx, 1)
	if err := fetches.Err(); err != nil {
		t.Fatal(err)
	}
	old := fetches.Records()[0]
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: old.Topic, Key: old.Key, Value: old.Value}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	_, runErr := d.run(ctx, d.rate, s.plan.Duration)
	err := errors.Join(runErr, d.stop(ctx))
	if runErr == nil || !strings.Contains(err.Error(), "came twice") {
		t.Errorf("got %v", err)
	}
}

func TestARepeatedRecordFailsAnEverydayLoad(t *testing.T) {
	wantARepeatSeen(t, embeddedSession(t), tinyLoad(franzGo))
}

func TestARunIsAWholeNumberOfCommitIntervals(t *testing.T) {
	for planned, want := range map[time.Duration]time.Duration{1: 1, 4: 5, 7: 5, 8: 10} {
		s := &session{plan: Plan{Duration: planned * time.Second}, period: commitInterval}
		if got := s.runTime(); got != want*time.Second {
			t.Errorf("%d s became %v", planned, got)
		}
	}
}

func TestOnlyKafkaIsRushedAndOnlyWhileItCompiles(t *testing.T) {
	for isKafka, want := range map[bool]int{false: 0, true: 3} {
		rounds := 0
		s := &session{plan: briefPlan(1), target: Target{isKafka: isKafka}, workload: Workload{figures: requestFigures}}
		s.rush = func(time.Duration) (load.Sample, error) {
			rounds++
			return load.Sample{Batches: 1, Elapsed: time.Second, BrokerCPU: time.Second, CompilerCPU: time.Duration(3-rounds) * time.Second / 4}, nil
		}
		if err := s.rushWhileCompiling(time.Minute); err != nil || rounds != want {
			t.Errorf("Kafka: %v; got %d rounds, %v", isKafka, rounds, err)
		}
	}
}

func TestIdlePartitionsComparesBothSizesOnARealCluster(t *testing.T) {
	binary, err := BuildMillrace(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	w := idlePartitions(60)
	plan := Plan{Workloads: []Workload{w}, Runs: 1, Duration: 50 * time.Millisecond, MaxBytes: 16 << 20, Progress: t.Output()}
	results, err := takeTurns(t.Context(), plan, t.TempDir(), &Millrace{Binary: binary, Backend: "auto", Mode: Caching})
	if err != nil {
		t.Fatal(err)
	}
	median := func(measure string) float64 {
		return results[0].Columns[0].Median(report.Row{Workload: w.title, Measure: measure})
	}
	if usual, growth := median(recordCost), median(costGrowth); usual <= 0 || growth <= 0 || growth == 1 {
		t.Errorf("a cost of %v grew %v times", usual, growth)
	}
}
