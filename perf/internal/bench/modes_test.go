package bench

import (
	"slices"
	"testing"
	"time"

	"millrace/perf/internal/host"
	"millrace/perf/internal/report"
)

func TestGoalsGoToTheColumnOfTheirMode(t *testing.T) {
	contenders := map[string]Contender{
		"kafka":   Kafka{},
		"old":     &Millrace{Binary: "old", Mode: AlwaysCaching},
		"durable": &Millrace{Binary: "new", Mode: Durable},
		"caching": &Millrace{Binary: "new", Mode: Caching},
	}
	w := Workload{method: method{
		goals:        []goal{{ratio: 5}},
		durableGoals: []goal{{ratio: 4}, {ratio: 0.8, toDisk: true}, {below: 2}},
	}}
	toKafka, toDisk, bound := report.Goal{Ratio: 4, Of: "durable"}, report.Goal{Ratio: 0.8, Of: "durable", Against: diskName}, report.Goal{Below: 2, Of: "durable"}
	for _, c := range []struct {
		names []string
		want  []report.Goal
	}{
		{[]string{"kafka", "old", "durable", "caching"}, []report.Goal{toKafka, toDisk, bound, {Ratio: 5, Of: "caching"}}},
		{[]string{"kafka", "old"}, []report.Goal{{Ratio: 5, Of: "old"}}},
		{[]string{"kafka", "durable"}, []report.Goal{toKafka, toDisk, bound}},
		{[]string{"durable", "caching"}, []report.Goal{toDisk, bound}},
		{[]string{"old", "caching"}, nil},
	} {
		var chosen []Contender
		var columns []report.Column
		for _, name := range c.names {
			chosen, columns = append(chosen, contenders[name]), append(columns, report.Column{Name: name})
		}
		if got := newLineup(chosen, columns).goals(w); !slices.Equal(got, c.want) {
			t.Errorf("%v: got %+v", c.names, got)
		}
	}
}

func TestAddedSyncsPairTheRuns(t *testing.T) {
	column := func(values ...float64) *report.Column {
		return &report.Column{Series: []report.Series{{Row: report.Row{Workload: loneTitle, Measure: p50}, Values: values}}}
	}
	l := lineup{durable: column(150, 440), caching: column(50, 40), disk: column(100, 200)}
	deriveAddedSyncs(l)
	if got := l.durable.Values(report.Row{Workload: loneTitle, Measure: addedSyncs}); !slices.Equal(got, []float64{1, 2}) {
		t.Errorf("got %v", got)
	}
}

func TestBothModesMeasureWhatTheDurableGoalsName(t *testing.T) {
	dir := t.TempDir()
	binary, err := BuildMillrace(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if hasModes, err := HasModes(t.Context(), dir, binary); err != nil || !hasModes {
		t.Fatalf("got %v, %v", hasModes, err)
	}
	workloads := []Workload{loneWrite(), bulkProduce(16), recovery(10)}
	if _, err := host.DiskWrites(dir); err == nil {
		workloads = append(workloads, diskBytes(10))
	}
	var contenders []Contender
	for _, mode := range []Mode{Durable, Caching} {
		contenders = append(contenders,
			&Millrace{Setup: Setup{Settings: map[string]string{"log.journal.bytes": "1048576"}}, Binary: binary, Backend: "auto", Mode: mode})
	}
	plan := Plan{Workloads: workloads, Runs: 1, Duration: 50 * time.Millisecond, MaxBytes: 4 << 20, Quick: true, Progress: t.Output()}
	results, err := takeTurns(t.Context(), plan, dir, contenders...)
	if err != nil || len(results) != len(workloads) {
		t.Fatalf("got %d results: %v", len(results), err)
	}
	for i, result := range results {
		if len(result.Goals) != 1 || result.Goals[0].Of != result.Columns[0].Name {
			t.Fatalf("%s has the goals %+v", result.Workload, result.Goals)
		}
		row := report.Row{Workload: workloads[i].title, Measure: result.Goals[0].Measure}
		if len(result.Columns[0].Values(row)) != 1 {
			t.Errorf("%s has no figure for %q", result.Workload, row.Measure)
		}
		if result.Goals[0].Against == diskName && result.Columns[len(result.Columns)-1].Median(row) <= 0 {
			t.Errorf("%s has no rate of the disk", result.Workload)
		}
		if row.Measure == slowestRecovery {
			held := report.Row{Workload: row.Workload, Measure: fullestJournal}
			if durable, caching := result.Columns[0].Median(held), result.Columns[1].Median(held); durable <= 0 || caching != 0 {
				t.Errorf("the journal held %v MiB when durable, and %v MiB when caching", durable, caching)
			}
		}
		if row.Measure == amplification && result.Columns[1].Median(row) < 1 {
			t.Errorf("the disk wrote %v of what was acknowledged", result.Columns[1].Median(row))
		}
	}
	wantEmpty(t, dir)
}

func TestOnlyTheCachingModeSetsAnything(t *testing.T) {
	for mode, want := range map[Mode]string{Durable: "", Caching: "true", AlwaysCaching: ""} {
		if got := (&Millrace{Mode: mode}).settings(Site{})[WriteCaching]; got != want {
			t.Errorf("the mode %q sets %q", mode, got)
		}
	}
}
