package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Markdown returns the whole report: the goals if there are any, all figures, and how they were measured.
func (r Results) Markdown() string {
	parts := []string{r.goalsTable(), r.figuresTable(), r.setupList()}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n")
}

// Summary returns a line of plain text for each figure that is compared.
func (r Result) Summary() (lines []string) {
	for _, row := range r.rows() {
		if row.Better == Neutral {
			continue
		}
		var parts []string
		for i, column := range r.Columns {
			if column.index(row) < 0 {
				continue
			}
			part := column.Name + " " + Number(column.Median(row))
			if ratio := r.ratio(row, column); i > 0 && ratio > 0 {
				part += " (" + Number(ratio) + "x)"
			}
			parts = append(parts, part)
		}
		lines = append(lines, printable(row.Measure+": "+strings.Join(parts, ", ")))
	}
	return lines
}

// table gathers lines and their footnotes.
type table struct {
	text  strings.Builder
	title string
	notes []string
}

// header aligns all but the workload and the measure to the right.
func (t *table) header(names ...string) {
	t.text.WriteString("| Workload | Measure | " + strings.Join(names, " | ") + " |\n|---|---|" + strings.Repeat("--:|", len(names)) + "\n")
}

// line gives a title only where it changes.
func (t *table) line(title, measure string, cells ...string) {
	shown := ""
	if title != t.title {
		t.title, shown = title, title
	}
	t.text.WriteString("| " + Text(shown) + " | " + Text(measure) + " | " + strings.Join(cells, " | ") + " |\n")
}

func (t *table) cell(series Series, moreNotes ...string) string {
	if len(series.Values) == 0 {
		return ""
	}
	text := Number(series.median())
	if low, high := Number(slices.Min(series.Values)), Number(slices.Max(series.Values)); low != high {
		text += " (" + low + "–" + high + ")"
	}
	return text + t.marks(slices.Concat(moreNotes, series.Caveats))
}

func (t *table) marks(notes []string) string {
	var numbers []int
	for _, note := range notes {
		if note != "" {
			t.notes = appendNew(t.notes, note)
			numbers = append(numbers, slices.Index(t.notes, note)+1)
		}
	}
	if len(numbers) == 0 {
		return ""
	}
	slices.Sort(numbers)
	return " " + strings.ReplaceAll(fmt.Sprint(numbers), " ", ",")
}

func (t *table) String() string {
	text := t.text.String()
	for i, note := range t.notes {
		if i == 0 {
			text += "\n"
		}
		text += fmt.Sprintf("%d. %s\n", i+1, Text(note))
	}
	return text
}

func ratioCell(ratio float64) string {
	if ratio == 0 {
		return ""
	}
	return "**" + Number(ratio) + "x**"
}

// goalsTable is a table for each column that has goals.
func (r Results) goalsTable() string {
	var tables []string
	for _, card := range r.scorecards() {
		var t table
		t.header(Text(card.baselines()), Text(card.contender()), "Ratio", "Target", "Result")
		for _, v := range card {
			outcome := v.outcome()
			if !v.met() {
				outcome = "**" + outcome + "**"
			}
			t.line(v.row.Workload, v.label, t.cell(v.baseline, v.note), t.cell(v.contender), ratioCell(v.ratio), v.target(), outcome)
		}
		tables = append(tables, t.String())
	}
	return strings.Join(tables, "\n")
}

// heading is a column of the table of figures. Results may differ in their columns.
type heading struct {
	name     string
	hasRatio bool
}

func (r Result) heading(i int) heading {
	return heading{r.Columns[i].Name, i > 0 && !r.Columns[i].Floor}
}

func (r Results) figuresTable() string {
	var headings []heading
	for _, result := range r {
		for i := range result.Columns {
			headings = appendNew(headings, result.heading(i))
		}
	}
	var names []string
	for _, h := range headings {
		names = append(names, Text(h.name))
		if h.hasRatio {
			names = append(names, "Ratio")
		}
	}
	var t table
	t.header(names...)
	for _, result := range r {
		result.writeFigures(&t, headings)
	}
	return t.String()
}

// busyMeasure picks the figures that share one line, to keep the table short.
var busyMeasure = regexp.MustCompile(`^(\w+) busy, %`)

func (r Result) writeFigures(t *table, headings []heading) {
	cells := func(figure func(Column) string, ratio func(Column) float64) (cells []string) {
		for _, h := range headings {
			var column Column
			for i := range r.Columns {
				if r.heading(i) == h {
					column = r.Columns[i]
				}
			}
			cells = append(cells, figure(column))
			if h.hasRatio {
				cells = append(cells, ratioCell(ratio(column)))
			}
		}
		return cells
	}
	var busyRows []Row
	var busyNames []string
	for i, row := range r.rows() {
		if match := busyMeasure.FindStringSubmatch(row.Measure); match != nil && row.Better == Neutral {
			busyRows, busyNames = append(busyRows, row), append(busyNames, match[1])
			continue
		}
		t.line(row.Workload, row.Measure, cells(func(c Column) string {
			if i == 0 {
				return t.cell(c.series(row), c.Note)
			}
			return t.cell(c.series(row))
		}, func(c Column) float64 { return r.ratio(row, c) })...)
	}
	if len(busyRows) > 0 {
		t.line(cmp.Or(t.title, busyRows[0].Workload), "% busy: "+strings.Join(busyNames, " / "),
			cells(func(c Column) string { return busyCell(c, busyRows) }, func(Column) float64 { return 0 })...)
	}
}

func busyCell(column Column, rows []Row) string {
	if !slices.ContainsFunc(rows, func(row Row) bool { return column.index(row) >= 0 }) {
		return ""
	}
	var shares []string
	for _, row := range rows {
		if column.index(row) < 0 {
			shares = append(shares, "–")
		} else {
			shares = append(shares, fmt.Sprintf("%.0f", column.Median(row)))
		}
	}
	return strings.Join(shares, " / ")
}

// setupList says each fact once, with the workloads that it holds for unless that is most of them.
func (r Results) setupList() string {
	var facts, all []string
	holdsFor := map[string][]string{}
	for _, result := range r {
		setup := result.Setup
		own := []string{Text(setup.Hardware), Text(setup.Versions)}
		for _, line := range setup.Method {
			own = append(own, Text(line))
		}
		if setup.Command != "" {
			own = append(own, fmt.Sprintf("Measured on %s by `%s`.", setup.Started.Format(time.DateOnly), strings.ReplaceAll(printable(setup.Command), "`", "'")))
		}
		for _, fact := range own {
			facts, holdsFor[fact] = appendNew(facts, fact), appendNew(holdsFor[fact], result.Workload)
		}
		all = appendNew(all, result.Workload)
	}
	var text strings.Builder
	for _, fact := range facts {
		if fact == "" {
			continue
		}
		text.WriteString("- " + fact)
		others := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(holdsFor[fact], name) })
		if len(others) >= len(holdsFor[fact]) {
			text.WriteString(" (For " + Text(strings.Join(holdsFor[fact], ", ")) + ".)")
		} else if len(others) > 0 {
			text.WriteString(" (Not for " + Text(strings.Join(others, ", ")) + ".)")
		}
		text.WriteString("\n")
	}
	return text.String()
}
