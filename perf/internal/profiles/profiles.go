// Package profiles saves, merges and sums up pprof profiles.
package profiles

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"millrace/perf/internal/report"
)

const topCount = 15

// Save writes the sum of the profiles of a cluster's nodes.
func Save(path string, nodes [][]byte) error {
	var parts []*profile.Profile
	for _, data := range nodes {
		part, err := profile.ParseData(data)
		if err != nil {
			return fmt.Errorf("the broker sent no profile: %w", err)
		}
		parts = append(parts, part)
	}
	return write(path, parts)
}

// MergeCPU writes one profile that Go's compiler can optimise by, from CPU profiles.
func MergeCPU(path string, sources []string) error {
	var parts []*profile.Profile
	for _, source := range sources {
		part, err := read(source)
		if err != nil {
			return err
		}
		if part.PeriodType == nil || part.PeriodType.Type != "cpu" {
			return fmt.Errorf("%s is not a CPU profile", source)
		}
		// The compiler needs only functions and lines. Without addresses, those of different binaries add up.
		if err := part.Aggregate(true, true, true, true, false, false); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
		for _, sample := range part.Sample {
			sample.Label, sample.NumLabel, sample.NumUnit = nil, nil, nil
		}
		parts = append(parts, part)
	}
	return write(path, parts)
}

func read(path string) (*profile.Profile, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	parsed, err := profile.ParseData(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(parsed.SampleType) == 0 {
		return nil, fmt.Errorf("%s is an empty profile", path)
	}
	return parsed, nil
}

func write(path string, parts []*profile.Profile) error {
	sum, err := profile.Merge(parts)
	if err != nil {
		return err
	}
	var data bytes.Buffer
	if err := sum.Write(&data); err != nil {
		return err
	}
	return os.WriteFile(path, data.Bytes(), 0o644)
}

// WriteTop prints the functions that cost most as a Markdown table: CPU time, or for a heap the bytes in use.
func WriteTop(out io.Writer, path string) error {
	p, err := read(path)
	if err != nil {
		return err
	}
	last := len(p.SampleType) - 1
	own, withCallees, total := map[string]int64{}, map[string]int64{}, int64(0)
	for _, sample := range p.Sample {
		stack, cost := functions(sample), sample.Value[last]
		if len(stack) == 0 || cost == 0 {
			continue
		}
		total += cost
		own[leaf(stack)] += cost
		stack = append(stack, leaf(stack))
		slices.Sort(stack)
		for _, name := range slices.Compact(stack) {
			withCallees[name] += cost
		}
	}
	amount := report.Number(float64(total)/(1<<20)) + " MiB in use"
	if p.SampleType[last].Unit == "nanoseconds" {
		amount = report.Number(float64(total)/1e9) + " s of CPU time"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\n%s: %s\n\n| Own | With callees | Function |\n|--:|--:|---|\n", report.Text(path), amount)
	names := slices.SortedFunc(maps.Keys(own), func(a, b string) int { return cmp.Or(cmp.Compare(own[b], own[a]), cmp.Compare(a, b)) })
	for _, name := range names[:min(topCount, len(names))] {
		share := func(cost int64) float64 { return 100 * float64(cost) / float64(total) }
		fmt.Fprintf(&text, "| %.1f%% | %.1f%% | %s |\n", share(own[name]), share(withCallees[name]), report.Text(name))
	}
	_, err = io.WriteString(out, text.String())
	return err
}

// functions lists a sample's stack from the innermost call.
func functions(sample *profile.Sample) (names []string) {
	for _, location := range sample.Location {
		for _, line := range location.Line {
			if line.Function != nil {
				names = append(names, line.Function.Name)
			}
		}
	}
	return names
}

// leaf names a system call by its maker, as all the kernel's time would otherwise stand in one line.
func leaf(stack []string) string {
	caller := slices.IndexFunc(stack, func(name string) bool { return !strings.Contains(name, "Syscall") })
	if caller > 0 {
		return "kernel, from " + stack[caller]
	}
	return stack[0]
}
