package report

import (
	"fmt"
	"slices"
	"strings"
)

const (
	durableHeading = "By default"
	cachingHeading = "With `write.caching=true`"
	notMeasured    = "not measured"
)

// modes are in the order of their columns.
var modes = []Role{Durable, Caching}

// standing is how one mode of millrace did in one workload. A workload that the run lacks has no figures and no verdicts.
type standing struct {
	kafka, own Column
	verdicts   []verdict
}

func (r Results) standing(workload string, mode Role) standing {
	at := slices.IndexFunc(r, func(result Result) bool { return result.Workload == workload })
	if at < 0 {
		return standing{}
	}
	var s standing
	for _, column := range r[at].Columns {
		if column.Role == Kafka {
			s.kafka = column
		}
		if column.Role == mode {
			s.own = column
		}
	}
	s.verdicts = slices.DeleteFunc(r[at].verdicts(), func(v verdict) bool { return v.Of != s.own.Name })
	return s
}

// ratio returns how many times better than Kafka the mode is, or 0 if that was not measured.
func (s standing) ratio(measure string) float64 {
	at := slices.IndexFunc(s.own.Series, func(series Series) bool { return series.Measure == measure })
	if at < 0 {
		return 0
	}
	row := s.own.Series[at].Row
	return Ratio(row.Better, s.kafka.Median(row), s.own.Median(row))
}

func (s standing) verdictOn(measure string) (verdict, bool) {
	at := slices.IndexFunc(s.verdicts, func(v verdict) bool { return v.Measure == measure })
	if at < 0 {
		return verdict{}, false
	}
	return s.verdicts[at], true
}

func (s standing) ratioCell(measure string) string {
	if ratio := s.ratio(measure); ratio > 0 {
		return Number(ratio) + "x"
	}
	return notMeasured
}

// targetCell falls back on a goal that has another baseline than Kafka, where the measure has none.
func (s standing) targetCell(measure string) string {
	if v, found := s.verdictOn(measure); found {
		return plain(v.Ratio) + "x, " + v.mark()
	}
	for _, v := range s.verdicts {
		if v.Against != s.kafka.Name && v.ratio > 0 {
			return fmt.Sprintf("%.0f%% of the %s, %s (%.0f%%)", 100*v.Ratio, Text(strings.ToLower(v.Against)), v.mark(), 100*v.ratio)
		}
	}
	return ""
}

func (s standing) latencyCell() string {
	if v, found := s.verdictOn(tailLatency); found {
		return s.ratioCell(tailLatency) + ", " + v.mark()
	}
	return ""
}

// mark is the outcome for a table's cell, where only a miss stands out.
func (v verdict) mark() string {
	switch {
	case v.reachesTarget():
		return "met"
	case v.isNearFloor():
		return "met by the floor"
	default:
		return "**" + v.outcome() + "**"
	}
}

func tableLine(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// overviewTable gives each comparison one line, with both modes, their targets and the verdicts.
func (r Results) overviewTable(headlines []Headline) string {
	text := tableLine("Load", durableHeading, "Target", "p99", cachingHeading, "Target", "p99") + "|---|--:|---|---|--:|---|---|\n"
	for _, headline := range headlines {
		cells := []string{headline.Label}
		for _, mode := range modes {
			s := r.standing(headline.Workload, mode)
			ratio := s.ratioCell(headline.Measure)
			if ratio != notMeasured {
				ratio = "**" + ratio + "**"
			}
			cells = append(cells, ratio, s.targetCell(headline.Measure), s.latencyCell())
		}
		text += tableLine(cells...)
	}
	return text
}

// summaryTable is overviewTable without the targets.
func (r Results) summaryTable(headlines []Headline) string {
	text := tableLine("Load", durableHeading, "p99", cachingHeading, "p99") + "|---|--:|--:|--:|--:|\n"
	for _, headline := range headlines {
		cells := []string{headline.Label}
		for _, mode := range modes {
			s, latency := r.standing(headline.Workload, mode), ""
			if _, found := s.verdictOn(tailLatency); found {
				latency = s.ratioCell(tailLatency)
			}
			cells = append(cells, s.ratioCell(headline.Measure), latency)
		}
		text += tableLine(cells...)
	}
	return text
}

func (r Results) growthTable(headlines []Headline) string {
	text := tableLine("The same work in a larger cluster", durableHeading, "Target", cachingHeading, "Target") + "|---|--:|---|--:|---|\n"
	for _, headline := range headlines {
		cells := []string{headline.Label}
		for _, mode := range modes {
			v, found := r.standing(headline.Workload, mode).verdictOn(headline.Measure)
			if found && len(v.contender.Values) > 0 {
				cells = append(cells, "**"+Number(v.contender.median())+"x**", v.target()+"x, "+v.mark())
			} else {
				cells = append(cells, notMeasured, "")
			}
		}
		text += tableLine(cells...)
	}
	return text
}

// choose keeps the headlines of the named workloads, or for no names all.
func choose(headlines []Headline, names []string) ([]Headline, error) {
	for _, name := range names {
		if !slices.ContainsFunc(headlines, func(h Headline) bool { return h.Workload == name }) {
			return nil, fmt.Errorf("this view has no row for the workload %q", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(headlines), func(h Headline) bool {
		return len(names) > 0 && !slices.Contains(names, h.Workload)
	}), nil
}
