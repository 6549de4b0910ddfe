package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const costGrowth = "growth of the cost, times"

func tenfoldPartitions() Workload {
	const usual = 100
	over := func(partitions int) stage {
		return onReusedTopic(partitions, func(*session) generator { return load.Scatterers{Producers: smallProducers(javaDepth), Width: 1} })
	}
	w := tenfold("partitions", fmt.Sprintf("small requests over %d", usual), over(usual), over(10*usual))
	w.goals = []goal{{measure: costGrowth, below: 1.2}}
	w.durableGoals = w.goals
	return w
}

func tenfoldConnections() Workload {
	on := func(connections int) stage {
		return onReusedTopic(smallPartitions, func(*session) generator {
			producers := smallProducers(javaDepth)
			producers.Connections = connections
			return producers
		})
	}
	return tenfold("connections", fmt.Sprintf("small requests on %d", smallConnections), on(smallConnections), on(10*smallConnections))
}

func tenfoldData() Workload {
	in := func(tenths int64) stage {
		return func(ctx context.Context, s *session, use func(round) error) error {
			return s.withTopic(ctx, bulkConnections, func(topic *load.Topic) error {
				fetchers, _, err := s.fill(ctx, topic, s.plan.MaxBytes/10*tenths)
				if err != nil {
					return err
				}
				return use(func(duration time.Duration) (load.Sample, error) {
					return fetchers.Seek(ctx, topic, s.window(duration))
				})
			})
		}
	}
	return tenfold("data", "fetches at random offsets", in(1), in(10))
}

// tenfold gives half of each round to either size, so that both see the same broker at nearly the same time.
func tenfold(what, title string, usual, larger stage) Workload {
	return Workload{
		Name:      "tenfold-" + what,
		title:     fmt.Sprintf("Ten times the %s: %s", what, title),
		local:     true,
		prewarmed: true,
		figures:   tenfoldFigures,
		stage: func(ctx context.Context, s *session, use func(round) error) error {
			return usual(ctx, s, func(runUsual round) error {
				return larger(ctx, s, func(runLarger round) error {
					return use(func(duration time.Duration) (both load.Sample, err error) {
						for _, run := range []round{runUsual, runLarger} {
							part, err := run(duration / 2)
							if err != nil {
								return load.Sample{}, err
							}
							both.Add(part)
							both.Parts = append(both.Parts, part)
						}
						if both.BrokerCPU == 0 {
							err = errors.New("it compares CPU time, so it needs the broker's process")
						}
						return both, err
					})
				})
			})
		},
	}
}

func tenfoldFigures(s load.Sample) []report.Figure {
	usual, larger := s.Halves()
	cost := func(s load.Sample) float64 { return microseconds(s.BrokerCPU) / float64(s.Batches) }
	return []report.Figure{
		figure(requestCost, report.Lower, cost(usual)),
		figure("the same at ten times", report.Lower, cost(larger)),
		figure(costGrowth, report.Neutral, cost(larger)/cost(usual)),
	}
}
