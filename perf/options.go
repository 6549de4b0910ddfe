// Package perf measures brokers that speak the Kafka protocol: [Run] loads one that is running, and [Compare]
// sets millrace beside Apache Kafka. Both check every reply, and fail if one is wrong.
package perf

import (
	"errors"
	"fmt"
	"io"
	"time"

	"millrace/perf/internal/bench"
	"millrace/perf/internal/host"
)

// Options describes the load. Start from [DefaultOptions].
type Options struct {
	// Workloads names those to run, among [Workloads]. Empty means all in Compare, and in Run those that need only
	// one plaintext broker.
	Workloads []string
	// Runs is how often to measure each workload. The report gives the median and the range.
	Runs int
	// Duration is the measured time of one workload in one run.
	Duration time.Duration
	// Warmup bounds the time spent before each measurement waiting for the figures to be flat.
	Warmup time.Duration
	// MaxBytes bounds what one topic takes in; the replicated workload counts each copy. A measurement that reaches
	// it goes on with a new topic.
	MaxBytes int64
	// Rate is the records per second of the latency workload.
	Rate int
	// GeneratorCPUs confines the whole calling process while it generates load. Empty leaves it free in Run, and
	// means the first CPU in Compare.
	GeneratorCPUs []int
	// Progress gets a line for each step; it may be nil.
	Progress io.Writer
}

// Workloads lists the names of the workloads, in the order that they run.
func Workloads() []string { return bench.Names() }

// DefaultOptions returns one run of the usual workloads.
func DefaultOptions() Options {
	return Options{
		Runs:     1,
		Duration: 5 * time.Second,
		Warmup:   2 * time.Minute,
		MaxBytes: 1 << 30,
		Rate:     2000,
	}
}

func (o Options) plan(usual bench.Needs) (bench.Plan, error) {
	workloads, err := bench.Select(o.Workloads, usual, o.Rate)
	switch {
	case err != nil:
	case o.Runs < 1:
		err = errors.New("the number of runs must be at least 1")
	case o.Duration < time.Millisecond:
		err = errors.New("the duration must be at least 1ms")
	case o.Warmup < 0:
		err = errors.New("the warm-up cannot be negative; 0 skips it")
	case o.MaxBytes < 1<<20:
		err = errors.New("the limit of a topic must be at least 1 MiB")
	case o.Rate < 1:
		err = errors.New("the rate must be at least 1 record a second")
	default:
		err = host.CheckCPUs(o.GeneratorCPUs)
	}
	if o.Progress == nil {
		o.Progress = io.Discard
	}
	return bench.Plan{
		Workloads: workloads,
		Runs:      o.Runs,
		Duration:  o.Duration,
		Warmup:    o.Warmup,
		MaxBytes:  o.MaxBytes,
		Progress:  o.Progress,
	}, err
}

func describePlan(plan bench.Plan) string {
	runs := "One run"
	if plan.Runs > 1 {
		runs = fmt.Sprintf("Median (lowest–highest) of %d runs", plan.Runs)
	}
	return fmt.Sprintf("%s of %v a workload, after a warm-up of at most %v; acks=all; at most %d MiB a topic.",
		runs, plan.Duration, plan.Warmup, plan.MaxBytes>>20)
}
