package bench

import (
	"slices"
	"testing"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

func TestThePublishedRunMeasuresWhatThePagesShow(t *testing.T) {
	published, err := Published()
	if err != nil {
		t.Fatal(err)
	}
	headlines := slices.Concat(report.Comparisons, report.Growths)
	if len(headlines) != len(published) {
		t.Errorf("the pages have %d rows, and the run has %d", len(headlines), len(published))
	}
	for _, headline := range headlines {
		at := slices.IndexFunc(published, func(w Workload) bool { return w.Name == headline.Workload })
		if at < 0 || !slices.ContainsFunc(published[at].goals, func(g goal) bool { return g.measure == headline.Measure }) {
			t.Errorf("the run has no goal for %+v", headline)
		} else if published[at].millraceOnly != slices.Contains(report.Growths, headline) {
			t.Errorf("%s has millraceOnly=%v", headline.Workload, published[at].millraceOnly)
		}
	}
	var kinds []brokerKind
	for _, w := range published {
		kinds = append(kinds, w.brokerKind())
	}
	if got := slices.Compact(kinds); !slices.Equal(got, []brokerKind{plainCluster, plainBroker, unshared}) {
		t.Errorf("a Kafka would have to be warmed twice: the kinds of broker are %v", got)
	}
}

func TestWarmUpsShareTheTimeBeforeTheDeadline(t *testing.T) {
	const minute = time.Minute
	first := Workload{method: method{allowance: allowance{fixed: minute, warmup: minute}}}
	second := Workload{method: method{allowance: allowance{fixed: 2 * minute, warmup: 2 * minute}}}
	now := time.Now()
	for name, c := range map[string]struct {
		left   time.Duration
		isWarm bool
		want   time.Duration
	}{
		"just enough":         {6 * minute, true, minute},
		"time to spare":       {9 * minute, true, 2 * minute},
		"after a new start":   {6*minute + coldBrokerWarmup, false, minute + coldBrokerWarmup},
		"too little":          {minute, true, minute / 2},
		"more than the limit": {100 * minute, true, 10 * minute},
	} {
		s := &schedule{plan: Plan{Warmup: 10 * minute, Deadline: now.Add(c.left)}, pending: []Workload{second}}
		if c.isWarm {
			s.up = []*participant{{}}
		}
		if got := s.warmupLimit(first, now); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestACompilersTimeIsNotChargedToItsBroker(t *testing.T) {
	s := scripted(Plan{Duration: time.Second}, smallSerial(), func(time.Duration) (load.Sample, error) { return busySecond(1000, 20), nil })
	figures, err := s.measure(t.Context(), "run")
	if err != nil || figures[1].Measure != requestCost || figures[1].Value != 800 || !slices.Contains(figures[1].Caveats, stillCompiling) {
		t.Errorf("got %+v, %v", figures, err)
	}
}
