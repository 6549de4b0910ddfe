package bench

import (
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
	"millrace/perf/internal/wire"
)

const (
	loneTitle  = "A lone small write, until it is acknowledged"
	p50        = "p50, µs"
	addedSyncs = "p50 above write.caching=true, in syncs"
)

func loneWrite() Workload {
	return Workload{
		Name:      "lone-write",
		title:     loneTitle,
		figures:   loneFigures,
		stage:     onFreshTopics(1, func() generator { return load.Lone{Batch: wire.SingleRecord(smallValueSize)} }),
		prewarmed: true,
		method:    method{disk: oneSync(), derive: deriveAddedSyncs, durableGoals: []goal{{measure: addedSyncs, below: 1.5}}},
	}
}

func loneFigures(s load.Sample) []report.Figure {
	return []report.Figure{
		figure(p50, report.Lower, microseconds(time.Duration(s.Latency.ValueAtPercentile(50)))),
		figure(p99, report.Lower, p99Of(s)),
	}
}

// deriveAddedSyncs sets each run beside the same run of the other columns, which was the nearest in time.
func deriveAddedSyncs(l lineup) {
	if l.durable == nil || l.caching == nil {
		return
	}
	row := report.Row{Workload: loneTitle, Measure: p50}
	caching, sync := l.caching.Values(row), l.disk.Values(row)
	for run, durable := range l.durable.Values(row) {
		l.durable.Add(report.Figure{Row: report.Row{Workload: loneTitle, Measure: addedSyncs}, Value: (durable - caching[run]) / sync[run]})
	}
}
