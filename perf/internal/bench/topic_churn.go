package bench

import (
	"context"
	"fmt"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const churnCost = "broker CPU to create and delete a topic, µs"

// topicChurn creates and deletes one topic after another, among some idle ones and then among ten times as many.
// The two sizes cannot take turns, so each run has new brokers.
func topicChurn(name string, needs Needs, usual int) Workload {
	larger := 10 * usual
	title, replicas := "Creating and deleting a topic", int16(1)
	if needs > OneBroker {
		title, replicas = "Three replicas, creating and deleting a topic", load.Replicas
	}
	goals := []goal{{measure: costGrowth, below: 2}}
	return Workload{
		Name:    name,
		title:   fmt.Sprintf("%s: among %s topics against %s", title, report.Number(float64(larger)), report.Number(float64(usual))),
		Needs:   needs,
		figures: churnFigures,
		stage: func(ctx context.Context, s *session, use func(round) error) error {
			churn := &load.Churn{Cluster: s.cluster, Replicas: replicas}
			if err := s.prepareChurn(ctx, churn, usual); err != nil {
				return err
			}
			before, err := churn.Run(ctx, s.window(s.runTime()))
			if err != nil {
				return err
			}
			if err := s.prepareChurn(ctx, churn, larger); err != nil {
				return err
			}
			return use(func(duration time.Duration) (load.Sample, error) {
				sample, err := churn.Run(ctx, s.window(duration))
				sample.Parts = []load.Sample{before, sample}
				return sample, err
			})
		},
		method: method{own: &ownBroker{perRun: true}, millraceOnly: true, runs: 3, cold: true, goals: goals, durableGoals: goals},
	}
}

// prepareChurn makes the idle topics, and warms up alike for both sizes.
func (s *session) prepareChurn(ctx context.Context, churn *load.Churn, topics int) error {
	if err := churn.GrowTo(ctx, topics); err != nil {
		return err
	}
	if err := s.writeBack(); err != nil {
		return err
	}
	_, err := churn.Run(ctx, s.window(min(time.Second, s.plan.Warmup)))
	return err
}

func churnFigures(s load.Sample) []report.Figure {
	usual, larger := s.Halves()
	cost := func(s load.Sample) float64 { return microseconds(s.BrokerCPU) / float64(s.Batches) }
	return []report.Figure{
		figure(churnCost, report.Lower, cost(usual)),
		figure("the same among the many topics", report.Lower, cost(larger)),
		figure(costGrowth, report.Neutral, cost(larger)/cost(usual)),
	}
}
