package perf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"millrace/perf/internal/bench"
	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

// RunOptions names the broker for [Run].
type RunOptions struct {
	Options
	// Bootstrap is the host:port of a plaintext listener. The load goes to the leaders that it names.
	Bootstrap string
	// BrokerPIDs adds the summed CPU time of those processes, on this machine, to the report.
	BrokerPIDs []int
}

// Run loads a running cluster, on topics that it creates and deletes, and writes a Markdown report.
func Run(ctx context.Context, out io.Writer, options RunOptions) error {
	plan, err := options.plan(bench.OneBroker)
	if err != nil {
		return err
	}
	if err := options.check(plan); err != nil {
		return err
	}
	var column report.Column
	err = host.Pinned(options.GeneratorCPUs, func() error {
		column, err = plan.Load(ctx, bench.Target{Addr: options.Bootstrap, PIDs: options.BrokerPIDs})
		return err
	})
	if err != nil {
		return err
	}
	return report.Report{
		Columns: []report.Column{column},
		Facts:   []string{describePlan(plan), fmt.Sprintf("Generator on %s; %s.", host.Hardware(), host.Kernel())},
	}.Write(out)
}

func (o RunOptions) check(plan bench.Plan) error {
	switch {
	case o.Bootstrap == "":
		return errors.New("no broker to load; give its address as host:port")
	case plan.NeedsTLS():
		return errors.New("only compare runs the TLS workloads, on a broker with a certificate of its making")
	case plan.Needs() == bench.OwnCluster:
		return errors.New("the failover workload kills brokers, so only compare runs it, on a cluster of its own")
	case plan.Needs() == bench.AnyCluster && len(o.BrokerPIDs) > 0 && len(o.BrokerPIDs) < load.Replicas:
		return errors.New("the replicated workloads count the CPU time of the whole cluster; name every broker's process, or none")
	}
	for i, pid := range o.BrokerPIDs {
		if pid < 1 || slices.Contains(o.BrokerPIDs[:i], pid) {
			return fmt.Errorf("process ids must be positive and differ, unlike %v", o.BrokerPIDs)
		}
		if _, err := host.CPUTime(pid); err != nil {
			return err
		}
	}
	return nil
}
