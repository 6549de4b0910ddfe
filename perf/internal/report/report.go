// Package report gathers the figures of repeated runs and prints them as Markdown.
package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Direction says which way a figure is better.
type Direction int

// The directions. A Neutral figure explains others and gets no ratio.
const (
	Neutral Direction = iota
	Higher
	Lower
)

// Row names a figure.
type Row struct {
	Workload string
	Measure  string // with its unit
	Better   Direction
}

// Figure is one run's value for a row.
type Figure struct {
	Row
	Value   float64
	Caveats []string // why the value may mislead
}

// Column holds the runs of one broker.
type Column struct {
	Name    string
	Figures []Figure
}

// Report is a table whose first column is the baseline of the ratios, and the facts to print below it.
type Report struct {
	Columns []Column
	Facts   []string
}

// Write prints the report.
func (r Report) Write(w io.Writer) error {
	header := []string{"Workload", "Measure", r.Columns[0].Name}
	for _, column := range r.Columns[1:] {
		header = append(header, column.Name, "Ratio")
	}
	var text strings.Builder
	writeLine := func(cells []string) { text.WriteString("| " + strings.Join(cells, " | ") + " |\n") }
	writeLine(header)
	text.WriteString("|---|---|" + strings.Repeat("--:|", len(header)-2) + "\n")

	var notes footnotes
	var workload string
	for _, row := range r.rows() {
		baseline := r.Columns[0].cell(row)
		cells := []string{"", row.Measure, baseline.format(&notes)}
		if row.Workload != workload {
			workload, cells[0] = row.Workload, row.Workload
		}
		for _, column := range r.Columns[1:] {
			cell := column.cell(row)
			cells = append(cells, cell.format(&notes), ratio(row.Better, baseline, cell))
		}
		writeLine(cells)
	}
	text.WriteString("\n")
	for i, note := range notes {
		fmt.Fprintf(&text, "- [%d] %s\n", i+1, note)
	}
	if len(r.Columns) > 1 {
		fmt.Fprintf(&text, "- A ratio above 1 is that many times better than %s; one below 1 is worse.\n", r.Columns[0].Name)
	}
	for _, fact := range r.Facts {
		text.WriteString("- " + fact + "\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// rows lists them in the order of their first appearance.
func (r Report) rows() []Row {
	var rows []Row
	for _, column := range r.Columns {
		for _, figure := range column.Figures {
			if !slices.Contains(rows, figure.Row) {
				rows = append(rows, figure.Row)
			}
		}
	}
	return rows
}

type cell struct {
	values  []float64 // sorted
	caveats []string
}

func (c Column) cell(row Row) cell {
	var found cell
	for _, figure := range c.Figures {
		if figure.Row != row {
			continue
		}
		found.values = append(found.values, figure.Value)
		found.caveats = append(found.caveats, figure.Caveats...)
	}
	slices.Sort(found.caveats)
	found.caveats = slices.Compact(found.caveats)
	slices.Sort(found.values)
	return found
}

func (c cell) median() float64 {
	if len(c.values) == 0 {
		return 0
	}
	return (c.values[(len(c.values)-1)/2] + c.values[len(c.values)/2]) / 2
}

func (c cell) format(notes *footnotes) string {
	if len(c.values) == 0 {
		return ""
	}
	text := Number(c.median())
	if len(c.values) > 1 {
		text += fmt.Sprintf(" (%s–%s)", Number(c.values[0]), Number(c.values[len(c.values)-1]))
	}
	for _, caveat := range c.caveats {
		text += fmt.Sprintf(" [%d]", notes.number(caveat))
	}
	return text
}

func ratio(better Direction, baseline, other cell) string {
	if better == Neutral || baseline.median() == 0 || other.median() == 0 {
		return ""
	}
	times := other.median() / baseline.median()
	if better == Lower {
		times = 1 / times
	}
	return "**" + Number(times) + "x**"
}

type footnotes []string

func (f *footnotes) number(note string) int {
	if !slices.Contains(*f, note) {
		*f = append(*f, note)
	}
	return slices.Index(*f, note) + 1
}

// Number formats a value that is not negative to three significant digits, as a benchmark deserves no more.
func Number(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64)
	if rounded == 0 {
		return "0"
	}
	if rounded < 100 {
		return strconv.FormatFloat(rounded, 'f', 2-int(math.Floor(math.Log10(rounded))), 64)
	}
	digits := strconv.FormatFloat(rounded, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}
