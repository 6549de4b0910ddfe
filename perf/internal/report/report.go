// Package report holds the figures of repeated runs, and presents them as JSON, Markdown and SVG.
package report

import (
	"math"
	"slices"
	"time"
)

// Direction says which way a figure is better.
type Direction string

// The directions. A Neutral figure explains others and gets no ratio.
const (
	Neutral Direction = ""
	Higher  Direction = "higher"
	Lower   Direction = "lower"
)

// Row names a figure.
type Row struct {
	Workload string    `json:"title"`
	Measure  string    `json:"measure"` // with its unit
	Better   Direction `json:"better,omitempty"`
}

// Figure is one run's value for a row.
type Figure struct {
	Row
	Value   float64
	Caveats []string // why the value may mislead
}

// Series is one broker's values for a row, in the order of the runs.
type Series struct {
	Row
	Values  []float64 `json:"values"`
	Caveats []string  `json:"caveats,omitempty"`
}

func (s Series) median() float64 {
	if len(s.Values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(s.Values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Role marks the columns that goals and published pages speak of. The others have none.
type Role string

// The roles.
const (
	Kafka   Role = "kafka"
	Durable Role = "durable" // millrace with its default settings
	Caching Role = "caching" // millrace with write.caching=true
)

// Column holds the runs of one broker.
type Column struct {
	Name     string   `json:"name"`
	Role     Role     `json:"role,omitempty"`
	Floor    bool     `json:"floor,omitempty"` // it is the kernel's or the disk's own work, not a broker's
	Note     string   `json:"note,omitempty"`  // on how it was run
	Profiles []string `json:"profiles,omitempty"`
	Series   []Series `json:"series"`
}

// Add takes in one more run's figure, unless it is a quotient by zero.
func (c *Column) Add(figure Figure) {
	if math.IsNaN(figure.Value) || math.IsInf(figure.Value, 0) {
		return
	}
	at := c.index(figure.Row)
	if at < 0 {
		at, c.Series = len(c.Series), append(c.Series, Series{Row: figure.Row})
	}
	series := &c.Series[at]
	series.Values, series.Caveats = append(series.Values, figure.Value), appendNew(series.Caveats, figure.Caveats...)
}

// Median returns 0 for a row that the column lacks.
func (c Column) Median(row Row) float64 { return c.series(row).median() }

// Values returns a row's value in each run.
func (c Column) Values(row Row) []float64 { return c.series(row).Values }

func (c Column) index(row Row) int {
	return slices.IndexFunc(c.Series, func(s Series) bool { return s.Workload == row.Workload && s.Measure == row.Measure })
}

func (c Column) series(row Row) Series {
	if at := c.index(row); at >= 0 {
		return c.Series[at]
	}
	return Series{}
}

// Goal is what a column should reach on a measure.
type Goal struct {
	Measure string  `json:"measure"`
	Ratio   float64 `json:"ratio,omitempty"`   // to the baseline
	Below   float64 `json:"below,omitempty"`   // in place of a ratio, a bound on its own median
	Of      string  `json:"of,omitempty"`      // the column's name; empty means the second column
	Against string  `json:"against,omitempty"` // the baseline's name; empty means the first column
	// A goal with a Floor, which is a column's name, is met too if that column is at most NearFloor times better.
	Floor     string  `json:"floor,omitempty"`
	NearFloor float64 `json:"nearFloor,omitempty"`
}

// Setup says how a result came about.
type Setup struct {
	Started  time.Time `json:"started"`
	Command  string    `json:"command,omitempty"`
	Hardware string    `json:"hardware"`
	Versions string    `json:"versions,omitempty"`
	Method   []string  `json:"method"`

	// Only published results have these.
	Commit  string      `json:"commit,omitempty"` // of the clean checkout that the run began on
	Resumed *Resumption `json:"resumed,omitempty"`
}

// Resumption says when a result was added to a run that had ended. The broker's source was still the same.
type Resumption struct {
	At     time.Time `json:"at"`
	Commit string    `json:"commit"`
}

// Result is one workload's columns. The first is the baseline of the ratios.
type Result struct {
	Workload string   `json:"workload"`       // the name that selects it
	Part     int      `json:"part,omitempty"` // among those of that name
	Setup    Setup    `json:"setup"`
	Goals    []Goal   `json:"goals,omitempty"`
	Columns  []Column `json:"columns"`
}

// rows lists them in the order of their first appearance.
func (r Result) rows() (rows []Row) {
	for _, column := range r.Columns {
		for _, series := range column.Series {
			rows = appendNew(rows, series.Row)
		}
	}
	return rows
}

func (r Result) ratio(row Row, column Column) float64 {
	return Ratio(row.Better, r.Columns[0].Median(row), column.Median(row))
}

// Ratio returns how many times better other is than baseline, or 0 if that has no meaning.
func Ratio(better Direction, baseline, other float64) float64 {
	switch {
	case better == Neutral, baseline <= 0, other <= 0:
		return 0
	case better == Lower:
		return baseline / other
	default:
		return other / baseline
	}
}

func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
