package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"millrace/internal/launch/kafkadist"
	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const deletionTimeout = 2 * time.Minute

// session is one workload on one broker.
type session struct {
	plan     Plan
	target   Target
	cluster  *load.Cluster
	workload Workload
	label    string
	basis    float64         // see method.basis
	kafka    *kafkadist.Dist // see method.javaTools; its Command runs on the generator's CPUs

	participant *participant
	column      *report.Column // where its runs go
	round       round          // while its stage is open
	warmth      trend
	warmedFor   time.Duration

	// A stage may set these.
	rush      round         // the same load at a higher rate, which warms a JIT compiler sooner
	period    time.Duration // the load repeats itself in this time, so a run should be a multiple of it
	clientPID int           // of a process that holds its clients, and rests when the broker does

	rivals     []*session // up at the same time, and resting while this one is loaded
	openLoop   bool       // as its last round showed
	restingCPU time.Duration
}

func (s *session) warmUp() error {
	limit := s.plan.Warmup
	if s.workload.prewarmed {
		limit /= prewarmedDivisor
	}
	start := time.Now()
	if err := s.rushWhileCompiling(limit * 3 / 4); err != nil {
		return err
	}
	for !s.warmth.flat() && time.Since(start) < limit {
		sample, err := s.runRound("warming up", min(s.warmth.nextRound(), s.plan.Duration, limit))
		if err != nil {
			return err
		}
		if len(s.target.Metrics) > 0 {
			sample.BrokerCPU = 0 // so that the trend allows for a compiler that it cannot see
		}
		s.warmth = append(s.warmth, sample)
	}
	return nil
}

// rushWhileCompiling comes before the warm-up at the true rate, at which Kafka's code would take many minutes to get hot.
func (s *session) rushWhileCompiling(limit time.Duration) error {
	if s.rush == nil || !s.target.isKafka {
		return nil
	}
	for start := time.Now(); time.Since(start) < limit; {
		sample, err := s.rush(min(coldRound, limit))
		if err != nil {
			return err
		}
		s.show("warming up at a higher rate", sample)
		if !compiling(sample) {
			break
		}
	}
	return nil
}

// measure makes one run.
func (s *session) measure(ctx context.Context, phase string) ([]report.Figure, error) {
	if s.workload.trials != nil {
		s.plan.progress(s.label, "%s", phase)
		return s.workload.trials(ctx, s)
	}
	s.restingCPU = 0
	total, err := s.runFor(phase, s.runTime())
	if err != nil {
		return nil, err
	}
	figures := withHostUsage(s.workload.figures(withoutCompiler(total)), total, host.DiskTime(s.target.DataDir) > 0)
	if s.target.isKafka && !s.workload.cold {
		figures = append(figures,
			figure("warm-up, s", report.Neutral, s.warmedFor.Seconds()),
			figure("JIT compiler, % of the CPU time, not charged", report.Neutral, 100*compilerShare(total)))
	}
	var caveats []string
	if !s.workload.cold {
		caveats = s.warmth.caveats(total)
	}
	if s.restingCPU.Seconds() > restless*total.Elapsed.Seconds() {
		caveats = append(caveats, rivalBusy)
	}
	for i := range figures {
		if figures[i].Better != report.Neutral {
			figures[i].Caveats = append(figures[i].Caveats, caveats...)
		}
	}
	return figures, nil
}

func (s *session) runTime() time.Duration {
	if s.workload.duration > 0 && !s.plan.Quick {
		return s.workload.duration
	}
	if whole := s.plan.Duration.Round(s.period); whole > 0 {
		return whole
	}
	return s.plan.Duration
}

// runFor adds up rounds, as one that meets the byte limit ends early. A remainder too short for a steady state is not
// worth another.
func (s *session) runFor(phase string, duration time.Duration) (total load.Sample, err error) {
	for total.Elapsed < duration*9/10 {
		sample, err := s.runRound(phase, duration-total.Elapsed)
		if err != nil {
			return total, err
		}
		total.Add(sample)
	}
	return total, nil
}

func (s *session) runRound(phase string, duration time.Duration) (load.Sample, error) {
	sample, err := s.round(duration)
	if err == nil {
		s.openLoop = sample.SendLag != nil
		s.show(phase, sample)
	}
	return sample, err
}

func (s *session) show(phase string, sample load.Sample) {
	var parts []string
	for _, figure := range s.workload.figures(withoutCompiler(sample)) {
		if figure.Better != report.Neutral {
			parts = append(parts, figure.Measure+" "+report.Number(figure.Value))
		}
	}
	if sample.CompilerCPU > 0 {
		parts = append(parts, fmt.Sprintf("JIT compiler %.0f%%", 100*compilerShare(sample)))
	}
	s.plan.progress(s.label, "%s: %s", phase, strings.Join(parts, "; "))
}

// withTopic runs work on a new topic with nothing dirty on the disk, and returns once the topic's files are gone.
func (s *session) withTopic(ctx context.Context, partitions int, work func(*load.Topic) error) error {
	create := s.cluster.CreateTopic
	if s.workload.Needs > OneBroker {
		create = s.cluster.CreateReplicatedTopic
	}
	topic, err := create(ctx, partitions)
	if err != nil {
		return err
	}
	err = s.writeBack()
	if err == nil {
		err = work(topic)
	}
	if err := errors.Join(err, topic.Delete(ctx)); err != nil {
		return err
	}
	return s.awaitRemoval(ctx, topic.Name)
}

func (s *session) writeBack() error {
	if s.target.DataDir == "" {
		return nil
	}
	return host.WriteBack(s.target.DataDir)
}

func (s *session) awaitRemoval(ctx context.Context, topic string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, deletionTimeout,
		fmt.Errorf("the files of %s are still there %v after its deletion", topic, deletionTimeout))
	defer cancel()
	for s.target.DataDir != "" && holdsTopic(s.target.DataDir, topic) {
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}

func holdsTopic(dir, topic string) (found bool) {
	// Entries vanish under the walk, so its errors mean nothing.
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		found = found || strings.Contains(filepath.Base(path), topic)
		return nil
	})
	return found
}
