package bench

import (
	"context"
	"slices"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
	"millrace/perf/internal/wire"
)

const (
	creationTime = "create, until all take a write, s"
	idleCPU      = "idle CPU, % of a core"
	restartTime  = "restart after kill -9, until all serve their data, s"
)

// manyPartitions spreads them over topics, as Kafka's controller refuses one of 10,000.
func manyPartitions(topics, each int) Workload {
	return Workload{
		Name:  "partitions",
		title: report.Number(float64(topics*each)) + " partitions",
		trials: func(ctx context.Context, s *session) ([]report.Figure, error) {
			return partitionsTrial(ctx, s, topics, each)
		},
		method: method{own: &ownBroker{perRun: true}, goals: []goal{
			{measure: creationTime, ratio: 5}, {measure: restartTime, ratio: 5}, {measure: idleCPU, below: 2},
		}},
	}
}

// partitionsTrial leaves its topics to go with the broker.
func partitionsTrial(ctx context.Context, s *session, count, each int) ([]report.Figure, error) {
	batch := wire.SingleRecord(smallValueSize)
	if err := s.withTopic(ctx, each, func(warmup *load.Topic) error { return warmup.WriteEach(ctx, batch) }); err != nil {
		return nil, err
	}
	if err := s.writeBack(); err != nil {
		return nil, err
	}
	start := time.Now()
	topics, err := s.cluster.CreateTopics(ctx, count, each)
	for i := 0; i < len(topics) && err == nil; i++ {
		err = topics[i].WriteEach(ctx, batch)
	}
	if err != nil {
		return nil, err
	}
	created := s.shown(figure(creationTime, report.Lower, time.Since(start).Seconds()))

	idle, err := s.idle(ctx)
	if err != nil {
		return nil, err
	}
	start, err = s.restart(ctx)
	for i := 0; i < len(topics) && err == nil; i++ {
		err = topics[i].AwaitData(ctx, batch)
	}
	if err != nil {
		return nil, err
	}
	restarted := s.shown(figure(restartTime, report.Lower, time.Since(start).Seconds()))
	return slices.Concat(created, restarted, idle), nil
}

// idle lets the broker settle, and then watches it for the plan's duration.
func (s *session) idle(ctx context.Context) ([]report.Figure, error) {
	if err := s.letSettle(ctx); err != nil {
		return nil, err
	}
	sample, err := s.window(s.plan.Duration).Idle(ctx)
	if err != nil {
		return nil, err
	}
	memory, err := s.memory()
	return s.shown(
		figure(idleCPU, report.Lower, 100*sample.BrokerCPU.Seconds()/sample.Elapsed.Seconds()),
		figure(idleMemory, report.Lower, mebibytes(memory))), err
}
