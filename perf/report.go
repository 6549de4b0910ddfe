package perf

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"millrace/perf/internal/profiles"
	"millrace/perf/internal/report"
)

// ReportOptions says what [Report] is to read, and what to write besides Markdown.
type ReportOptions struct {
	// Files hold results. Of two results for a workload, that of the later file counts.
	Files []string
	// JSON, if set, is a file to write the merged results to.
	JSON string
	// ChartDir, if set, is a folder to write figures.svg to, and goals.svg if a result has a goal.
	ChartDir string
}

// Report merges saved results and writes them as Markdown.
func Report(out io.Writer, options ReportOptions) error {
	var results report.Results
	for _, file := range options.Files {
		newer, err := report.Read(file)
		if err != nil {
			return err
		}
		results = results.Merge(Workloads(), newer...)
	}
	if len(results) == 0 {
		return errors.New("there are no results to report; name a file that run or compare has filled")
	}
	if options.JSON != "" {
		if err := results.Save(options.JSON); err != nil {
			return err
		}
	}
	if options.ChartDir != "" {
		if err := writeCharts(options.ChartDir, results); err != nil {
			return err
		}
	}
	_, err := io.WriteString(out, results.Markdown())
	return err
}

func writeCharts(dir string, results report.Results) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if chart := results.GoalsChart(); chart != nil {
		if err := os.WriteFile(filepath.Join(dir, "goals.svg"), chart, 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, "figures.svg"), results.FiguresChart(), 0o644)
}

// UpdateDocument regenerates the tables and charts of a Markdown file, between markers that name saved results.
// docs/benchmarking.md describes the markers.
func UpdateDocument(file string) error { return report.UpdateDocument(file) }

// MergeProfiles sums CPU profiles into one file that suits Go's profile-guided optimisation, and writes its top costs.
func MergeProfiles(out io.Writer, file string, sources []string) error {
	if err := profiles.MergeCPU(file, sources); err != nil {
		return err
	}
	return profiles.WriteTop(out, file)
}
