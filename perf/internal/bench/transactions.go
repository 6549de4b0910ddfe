package bench

import (
	"fmt"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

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

	// pacedTransactionRate is about half of what Kafka reaches on one core. It leaves each producer 48 ms for a transaction.
	pacedTransactionRate = 1000

	commitP99 = "commit p99, ms"
	endTxnP99 = "EndTxn alone p99, ms"
)

func transactions(name, title string, needs Needs) Workload {
	return Workload{
		Name:    name,
		title:   fmt.Sprintf("%s, %d producers, %d partitions in each", title, transactionProducers, transactionWidth),
		Needs:   needs,
		figures: transactionFigures,
		stage:   transactionStage(needs, 0),
	}
}

// pacedTransactions compares latencies at equal load. In a closed loop, the broker that commits more also has longer queues.
func pacedTransactions() Workload {
	beatKafka := []goal{{measure: endTxnP99, ratio: 1}}
	return Workload{
		Name:    "transactions-paced",
		title:   fmt.Sprintf("Transactions at %s a second, %d partitions in each", report.Number(pacedTransactionRate), transactionWidth),
		figures: pacedTransactionFigures,
		stage:   transactionStage(OneBroker, pacedTransactionRate),
		method:  method{goals: beatKafka, durableGoals: beatKafka},
	}
}

func transactionStage(needs Needs, rate int) stage {
	return onFreshTopics(transactionPartitions, func() generator {
		return load.Transactions{
			Batch: wire.SingleRecord(smallValueSize), Producers: transactionProducers, Width: transactionWidth, Replicated: needs > OneBroker, Rate: rate,
		}
	})
}

func transactionFigures(s load.Sample) []report.Figure {
	return slices.Insert(closedLoopFigures(s, figure("transactions/s", report.Higher, perSecond(s)), transactionCost(s)),
		1, p99InMilliseconds(commitP99, s.Latency), p99InMilliseconds(endTxnP99, s.EndLatency), backOffs(s))
}

func pacedTransactionFigures(s load.Sample) []report.Figure {
	return slices.Concat(
		[]report.Figure{
			p99InMilliseconds(endTxnP99, s.EndLatency),
			p99InMilliseconds(commitP99, s.Latency),
			figure("transactions/s", report.Neutral, perSecond(s)),
			backOffs(s),
		},
		brokerFigures(s, transactionCost(s)))
}

func transactionCost(s load.Sample) report.Figure {
	return figure("broker CPU, µs/transaction", report.Lower, microseconds(s.BrokerCPU)/float64(s.Batches))
}

func backOffs(s load.Sample) report.Figure {
	return figure("client back-offs per 1,000 transactions", report.Neutral, 1000*float64(s.Retries)/float64(s.Batches))
}

func p99InMilliseconds(measure string, nanoseconds *hdrhistogram.Histogram) report.Figure {
	return figure(measure, report.Lower, float64(nanoseconds.ValueAtPercentile(99))/float64(time.Millisecond))
}
