package report

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const (
	openingMarker = "<!-- millrace-perf "
	closingMarker = "<!-- /millrace-perf -->"
	markerForm    = openingMarker + "VIEW RESULTS.json [WORKLOAD...] -->"
)

// UpdateDocument rewrites what stands between each pair of markers in a Markdown file, and the charts that they ask
// for. The paths in a marker start from the document's folder. After an error nothing has changed.
func UpdateDocument(file string) error {
	source, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	d := document{dir: filepath.Dir(file), charts: map[string][]byte{}}
	text, err := d.fill(string(source))
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	for name, chart := range d.charts {
		if err := replaceFile(filepath.Join(d.dir, name), chart); err != nil {
			return err
		}
	}
	return replaceFile(file, []byte(text))
}

type document struct {
	dir    string
	charts map[string][]byte
}

func (d document) fill(source string) (string, error) {
	var text strings.Builder
	var number, openedAt int
	var found, inCode bool
	for line := range strings.Lines(source) {
		number++
		trimmed := strings.TrimSpace(line)
		if strings.HasPrefix(trimmed, "```") && openedAt == 0 {
			inCode = !inCode
		}
		arguments, opens := strings.CutPrefix(trimmed, openingMarker)
		switch {
		case inCode:
		case opens && openedAt > 0:
			return "", fmt.Errorf("the marker in line %d lacks its %s", openedAt, closingMarker)
		case opens:
			content, err := d.view(strings.Fields(strings.TrimSuffix(arguments, "-->")))
			if err != nil {
				return "", fmt.Errorf("line %d: %w", number, err)
			}
			text.WriteString(line + "\n" + content + "\n")
			openedAt, found = number, true
		case trimmed == closingMarker:
			openedAt = 0
		}
		if openedAt == 0 {
			text.WriteString(line)
		}
	}
	if openedAt > 0 {
		return "", fmt.Errorf("the marker in line %d lacks its %s", openedAt, closingMarker)
	}
	if !found {
		return "", errors.New("there is no line like " + markerForm)
	}
	return text.String(), nil
}

func (d document) view(arguments []string) (string, error) {
	if len(arguments) < 2 || !filepath.IsLocal(arguments[1]) {
		return "", errors.New("a marker is " + markerForm + ", with a file in or below the document's folder")
	}
	view, source, workloads := arguments[0], arguments[1], arguments[2:]
	results, err := Read(filepath.Join(d.dir, source))
	if err != nil {
		return "", err
	}
	if slices.Contains(publishedViews, view) {
		return d.publishedView(view, source, results, workloads)
	}
	results, err = results.only(workloads)
	if err != nil {
		return "", err
	}
	switch view {
	case "goals":
		if table := results.goalsTable(); table != "" {
			return table, nil
		}
		return "", errors.New("no result has a goal")
	case "figures":
		return results.figuresTable(), nil
	case "setup":
		return results.setupList(), nil
	case "goals-chart":
		if chart := results.GoalsChart(); chart != nil {
			return d.link(source, "goals", goalsChartTitle, chart), nil
		}
		return "", errors.New("no result has a goal that is a ratio")
	case "figures-chart":
		return d.link(source, "figures", figuresChartTitle, results.FiguresChart()), nil
	default:
		return "", fmt.Errorf("there is no view %q; choose among goals, figures, setup, goals-chart, figures-chart, %s",
			view, strings.Join(publishedViews, ", "))
	}
}

// publishedViews show nothing but one run of one commit. A row that the run lacks is shown as not measured.
var publishedViews = []string{"overview", "overview-chart", "summary", "growth", "run"}

func (d document) publishedView(view, source string, results Results, workloads []string) (string, error) {
	if _, err := results.Run(); err != nil {
		return "", fmt.Errorf("%s cannot be published: %w; make it with millrace-perf publish", source, err)
	}
	headlines := Comparisons
	if view == "growth" {
		headlines = Growths
	}
	headlines, err := choose(headlines, workloads)
	if err != nil {
		return "", err
	}
	switch view {
	case "overview":
		return results.overviewTable(headlines), nil
	case "overview-chart":
		return d.link(source, "overview", overviewChartTitle, results.overviewChart(headlines)), nil
	case "summary":
		return results.summaryTable(headlines), nil
	case "growth":
		return results.growthTable(headlines), nil
	default:
		return results.provenance(), nil
	}
}

// link puts a chart beside its results.
func (d document) link(source, kind, title string, chart []byte) string {
	stem := strings.TrimSuffix(source, path.Ext(source)) + "-" + kind
	name := stem + ".svg"
	for n := 2; d.charts[name] != nil; n++ {
		name = fmt.Sprintf("%s-%d.svg", stem, n)
	}
	d.charts[name] = chart
	return fmt.Sprintf("![%s](%s)\n", title, name)
}
