package perf

import (
	"context"
	"errors"
	"fmt"
	"io"

	"millrace/perf/internal/bench"
	"millrace/perf/internal/host"
	"millrace/perf/internal/report"
)

// RunOptions names the broker for [Run].
type RunOptions struct {
	Options
	// Bootstrap is the host:port of a plaintext listener. The load goes to the leaders that it names.
	Bootstrap string
	// BrokerPID adds the CPU time of that process, on this machine, to the report. Zero leaves it out.
	BrokerPID int
}

// Run loads a running cluster, on topics that it creates and deletes, and writes a Markdown report.
func Run(ctx context.Context, out io.Writer, options RunOptions) error {
	plan, err := options.plan()
	if err != nil {
		return err
	}
	if options.Bootstrap == "" {
		return errors.New("no broker to load; give its address as host:port")
	}
	if _, err := host.CPUTime(options.BrokerPID); err != nil {
		return err
	}
	var column report.Column
	err = host.Pinned(options.GeneratorCPUs, func() error {
		column, err = plan.Load(ctx, bench.Target{Addr: options.Bootstrap, PID: options.BrokerPID})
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
