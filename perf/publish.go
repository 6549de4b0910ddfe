package perf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"millrace/perf/internal/bench"
	"millrace/perf/internal/report"
)

// The files that Publish writes, from the root of the checkout.
const publishedResults = "docs/benchmarks/results.json"

var publishedPages = []string{"BENCHMARKS.md", "README.md", "docs/benchmark-details.md"}

// PublishOptions describes the run of [Publish]. Start from [DefaultPublishOptions].
type PublishOptions struct {
	// CompareOptions must leave the binary, the variants, the settings and the JSON file to Publish. Its Workloads are
	// the rows to measure, even if the run has them already; empty means those that the run lacks.
	CompareOptions
	// Within is the most time to take. Kafka's warm-ups get all of it that the rest leaves.
	Within time.Duration
}

// DefaultPublishOptions returns those of the run behind BENCHMARKS.md.
func DefaultPublishOptions() PublishOptions {
	options := PublishOptions{CompareOptions: CompareOptions{Options: DefaultOptions()}, Within: 45 * time.Minute}
	options.Runs, options.Duration = 3, 3*time.Second
	return options
}

// Publish measures the commit that is checked out around the working directory, and rewrites the pages that give its
// figures. If the saved results are of the same broker it resumes their run, and otherwise it replaces them.
// After an error or an interruption, the pages have the rows that were finished.
func Publish(ctx context.Context, out io.Writer, options PublishOptions) error {
	if err := options.check(); err != nil {
		return err
	}
	source, err := openCheckout(ctx)
	if err != nil {
		return err
	}
	p := publication{PublishOptions: options, source: source, started: time.Now()}
	p.JSON, p.commit = filepath.Join(source.root, publishedResults), source.commit
	if err := p.findEarlierRun(ctx); err != nil {
		return err
	}
	plan, err := p.plan(bench.OwnCluster)
	if err != nil {
		return err
	}
	plan.Workloads, err = bench.Published()
	if err != nil {
		return err
	}
	due, err := p.dueAmong(plan.Workloads)
	if err != nil {
		return err
	}
	if len(due) > 0 {
		err = p.measure(ctx, out, plan, due)
	}
	return errors.Join(err, p.rewritePages(plan))
}

func (o PublishOptions) check() error {
	variants := len(o.Millrace) + len(o.Backends) + len(o.Handlers) + len(o.Folders) + len(o.Modes) + len(o.Settings)
	switch {
	case o.Within <= 0:
		return errors.New("the time for the run must be positive")
	case variants > 0, o.Quick, o.JSON != "":
		return errors.New("published figures are of this checkout's broker with its defaults, and have their own file; use compare for anything else")
	}
	return nil
}

// publication is one call of Publish.
type publication struct {
	PublishOptions
	source  checkout
	started time.Time
	earlier report.Results // of the run that is resumed; empty for a new run
}

func (p *publication) findEarlierRun(ctx context.Context) error {
	saved, err := report.Read(p.JSON)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	run, err := saved.Run()
	if err == nil && p.source.hasBrokerOf(ctx, run.Commit) {
		p.earlier, p.commit = saved, run.Commit
	} else if len(saved) > 0 && len(p.Workloads) > 0 {
		return fmt.Errorf("%s is not one run of this broker, so no rows can be added to it; name no workloads to measure all anew", publishedResults)
	}
	return nil
}

func (p *publication) dueAmong(published []bench.Workload) ([]bench.Workload, error) {
	if len(p.Workloads) == 0 {
		return lacking(published, p.earlier), nil
	}
	for _, name := range p.Workloads {
		if !slices.Contains(names(published), name) {
			return nil, fmt.Errorf("%q is not published; choose among %s", name, strings.Join(names(published), ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(published), func(w bench.Workload) bool { return !slices.Contains(p.Workloads, w.Name) }), nil
}

// measure describes the whole plan, so that all the rows of a run have one setup, and runs those that are due.
func (p *publication) measure(ctx context.Context, out io.Writer, plan bench.Plan, due []bench.Workload) error {
	if err := os.MkdirAll(filepath.Dir(p.JSON), 0o755); err != nil {
		return err
	}
	// The plan aims at an earlier end than the cut, as the workloads' times are estimates. Cleaning up follows the cut.
	plan.Deadline = p.started.Add(p.Within - p.Within/25)
	ctx, cancel := context.WithDeadlineCause(ctx, p.started.Add(p.Within-p.Within/100), fmt.Errorf("the %v for the run are over", p.Within))
	defer cancel()
	return p.withContenders(ctx, plan, func(ctx context.Context, plan bench.Plan, setup report.Setup, run func(bench.Plan) error) error {
		setup, err := p.beginOrResume(setup)
		if err != nil {
			return err
		}
		plan.Workloads = due
		return p.record(ctx, out, plan, setup, run)
	})
}

func (p *publication) beginOrResume(setup report.Setup) (report.Setup, error) {
	setup.Commit = p.commit
	if len(p.earlier) == 0 {
		return setup, report.Results{}.Save(p.JSON)
	}
	run := p.earlier[0].Setup
	if run.Hardware != setup.Hardware || run.Versions != setup.Versions {
		return setup, fmt.Errorf("the saved run had\n  %s %s\nand this one would have\n  %s %s\nso it cannot be resumed; remove %s to begin anew",
			run.Hardware, run.Versions, setup.Hardware, setup.Versions, publishedResults)
	}
	setup.Started, setup.Command = run.Started, run.Command
	setup.Resumed = &report.Resumption{At: p.started.UTC().Truncate(time.Second), Commit: p.source.commit}
	return setup, nil
}

// rewritePages leaves them alone unless the saved results are of this run.
func (p *publication) rewritePages(plan bench.Plan) error {
	saved, err := report.Read(p.JSON)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if run, _ := saved.Run(); run.Commit != p.commit {
		return errors.New("no row was finished, so the pages are as they were")
	}
	for _, page := range publishedPages {
		if err := report.UpdateDocument(filepath.Join(p.source.root, page)); err != nil {
			return err
		}
	}
	p.display.keep("rewrote " + strings.Join(publishedPages, ", "))
	if missing := lacking(plan.Workloads, saved); len(missing) > 0 {
		p.display.keep("the run lacks " + strings.Join(names(missing), ", ") + "; publish again to measure only those")
	}
	return nil
}

func lacking(workloads []bench.Workload, results report.Results) []bench.Workload {
	return slices.DeleteFunc(slices.Clone(workloads), func(w bench.Workload) bool {
		return slices.ContainsFunc(results, func(result report.Result) bool { return result.Workload == w.Name })
	})
}

func names(workloads []bench.Workload) (names []string) {
	for _, w := range workloads {
		names = append(names, w.Name)
	}
	return names
}
