package perf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"millrace/perf/internal/bench"
	"millrace/perf/internal/host"
	"millrace/perf/internal/profiles"
	"millrace/perf/internal/report"
)

// record runs the plan on the generator's CPUs. It saves each result as it comes, and whatever happens, it writes a
// report of those that it has.
func (o Options) record(ctx context.Context, out io.Writer, plan bench.Plan, setup report.Setup, run func(bench.Plan) error) error {
	if setup.Resumed == nil {
		setup.Started, setup.Command = time.Now().UTC().Truncate(time.Second), o.Command
	}
	var results report.Results
	plan.Finished = func(result report.Result) error {
		result.Setup = setup
		results = results.Merge(Workloads(), result)
		lines := []string{result.Workload}
		for _, line := range result.Summary() {
			lines = append(lines, "  "+line)
		}
		o.display.keep(lines...)
		return o.save(result)
	}
	err := host.Pinned(o.GeneratorCPUs, func() error { return run(plan) })
	o.display.print("")
	if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
		err = errors.Join(err, cause)
	}
	if len(results) == 0 {
		return err
	}
	return errors.Join(err, writeReport(out, results))
}

// save reads the file anew, so that runs of different workloads may follow each other into it.
func (o Options) save(results ...report.Result) error {
	if o.JSON == "" {
		return nil
	}
	earlier, err := report.Read(o.JSON)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := earlier.Merge(Workloads(), results...).Save(o.JSON); err != nil {
		return fmt.Errorf("save the results: %w", err)
	}
	return nil
}

// prepareOutputs finds out before the first workload whether its results can be kept.
func (o Options) prepareOutputs() error {
	if o.ProfileDir != "" {
		if err := os.MkdirAll(o.ProfileDir, 0o755); err != nil {
			return fmt.Errorf("make the folder for profiles: %w", err)
		}
	}
	return o.save()
}

func writeReport(out io.Writer, results report.Results) error {
	_, err := io.WriteString(out, results.Markdown())
	for _, result := range results {
		for _, column := range result.Columns {
			for _, path := range column.Profiles {
				err = errors.Join(err, profiles.WriteTop(out, path))
			}
		}
	}
	return err
}
