package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
	"millrace/perf/internal/wire"
)

const (
	p99  = "p99, µs"
	p999 = "p99.9, µs"

	tailersOnEach = 10
	tailedRate    = 10 // records a second in each partition, so that one comes well within its wait of 500 ms

	deliveriesPerCPU = "deliveries per broker CPU-second"
)

func endToEnd(rate int) Workload {
	return Workload{
		Name:    "latency",
		title:   fmt.Sprintf("End to end at %d records/s", rate),
		figures: latencyFigures,
		stage: onFreshTopics(1, func() generator {
			return load.Paced{Batch: wire.SingleRecord(smallValueSize), Rate: rate}
		}),
	}
}

func peak() *basis { return &basis{smallRequests("small", javaDepth), requestRate} }

// atHalfPeak keeps the connections of the load that found the peak. It has one partition and one consumer, as
// more fetches would take up the half of the core that is meant to be free.
func atHalfPeak(s *session) load.Paced {
	return load.Paced{Batch: wire.SingleRecord(smallValueSize), Rate: max(1, int(s.basis/2)), Producers: smallConnections}
}

func halfPeak() Workload {
	return Workload{
		Name:    "latency-half-peak",
		title:   "End to end at half of the first broker's peak rate",
		figures: latencyFigures,
		stage:   onReusedTopic(1, func(s *session) generator { return atHalfPeak(s) }),
		method:  method{basis: peak(), goals: []goal{{measure: p99, ratio: 3}, {measure: p999, ratio: 5}}},
	}
}

func tailing(partitions int) Workload {
	paced := load.Paced{Batch: wire.SingleRecord(smallValueSize), Rate: partitions * tailedRate, Consumers: tailersOnEach, Sleepy: true}
	return Workload{
		Name:    "tailing",
		title:   report.Number(float64(partitions*tailersOnEach)) + " tailing consumers in long polls",
		figures: tailingFigures,
		stage:   onReusedTopic(partitions, func(*session) generator { return paced }),
		method: method{
			goals: []goal{{measure: deliveriesPerCPU, ratio: 4, orNearFloor: true}},
			floor: onFreshFloors(partitions, paced.Batch, func(ctx context.Context, floor *load.Floor, window load.Window) (load.Sample, error) {
				return floor.Tail(ctx, paced, window)
			}),
		},
	}
}

// tailingFigures shows the deliveries in a reply, as a broker that falls behind saves work by sending several.
func tailingFigures(s load.Sample) []report.Figure {
	deliveries := float64(s.Deliveries)
	return slices.Concat(
		brokerFigures(s, figure(deliveriesPerCPU, report.Higher, deliveries/s.BrokerCPU.Seconds())),
		[]report.Figure{
			figure(p99, report.Lower, p99Of(s)),
			figure("deliveries/s", report.Neutral, deliveries/s.Elapsed.Seconds()),
			figure("deliveries in a reply", report.Neutral, deliveries/float64(s.Replies)),
		})
}

func p99Of(s load.Sample) float64 {
	return microseconds(time.Duration(s.Latency.ValueAtPercentile(99)))
}
