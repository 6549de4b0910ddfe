package bench

import (
	"fmt"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
	"millrace/perf/internal/wire"
)

// The counts divide by three, so that each of three brokers leads an equal share.
const (
	replicatedSmallConnections = 48
	replicatedSmallPartitions  = 12
	replicatedBulkConnections  = 6 // each with a partition of its own
)

// replicatedSmall runs first, as its many requests warm a JVM soonest.
func replicatedSmall() Workload {
	return replicated(
		fmt.Sprintf("small requests, %d connections, %d in flight on each", replicatedSmallConnections, javaDepth),
		replicatedSmallPartitions,
		func() load.Producers {
			return load.Producers{Batch: wire.SingleRecord(smallValueSize), Connections: replicatedSmallConnections, Depth: javaDepth}
		},
		func(s load.Sample) report.Figure { return figure("records/s", report.Higher, perSecond(s)) })
}

func replicatedBulk() Workload {
	workload := replicated(
		"16 KiB batches of 16 records",
		replicatedBulkConnections,
		func() load.Producers {
			return load.Producers{Batch: wire.FullBatch(16), Connections: replicatedBulkConnections, Depth: javaDepth}
		},
		byteThroughput)
	workload.prewarmed = true
	return workload
}

func replicated(title string, partitions int, newProducers func() load.Producers, throughput func(load.Sample) report.Figure) Workload {
	recordsPerBatch := float64(newProducers().Batch.Records)
	return Workload{
		Name:   "replicated",
		title:  "Three replicas, " + title,
		Needs:  AnyCluster,
		method: method{goals: []goal{{measure: recordsPerCPU, ratio: 2}}},
		figures: func(s load.Sample) []report.Figure {
			return closedLoopFigures(s, throughput(s),
				figure(recordsPerCPU, report.Higher, recordsPerBatch*perCPUSecond(s)))
		},
		stage: onFreshTopics(partitions, func() generator { return load.Replicated{Producers: newProducers()} }),
	}
}
