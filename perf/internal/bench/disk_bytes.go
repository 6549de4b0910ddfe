package bench

import (
	"context"
	"fmt"
	"math"
	"time"

	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const (
	// diskBytesTime covers several checkpoints, and several rounds of the kernel's write-back.
	diskBytesTime = 5 * time.Minute
	// diskBytesRate, in records a second, is the same for all. At its full speed a broker would spread the cost of
	// each page that it writes again over more records.
	diskBytesRate = 100_000

	amplification = "bytes written for each acknowledged"
	belowRate     = "The broker took under 95% of the records that were due."
)

func diskBytes(partitions int) Workload {
	return Workload{
		Name: "disk-bytes",
		title: fmt.Sprintf("Bytes that reach the disk: %s keyed records/s over %s partitions",
			report.Number(diskBytesRate), report.Number(float64(partitions))),
		trials: func(ctx context.Context, s *session) ([]report.Figure, error) {
			return diskBytesTrial(ctx, s, partitions)
		},
		method: method{
			own: &ownBroker{perRun: true}, millraceOnly: true, runs: 1, duration: diskBytesTime, diskBytes: 16 << 30,
			durableGoals: []goal{{measure: amplification, below: 4}},
		},
	}
}

// diskBytesTrial counts from one write-back to another, so that no write escapes by being put off.
func diskBytesTrial(ctx context.Context, s *session, partitions int) ([]report.Figure, error) {
	producers := keyedProducers(partitions)
	topic, err := s.primedTopic(ctx, partitions, producers)
	if err != nil {
		return nil, err
	}
	before, err := s.diskWrites()
	if err != nil {
		return nil, err
	}
	window := s.window(s.runTime())
	window.MaxBytes, window.BytesPerSecond = math.MaxInt64, producers.Batch.Size(diskBytesRate)
	s.plan.progress(s.label, "writing for %v", window.Duration)
	sample, err := producers.Run(ctx, topic, window)
	if err != nil {
		return nil, err
	}
	after, err := s.diskWrites()
	if err != nil {
		return nil, err
	}
	ratio, rate := figure(amplification, report.Lower, float64(after-before)/float64(sample.Bytes)), keyedRecords*perSecond(sample)
	if rate < 0.95*diskBytesRate {
		ratio.Caveats = []string{belowRate}
	}
	return s.shown(ratio,
		figure("MiB acknowledged", report.Neutral, mebibytes(sample.Bytes)),
		figure("MiB written", report.Neutral, mebibytes(after-before)),
		figure("duration, s", report.Neutral, sample.Elapsed.Seconds())), nil
}

// primedTopic returns a topic to which every producer has written once. It is left to go with the broker.
func (s *session) primedTopic(ctx context.Context, partitions int, producers load.Scatterers) (*load.Topic, error) {
	topic, err := s.cluster.CreateTopic(ctx, partitions)
	if err != nil {
		return nil, err
	}
	_, err = producers.Run(ctx, topic, load.Window{})
	return topic, err
}

func (s *session) diskWrites() (int64, error) {
	if err := s.writeBack(); err != nil {
		return 0, err
	}
	return host.DiskWrites(s.target.DataDir)
}
