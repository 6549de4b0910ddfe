package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"millrace/internal/brokerproc"
	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

// idleTime lets a broker finish what it starts after its first reply, before its memory is read.
var idleTime = 3 * time.Second

// Contender is a broker that can be started.
type Contender interface {
	// Start runs a new broker with all its files in dir, and with more settings.
	Start(ctx context.Context, dir string, more map[string]string) (*brokerproc.Process, error)
	// StartCluster runs a new cluster with all its files in dir.
	StartCluster(ctx context.Context, dir string, size int) (*brokerproc.Cluster, error)
	// Name may be more exact after a start than before.
	Name() string
}

// TakeTurns puts the contenders through the plan, one at a time, each run on a new broker, and then a new
// cluster, with its files under dir. They alternate, so that a drift in the machine's speed falls on all alike.
func (p Plan) TakeTurns(ctx context.Context, dir string, contenders []Contender) ([]report.Column, error) {
	columns := make([]report.Column, len(contenders))
	for run := range p.Runs {
		for i, contender := range contenders {
			figures, err := p.takeTurn(ctx, dir, contender, run)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", contender.Name(), err)
			}
			columns[i] = report.Column{Name: contender.Name(), Figures: append(columns[i].Figures, figures...)}
		}
	}
	return columns, nil
}

func (p Plan) takeTurn(ctx context.Context, parent string, contender Contender, run int) ([]report.Figure, error) {
	alone, together, secured := p, p, p
	alone.Workloads = slices.DeleteFunc(slices.Clone(p.Workloads), func(w Workload) bool { return w.Needs > OneBroker || w.TLS })
	together.Workloads = slices.DeleteFunc(slices.Clone(p.Workloads), func(w Workload) bool { return w.Needs == OneBroker })
	secured.Workloads = slices.DeleteFunc(slices.Clone(p.Workloads), func(w Workload) bool { return !w.TLS })
	var all []report.Figure
	for _, part := range []Plan{alone, together, secured} {
		if len(part.Workloads) == 0 {
			continue
		}
		figures, err := part.startAndRun(ctx, parent, contender, run)
		if err != nil {
			return nil, err
		}
		all = append(all, figures...)
	}
	return all, nil
}

func (p Plan) startAndRun(ctx context.Context, parent string, contender Contender, run int) (figures []report.Figure, err error) {
	dir, err := os.MkdirTemp(parent, "broker-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := host.WriteBack(dir); err != nil { // or the start's own syncs would wait for the last turn's pages
		return nil, err
	}
	if p.Needs() == OneBroker {
		return p.runOnBroker(ctx, dir, contender, run)
	}
	return p.runOnCluster(ctx, dir, contender, run)
}

func (p Plan) runOnBroker(ctx context.Context, dir string, contender Contender, run int) (figures []report.Figure, err error) {
	p.progress(p.label(contender.Name(), run), "starting")
	var settings map[string]string
	target := Target{DataDir: dir}
	if p.NeedsTLS() {
		if settings, target.tls, err = prepareTLS(dir); err != nil {
			return nil, err
		}
	}
	broker, err := contender.Start(ctx, dir, settings)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, broker.Stop()) }()

	target.Addr, target.PIDs, target.process = broker.Addr, []int{broker.PID}, broker
	if p.NeedsTLS() {
		target.Addr = broker.TLSAddr
		return p.runOnce(ctx, target, p.label(contender.Name(), run))
	}
	idle, err := idleFigures(ctx, broker)
	if err != nil {
		return nil, err
	}
	figures, err = p.runOnce(ctx, target, p.label(contender.Name(), run))
	return append(figures, idle...), err
}

func (p Plan) runOnCluster(ctx context.Context, dir string, contender Contender, run int) (figures []report.Figure, err error) {
	p.progress(p.label(contender.Name(), run), "starting %d nodes", load.Replicas)
	cluster, err := contender.StartCluster(ctx, dir, load.Replicas)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()

	target := Target{Addr: cluster.Running()[0].Addr, DataDir: dir, nodes: cluster}
	for _, node := range cluster.Running() {
		target.PIDs = append(target.PIDs, node.PID)
	}
	return p.runOnce(ctx, target, p.label(contender.Name(), run))
}

func idleFigures(ctx context.Context, broker *brokerproc.Process) ([]report.Figure, error) {
	if err := sleep(ctx, idleTime); err != nil {
		return nil, err
	}
	resident, err := host.ResidentBytes(broker.PID)
	row := func(measure string) report.Row {
		return report.Row{Workload: "Empty broker", Measure: measure, Better: report.Lower}
	}
	return []report.Figure{
		{Row: row("idle resident memory, MiB"), Value: float64(resident) / (1 << 20)},
		{Row: row("exec to first Metadata reply, ms"), Value: broker.Startup.Seconds() * 1000},
	}, err
}
