package bench

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"millrace/internal/brokerproc"
	"millrace/internal/kafkadist"
	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const deletionTimeout = 2 * time.Minute

// Plan is what every broker is put through.
type Plan struct {
	Workloads  []Workload
	Runs       int
	Duration   time.Duration // measured, for each workload in each run
	Warmup     time.Duration // the most wall time to spend before that
	MaxBytes   int64         // in a topic
	Progress   io.Writer
	Quick      bool // a workload with sizes or times of its own should shrink them
	BrokerCPUs []int
}

func (p Plan) progress(label, format string, args ...any) {
	_, _ = fmt.Fprintf(p.Progress, "%s: %s\n", label, fmt.Sprintf(format, args...))
}

func (p Plan) label(name string, run int) string {
	if p.Runs == 1 {
		return name
	}
	return fmt.Sprintf("run %d/%d, %s", run+1, p.Runs, name)
}

// Needs returns the most that any of the workloads asks for.
func (p Plan) Needs() Needs {
	most := OneBroker
	for _, workload := range p.Workloads {
		most = max(most, workload.Needs)
	}
	return most
}

// NeedsTLS reports whether any of the workloads does.
func (p Plan) NeedsTLS() bool {
	return slices.ContainsFunc(p.Workloads, func(w Workload) bool { return w.TLS })
}

// Target is a running broker or cluster.
type Target struct {
	Addr    string
	PIDs    []int  // empty if not on this machine
	DataDir string // empty if not known

	process *brokerproc.Process // nil unless it is one broker that the benchmark started
	tls     *tls.Config         // nil for plaintext
	nodes   nodeControl         // nil unless it is a cluster that the benchmark started
}

// Load puts a broker that is already running through the plan.
func (p Plan) Load(ctx context.Context, target Target) (report.Column, error) {
	column := report.Column{Name: target.Addr}
	for run := range p.Runs {
		figures, err := p.runOnce(ctx, target, p.label(target.Addr, run))
		if err != nil {
			return column, err
		}
		column.Figures = append(column.Figures, figures...)
	}
	return column, nil
}

func (p Plan) runOnce(ctx context.Context, target Target, label string) ([]report.Figure, error) {
	cluster, err := load.ConnectWith(ctx, target.Addr, target.tls)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	var all []report.Figure
	for _, workload := range p.Workloads {
		s := &session{plan: p, target: target, cluster: cluster, workload: workload, label: label + ", " + workload.Name}
		figures, err := s.run(ctx)
		if err != nil {
			return nil, fmt.Errorf("workload %s: %w", workload.Name, err)
		}
		all = append(all, figures...)
	}
	return all, nil
}

// session is one workload on one broker.
type session struct {
	plan     Plan
	target   Target
	cluster  *load.Cluster
	workload Workload
	label    string
	basis    float64         // see method.basis
	kafka    *kafkadist.Dist // see method.javaTools; its Command runs on the generator's CPUs
}

func (s *session) run(ctx context.Context) (figures []report.Figure, err error) {
	if s.workload.trials != nil {
		return s.workload.trials(ctx, s)
	}
	err = s.workload.stage(ctx, s, func(run round) (err error) {
		figures, err = s.warmUpAndMeasure(run)
		return err
	})
	return figures, err
}

func (s *session) warmUpAndMeasure(run round) ([]report.Figure, error) {
	limit := s.plan.Warmup
	if s.workload.prewarmed {
		limit /= prewarmedDivisor
	}
	var warmth trend
	for start := time.Now(); !warmth.flat() && time.Since(start) < limit; {
		sample, err := run(min(warmth.nextRound(), s.plan.Duration, limit))
		if err != nil {
			return nil, err
		}
		warmth = append(warmth, sample)
		s.show("warming up", sample)
	}
	// A round that meets the byte limit ends early. A remainder too short for a steady state is not worth another.
	var total load.Sample
	for total.Elapsed < s.plan.Duration*9/10 {
		sample, err := run(s.plan.Duration - total.Elapsed)
		if err != nil {
			return nil, err
		}
		total.Add(sample)
		s.show("measuring", sample)
	}
	figures := s.workload.figures(total)
	for i := range figures {
		figures[i].Workload = s.workload.title
		if figures[i].Better != report.Neutral {
			figures[i].Caveats = append(figures[i].Caveats, warmth.caveats(total)...)
		}
	}
	return figures, nil
}

func (s *session) show(phase string, sample load.Sample) {
	var parts []string
	for _, figure := range s.workload.figures(sample) {
		if figure.Better != report.Neutral {
			parts = append(parts, figure.Measure+" "+report.Number(figure.Value))
		}
	}
	if sample.CompilerCPU > 0 {
		parts = append(parts, fmt.Sprintf("JIT compiler %.0f%%", 100*compilerShare(sample)))
	}
	s.plan.progress(s.label, "%s: %s", phase, strings.Join(parts, "; "))
}

func (s *session) watch() (func(*load.Sample) error, error) {
	return func(*load.Sample) error { return nil }, nil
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
	if err = s.writeBack(); err == nil {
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
