package bench

import (
	"context"
	"fmt"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/wire"
)

const (
	byteRate = "MiB/s"
	byteCost = "broker CPU, s/GiB"

	// plainBytes of JSON compress to about the Java producer's batch.size.
	plainBytes  = 64 << 10
	longestFill = time.Minute // for a slow network; otherwise the byte limit ends it
)

func bulkProducers(kibibytes int) load.Producers {
	return load.Producers{Batch: wire.FullBatch(kibibytes), Connections: bulkConnections, Depth: javaDepth}
}

func bulkProduce(kibibytes int) Workload {
	target := goal{measure: byteCost, ratio: 1.3}
	if kibibytes <= 16 {
		target.ratio = 2
	}
	return Workload{
		Name:    fmt.Sprintf("produce-%dk", kibibytes),
		title:   fmt.Sprintf("Bulk produce, %d KiB batches", kibibytes),
		figures: byteFigures,
		stage:   onFreshTopics(bulkConnections, func() generator { return bulkProducers(kibibytes) }),
		method: method{
			goals: []goal{target}, floor: produceFloor(kibibytes),
			durableGoals: []goal{{measure: byteRate, ratio: 0.8, toDisk: true}}, disk: syncedStream(bulkConnections * javaDepth * kibibytes << 10),
		},
	}
}

func produceFloor(kibibytes int) stage {
	return onFreshFloors(bulkConnections, wire.FullBatch(kibibytes), func(ctx context.Context, floor *load.Floor, window load.Window) (load.Sample, error) {
		return floor.Produce(ctx, javaDepth, window)
	})
}

// onFreshFloors is onFreshTopics without a broker.
func onFreshFloors(partitions int, batch wire.Batch, run func(context.Context, *load.Floor, load.Window) (load.Sample, error)) stage {
	return func(ctx context.Context, s *session, use func(round) error) error {
		return use(func(duration time.Duration) (sample load.Sample, err error) {
			err = s.withFloor(partitions, batch, func(floor *load.Floor) error {
				sample, err = run(ctx, floor, s.window(duration))
				return err
			})
			return sample, err
		})
	}
}

// withFloor is withTopic without a broker.
func (s *session) withFloor(partitions int, batch wire.Batch, work func(*load.Floor) error) error {
	floor, err := load.NewFloor(s.target.DataDir, s.plan.BrokerCPUs, partitions, batch)
	if err != nil {
		return err
	}
	defer floor.Close()
	if err := s.writeBack(); err != nil {
		return err
	}
	return work(floor)
}

func compressed(codec wire.Codec) Workload {
	return Workload{
		Name:    "produce-" + codec.String(),
		title:   fmt.Sprintf("Compressed produce, %v, JSON records", codec),
		figures: byteFigures,
		stage: func(ctx context.Context, s *session, use func(round) error) error {
			batch, err := wire.CompressedBatch(codec, plainBytes)
			if err != nil {
				return err
			}
			return onFreshTopics(bulkConnections, func() generator {
				return load.Producers{Batch: batch, Connections: bulkConnections, Depth: javaDepth}
			})(ctx, s, use)
		},
		method: method{goals: []goal{{measure: byteCost, ratio: 1.3}}},
	}
}

func bulkFetch() Workload {
	return Workload{
		Name:    "fetch",
		title:   "Bulk fetch from the page cache",
		figures: byteFigures,
		stage:   stageFetch,
		method:  method{goals: []goal{{measure: byteCost, ratio: 1.3}}, floor: fetchFloor},
	}
}

// stageFetch fills one topic for all rounds.
func stageFetch(ctx context.Context, s *session, use func(round) error) error {
	return s.withTopic(ctx, bulkConnections, func(topic *load.Topic) error {
		fetchers, _, err := s.fill(ctx, topic, s.plan.MaxBytes)
		if err != nil {
			return err
		}
		return use(func(duration time.Duration) (load.Sample, error) {
			return fetchers.Run(ctx, topic, s.window(duration))
		})
	})
}

// fill writes at most limit bytes of 16 KiB batches, and returns how many. By then the pages are clean and every
// byte has been read and compared.
func (s *session) fill(ctx context.Context, topic *load.Topic, limit int64) (load.Fetchers, int64, error) {
	producers := bulkProducers(16)
	fetchers := load.Fetchers{Batch: producers.Batch}
	filled, err := producers.Run(ctx, topic, load.Window{Duration: longestFill, MaxBytes: limit})
	if err == nil {
		err = s.writeBack()
	}
	if err == nil {
		err = fetchers.Verify(ctx, topic)
	}
	return fetchers, filled.Bytes, err
}

func fetchFloor(ctx context.Context, s *session, use func(round) error) error {
	return s.withFloor(bulkConnections, wire.FullBatch(16), func(floor *load.Floor) error {
		if _, err := floor.Produce(ctx, javaDepth, s.window(longestFill)); err != nil {
			return err
		}
		if err := s.writeBack(); err != nil {
			return err
		}
		return use(func(duration time.Duration) (load.Sample, error) { return floor.Fetch(ctx, s.window(duration)) })
	})
}
