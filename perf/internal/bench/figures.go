package bench

import (
	"fmt"
	"slices"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const (
	saturated     = 0.9
	saturatedDisk = 0.8  // the kernel's count misses short requests
	stolenShare   = 0.05 // of a core

	generatorBound = "The generator used over 90% of its core in at least one run, so the broker may be able to do more."
	diskBound      = "The disk was over 80% busy in at least one run, so it may be the limit."
	hostBusy       = "The virtual machine's host withheld over 5% of a core in at least one run, which lowers rates and lengthens tails."
	generatorLate  = "In at least one run the generator was late by over half of this latency, so the broker may be quicker."
	brokerBound    = "The broker was over 90% busy in at least one run, so this is the latency of an overload; a lower rate gives a fair one."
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
	return closedLoopFigures(s, byteThroughput(s),
		figure("broker CPU, s/GiB", report.Lower, s.BrokerCPU.Seconds()/(float64(s.Bytes)/(1<<30))))
}

func byteThroughput(s load.Sample) report.Figure {
	return figure("MiB/s", report.Higher, float64(s.Bytes)/(1<<20)/s.Elapsed.Seconds())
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
	records := float64(s.Batches)
	return slices.Concat(
		[]report.Figure{
			latencyFigure(s, 50),
			latencyFigure(s, 99),
			latencyFigure(s, 99.9),
			figure("records/s delivered", report.Neutral, records/s.Elapsed.Seconds()),
		},
		brokerFigures(s, figure(recordCost, report.Lower, microseconds(s.BrokerCPU)/records)),
		[]report.Figure{generatorLag(s)})
}

func latencyFigure(s load.Sample, percentile float64) report.Figure {
	value := microseconds(time.Duration(s.Latency.ValueAtPercentile(percentile)))
	result := figure(fmt.Sprintf("p%v, µs", percentile), report.Lower, value)
	if s.BrokerCores > 0 && s.BrokerCPU.Seconds() > saturated*float64(s.BrokerCores)*s.Elapsed.Seconds() {
		result.Caveats = []string{brokerBound}
	}
	if s.SendLag.ValueAtPercentile(percentile) > s.Latency.ValueAtPercentile(percentile)/2 {
		result.Caveats = append(result.Caveats, generatorLate)
	}
	return result
}

func generatorLag(s load.Sample) report.Figure {
	return figure("generator late at p99, µs", report.Neutral, microseconds(time.Duration(s.SendLag.ValueAtPercentile(99))))
}

func brokerFigures(s load.Sample, cost report.Figure) []report.Figure {
	if s.BrokerCPU == 0 {
		return nil
	}
	return []report.Figure{cost, figure("broker busy, % of a core", report.Neutral, 100*s.BrokerCPU.Seconds()/s.Elapsed.Seconds())}
}

// withHostUsage adds what the broker's machine did besides, if it is this one.
func withHostUsage(figures []report.Figure, s load.Sample, diskKnown bool) []report.Figure {
	if s.MachineCPU == 0 {
		return figures
	}
	figures = append(figures, figure("machine busy, % of a core", report.Neutral, 100*s.MachineCPU.Seconds()/s.Elapsed.Seconds()))
	if s.StolenCPU.Seconds() > stolenShare*s.Elapsed.Seconds() {
		figures[0].Caveats = append(figures[0].Caveats, hostBusy)
	}
	if !diskKnown {
		return figures
	}
	diskShare := s.DiskBusy.Seconds() / s.Elapsed.Seconds()
	if diskShare > saturatedDisk {
		figures[0].Caveats = append(figures[0].Caveats, diskBound)
	}
	return append(figures, figure("disk busy, % of the time", report.Neutral, 100*diskShare))
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
