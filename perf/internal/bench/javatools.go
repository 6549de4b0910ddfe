package bench

import (
	"context"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const (
	toolRecords = 3_000_000

	toolBound = "The broker was under 90% busy in at least one run, so Kafka's tool was the limit."
)

func javaTools(s *session) load.JavaTools {
	const storedSize = smallValueSize + 20 // at most, with the batch around it
	return load.JavaTools{Command: s.kafka.Command, Records: min(toolRecords, s.plan.MaxBytes/storedSize), RecordSize: smallValueSize}
}

func javaProducer() Workload {
	return javaTool("producer", "ProducerPerformance", func(ctx context.Context, s *session, use func(round) error) error {
		return use(func(time.Duration) (sample load.Sample, err error) {
			err = s.withTopic(ctx, bulkConnections, func(topic *load.Topic) error {
				sample, err = javaTools(s).Produce(ctx, topic, s.window(0))
				return err
			})
			return sample, err
		})
	})
}

func javaConsumer() Workload {
	return javaTool("consumer", "ConsumerPerformance", func(ctx context.Context, s *session, use func(round) error) error {
		return s.withTopic(ctx, bulkConnections, func(topic *load.Topic) error {
			if _, err := javaTools(s).Produce(ctx, topic, load.Window{}); err != nil {
				return err
			}
			if err := s.writeBack(); err != nil {
				return err
			}
			return use(func(time.Duration) (load.Sample, error) { return javaTools(s).Consume(ctx, topic, s.window(0)) })
		})
	})
}

// javaTool makes a run of one pass of a tool, which outlasts the duration given here. One pass before them is the
// warm-up, as passes are too slow to repeat until they are flat.
func javaTool(name, class string, passes stage) Workload {
	return Workload{
		Name:    "java-" + name,
		title:   "Kafka's " + class + ", 100 B records",
		figures: toolFigures,
		stage: func(ctx context.Context, s *session, use func(round) error) error {
			return passes(ctx, s, func(pass round) error {
				if _, err := pass(0); err != nil {
					return err
				}
				return use(pass)
			})
		},
		method: method{javaTools: true, cold: true, duration: time.Millisecond},
	}
}

// toolFigures judges the limit by the broker, as the tool also spends time on starting and on joining its group.
func toolFigures(s load.Sample) []report.Figure {
	rate := figure(recordRate, report.Higher, float64(s.Batches)/s.ToolTime.Seconds())
	if s.BrokerCPU > 0 && s.BrokerCPU.Seconds() < saturated*s.ToolTime.Seconds() {
		rate.Caveats = []string{toolBound}
	}
	return append([]report.Figure{rate}, brokerFigures(s, figure(recordsPerCPU, report.Higher, perCPUSecond(s)))...)
}
