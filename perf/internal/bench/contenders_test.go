package bench

import (
	"slices"
	"testing"
	"time"

	"millrace/perf/internal/report"
)

func TestARealClusterGoesThroughItsWorkloads(t *testing.T) {
	binary, err := BuildMillrace(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	workloads, err := Select([]string{"replicated", "failover"}, OwnCluster, 1)
	if err != nil {
		t.Fatal(err)
	}
	plan := Plan{Workloads: workloads, Runs: 1, Duration: 20 * time.Millisecond, MaxBytes: 16 << 20, Progress: t.Output()}
	dir := t.TempDir()
	results, err := takeTurns(t.Context(), plan, dir, &Millrace{Binary: binary, Backend: "auto"})
	if err != nil {
		t.Fatal(err)
	}
	wantEmpty(t, dir)
	compared := slices.DeleteFunc(figuresOf(results, 0).Figures, func(f report.Figure) bool { return f.Better == report.Neutral || f.Value <= 0 })
	if len(compared) != 6 { // a rate and a cost for each load, and two outages
		t.Errorf("got %+v", compared)
	}
}
