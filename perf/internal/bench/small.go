package bench

import (
	"context"
	"fmt"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
	"millrace/perf/internal/wire"
)

const (
	keyedWidth   = 50 // partitions in a request
	keyedRecords = 4  // in a batch
	keySize      = 16

	requestRate   = "requests/s"
	requestCost   = "broker CPU, µs/request"
	recordRate    = "records/s"
	recordsPerCPU = "records per broker CPU-second"
)

var syncEachWrite = load.Setting{Name: "flush.messages", Value: "1"}

func smallProducers(depth int) load.Producers {
	return load.Producers{Batch: wire.SingleRecord(smallValueSize), Connections: smallConnections, Depth: depth}
}

func smallRequests(name string, depth int) Workload {
	w := Workload{
		Name:    name,
		title:   fmt.Sprintf("Small requests, %d connections, %d in flight on each", smallConnections, depth),
		figures: requestFigures,
		stage:   onFreshTopics(smallPartitions, func() generator { return smallProducers(depth) }),
		method:  method{goals: []goal{{measure: requestRate, ratio: 5}, {measure: requestCost, ratio: 5}}},
	}
	if depth == javaDepth {
		w.durableGoals = []goal{{measure: requestCost, ratio: 4}}
	}
	return w
}

// smallSerial leaves a broker nothing to batch, so most of its cost is the kernel's.
func smallSerial() Workload {
	w := smallRequests("small-serial", 1)
	for i := range w.goals {
		w.goals[i].orNearFloor = true
	}
	w.floor = onFreshFloors(smallPartitions, wire.SingleRecord(smallValueSize),
		func(ctx context.Context, floor *load.Floor, window load.Window) (load.Sample, error) {
			return floor.ProduceSmall(ctx, smallConnections, window)
		})
	return w
}

func leaderAcked() Workload {
	return Workload{
		Name:      "small-acks-1",
		title:     fmt.Sprintf("Small requests with acks=1, %d connections, %d in flight on each", smallConnections, javaDepth),
		figures:   requestFigures,
		stage:     onFreshTopics(smallPartitions, func() generator { return load.LeaderAcked{Producers: smallProducers(javaDepth)} }),
		prewarmed: true,
	}
}

// keyedProducers name few enough partitions in a request that each can have all its requests in flight.
func keyedProducers(partitions int) load.Scatterers {
	batch := wire.KeyedBatch(keyedRecords, keySize, smallValueSize)
	producers := load.Producers{Batch: batch, Connections: smallConnections, Depth: javaDepth}
	return load.Scatterers{Producers: producers, Width: min(keyedWidth, partitions/javaDepth), Idempotent: true}
}

func keyed(partitions int) Workload {
	return Workload{
		Name:    "keyed",
		title:   fmt.Sprintf("Keyed records, %d idempotent producers over %s partitions", smallConnections, report.Number(float64(partitions))),
		figures: recordFigures(keyedRecords),
		stage:   onReusedTopic(partitions, func(*session) generator { return keyedProducers(partitions) }),
		method:  method{goals: []goal{{measure: recordsPerCPU, ratio: 3}}, durableGoals: []goal{{measure: recordsPerCPU, ratio: 3}}},
	}
}

// keyedSynced gives Kafka the setting with which it promises as much as a durable millrace.
func keyedSynced(partitions int) Workload {
	return Workload{
		Name:    "keyed-synced",
		title:   fmt.Sprintf("Keyed records over %d partitions, Kafka with flush.messages=1", partitions),
		figures: recordFigures(keyedRecords),
		stage: func(ctx context.Context, s *session, use func(round) error) error {
			var settings []load.Setting
			if s.target.isKafka {
				settings = append(settings, syncEachWrite)
			}
			return onReusedTopic(partitions, func(*session) generator { return keyedProducers(partitions) }, settings...)(ctx, s, use)
		},
		prewarmed: true,
		method:    method{kafkaSyncs: true, durableGoals: []goal{{measure: recordRate, ratio: 20}}},
	}
}

func flushed() Workload {
	return Workload{
		Name:    "flush",
		title:   fmt.Sprintf("flush.messages=1, %d connections", smallConnections),
		figures: recordFigures(1),
		stage:   onReusedTopic(smallPartitions, func(*session) generator { return smallProducers(javaDepth) }, syncEachWrite),
		method:  method{goals: []goal{{measure: recordRate, ratio: 3}}},
	}
}

func recordFigures(perBatch float64) figureSet {
	return func(s load.Sample) []report.Figure {
		return closedLoopFigures(s, figure(recordRate, report.Higher, perBatch*perSecond(s)), figure(recordsPerCPU, report.Higher, perBatch*perCPUSecond(s)))
	}
}
