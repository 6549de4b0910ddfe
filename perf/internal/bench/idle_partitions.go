package bench

import (
	"context"
	"fmt"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

// idlePartitions spreads the replicated services over many more partitions, so that nearly all are idle at any moment.
// The two sizes cannot take turns as those of tenfold do: whatever the larger topic costs just by being there would
// then be charged to both. So each run has a new cluster, and measures the usual size before the larger topic is made.
func idlePartitions(partitions int) Workload {
	usual, larger := replicatedServicesLoad(), replicatedServicesLoad()
	larger.partitions = partitions
	goals := []goal{{measure: costGrowth, below: 1.5}}
	return Workload{
		Name:    "idle-partitions",
		title:   fmt.Sprintf("Idle partitions: replicated services over %s partitions against %d", report.Number(float64(partitions)), usual.partitions),
		Needs:   AnyCluster,
		figures: idlePartitionFigures,
		stage: func(ctx context.Context, s *session, use func(round) error) error {
			var before load.Sample
			err := usual.warmStage(ctx, s, func(run round) (err error) {
				before, err = run(s.runTime())
				return err
			})
			if err != nil {
				return err
			}
			return larger.warmStage(ctx, s, func(run round) error {
				return use(func(duration time.Duration) (load.Sample, error) {
					sample, err := run(duration)
					sample.Parts = []load.Sample{before, sample}
					return sample, err
				})
			})
		},
		method: method{own: &ownBroker{perRun: true}, millraceOnly: true, runs: 3, cold: true, goals: goals, durableGoals: goals},
	}
}

// warmStage is stage with a fixed warm-up, which is the same for both sizes.
func (l everydayLoad) warmStage(ctx context.Context, s *session, use func(round) error) error {
	return l.stage(ctx, s, func(run round) error {
		if _, err := run(min(longRound, s.plan.Warmup)); err != nil {
			return err
		}
		return use(run)
	})
}

func idlePartitionFigures(s load.Sample) []report.Figure {
	usual, larger := s.Halves()
	cost := func(s load.Sample) float64 { return microseconds(s.BrokerCPU) / float64(s.Batches) }
	return []report.Figure{
		figure(recordCost, report.Lower, cost(usual)),
		figure("the same over the many partitions", report.Lower, cost(larger)),
		figure(costGrowth, report.Neutral, cost(larger)/cost(usual)),
		figure("p99 over the many partitions, µs", report.Lower, p99Of(larger)),
	}
}
