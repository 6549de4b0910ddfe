package bench

import (
	"fmt"
	"slices"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
	"millrace/perf/internal/wire"
)

// Kafka makes a write that meets the markers of the transaction before wait for 20 ms. With only a few producers
// that pause would be all that is measured.
const (
	transactionProducers  = 48
	transactionWidth      = 3
	transactionPartitions = 12
)

func transactions(name, title string, needs Needs) Workload {
	return Workload{
		Name:    name,
		title:   fmt.Sprintf("%s, %d producers, %d partitions in each", title, transactionProducers, transactionWidth),
		Needs:   needs,
		figures: transactionFigures,
		stage: onFreshTopics(transactionPartitions, func() generator {
			return load.Transactions{
				Batch: wire.SingleRecord(smallValueSize), Producers: transactionProducers, Width: transactionWidth, Replicated: needs > OneBroker,
			}
		}),
	}
}

func transactionFigures(s load.Sample) []report.Figure {
	committed := float64(s.Batches)
	milliseconds := func(nanoseconds int64) float64 { return float64(nanoseconds) / float64(time.Millisecond) }
	return slices.Insert(closedLoopFigures(s,
		figure("transactions/s", report.Higher, perSecond(s)),
		figure("broker CPU, µs/transaction", report.Lower, microseconds(s.BrokerCPU)/committed)),
		1,
		figure("commit p99, ms", report.Lower, milliseconds(s.Latency.ValueAtPercentile(99))),
		figure("EndTxn alone p99, ms", report.Lower, milliseconds(s.EndLatency.ValueAtPercentile(99))),
		figure("client back-offs per 1,000 transactions", report.Neutral, 1000*float64(s.Retries)/committed))
}
