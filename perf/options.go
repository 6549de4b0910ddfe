// Package perf measures brokers that speak the Kafka protocol: [Run] loads those that are running, and [Compare]
// sets millrace beside Apache Kafka. Both check every reply, and fail if one is wrong. [Report] presents what they saved,
// and [Publish] makes the run behind BENCHMARKS.md.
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
	// Workloads names those to run, among [Workloads]. Empty means the usual ones, and in Run those of them that need
	// only one plaintext broker.
	Workloads []string
	// Quick makes the usual workloads fewer, and shrinks those with sizes or times of their own. See [QuickOptions].
	Quick bool
	// Runs is how often to measure each workload. The report gives the median and the range.
	Runs int
	// Duration is the measured time of one workload in one run.
	Duration time.Duration
	// Warmup bounds the time spent before each workload waiting for the figures to be flat.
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
	// JSON, if set, is a file that gets each workload's result as it is finished. Its other results are kept.
	JSON string
	// Command is recorded with the results, so that a reader can repeat them.
	Command string
	// ProfileDir, if set, is a folder that gets millrace's CPU and heap profiles from one more run of each workload.
	// Their top costs follow the report.
	ProfileDir string

	display *display
}

// Workloads lists the names of the workloads, in the order that they run.
func Workloads() []string { return bench.Names() }

// DefaultOptions returns five runs of the usual workloads.
func DefaultOptions() Options {
	return Options{
		Runs:     5,
		Duration: 4 * time.Second,
		Warmup:   10 * time.Minute, // three JVMs on one core take over five
		MaxBytes: 1 << 30,
		Rate:     2000,
	}
}

// QuickOptions returns those for a first look, in a few minutes.
func QuickOptions() Options {
	options := DefaultOptions()
	options.Quick, options.Runs, options.Duration, options.Warmup, options.MaxBytes = true, 3, time.Second, 20*time.Second, 256<<20
	return options
}

func (o *Options) plan(usual bench.Needs) (bench.Plan, error) {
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
	if len(o.Workloads) == 0 {
		workloads = bench.Usual(workloads, o.Quick, usual == bench.OwnCluster)
	}
	o.display = newDisplay(o.Progress)
	return bench.Plan{
		Workloads:  workloads,
		Runs:       o.Runs,
		Duration:   o.Duration,
		Warmup:     o.Warmup,
		MaxBytes:   o.MaxBytes,
		Progress:   o.display,
		Quick:      o.Quick,
		ProfileDir: o.ProfileDir,
	}, err
}

func describePlan(plan bench.Plan, brokers int) []string {
	runs := "One run"
	if plan.Runs > 1 {
		runs = fmt.Sprintf("Median (lowest–highest) of %d runs", plan.Runs)
	}
	warmup := fmt.Sprint("of at most ", plan.Warmup)
	if !plan.Deadline.IsZero() {
		warmup = "that ends when the figures are flat or its share of the run's time is used"
	}
	lines := []string{fmt.Sprintf("%s of %v, after a warm-up %s, with acks=all and at most %d MiB a topic, unless a workload has its own.",
		runs, plan.Duration, warmup, plan.MaxBytes>>20)}
	if brokers > 1 {
		lines = append(lines, "A ratio above 1 is that many times better than the first column; one below 1 is worse.")
	}
	if plan.Quick {
		lines = append(lines, "A quick look, with smaller workloads and too short a warm-up for a JVM.")
	}
	return lines
}
