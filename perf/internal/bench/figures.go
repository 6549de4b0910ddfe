package bench

import (
	"slices"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const (
	saturated = 0.9 // of a core

	generatorBound = "The generator used over 90% of its core in at least one run, so the broker may be able to do more."
	stillWarming   = "The warm-up ran out of time in at least one run before the figures were flat."
)

// figureSet turns a sample into rows, the headline first.
type figureSet func(load.Sample) []report.Figure

func figure(measure string, better report.Direction, value float64) report.Figure {
	return report.Figure{Row: report.Row{Measure: measure, Better: better}, Value: value}
}

func requestFigures(s load.Sample) []report.Figure {
	requests := float64(s.Batches)
	return closedLoopFigures(s,
		figure("requests/s", report.Higher, requests/s.Elapsed.Seconds()),
		figure("broker CPU, µs/request", report.Lower, microseconds(s.BrokerCPU)/requests))
}

func byteFigures(s load.Sample) []report.Figure {
	mebibytes := float64(s.Bytes) / (1 << 20)
	return closedLoopFigures(s,
		figure("MiB/s", report.Higher, mebibytes/s.Elapsed.Seconds()),
		figure("broker CPU, s/GiB", report.Lower, s.BrokerCPU.Seconds()/(mebibytes/(1<<10))))
}

func closedLoopFigures(s load.Sample, throughput, cost report.Figure) []report.Figure {
	generatorShare := s.GeneratorCPU.Seconds() / s.Elapsed.Seconds()
	if generatorShare > saturated {
		throughput.Caveats = []string{generatorBound}
	}
	return slices.Concat(
		[]report.Figure{throughput},
		brokerFigures(s, cost),
		[]report.Figure{figure("generator busy, % of a core", report.Neutral, 100*generatorShare)})
}

// latencyFigures shows how late the generator was and not how busy, as it spins to keep time.
func latencyFigures(s load.Sample) []report.Figure {
	latency := func(percentile float64) float64 {
		return microseconds(time.Duration(s.Latency.ValueAtPercentile(percentile)))
	}
	records := float64(s.Batches)
	return slices.Concat(
		[]report.Figure{
			figure("p50, µs", report.Lower, latency(50)),
			figure("p99, µs", report.Lower, latency(99)),
			figure("p99.9, µs", report.Lower, latency(99.9)),
			figure("records/s delivered", report.Neutral, records/s.Elapsed.Seconds()),
		},
		brokerFigures(s, figure("broker CPU, µs/record", report.Lower, microseconds(s.BrokerCPU)/records)),
		[]report.Figure{
			figure("generator late at p99, µs", report.Neutral, microseconds(time.Duration(s.SendLag.ValueAtPercentile(99)))),
		})
}

func brokerFigures(s load.Sample, cost report.Figure) []report.Figure {
	if s.BrokerCPU == 0 {
		return nil
	}
	return []report.Figure{cost, figure("broker busy, % of a core", report.Neutral, 100*s.BrokerCPU.Seconds()/s.Elapsed.Seconds())}
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
