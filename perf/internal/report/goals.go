package report

import (
	"slices"
	"strings"
)

// verdict is a goal beside what was measured. Its Of and Against are filled in.
type verdict struct {
	Goal
	row                 Row
	label               string // the measure, and the baseline if that is not the usual one
	note                string // on how the baseline was run, with the first of a result's verdicts
	baseline, contender Series
	ratio               float64
	floorLead           float64 // how many times better the goal's floor is; 0 without one
}

func (r Result) verdicts() (verdicts []verdict) {
	for _, goal := range r.Goals {
		rows := slices.DeleteFunc(r.rows(), func(row Row) bool { return row.Measure != goal.Measure })
		if len(rows) == 0 { // it must not drop out of sight
			rows = []Row{{Workload: r.Workload, Measure: goal.Measure}}
		}
		label := goal.Measure
		if goal.Against != "" {
			label += ", against " + goal.Against
		}
		baseline, contender := r.column(goal.Against, 0), r.column(goal.Of, 1)
		goal.Against, goal.Of = baseline.Name, contender.Name
		for _, row := range rows {
			v := verdict{Goal: goal, row: row, label: label, contender: contender.series(row)}
			if goal.Against != goal.Of {
				v.baseline, v.ratio = baseline.series(row), Ratio(row.Better, baseline.Median(row), contender.Median(row))
			}
			if goal.Floor != "" {
				v.floorLead = Ratio(row.Better, contender.Median(row), r.column(goal.Floor, -1).Median(row))
			}
			if !slices.ContainsFunc(verdicts, func(earlier verdict) bool { return earlier.Of == v.Of }) {
				v.note = baseline.Note
			}
			verdicts = append(verdicts, v)
		}
	}
	return verdicts
}

// column finds one by its name, or for no name by its place. One that is missing has no figures.
func (r Result) column(name string, place int) Column {
	if name != "" {
		place = slices.IndexFunc(r.Columns, func(c Column) bool { return c.Name == name })
	}
	if place < 0 || place >= len(r.Columns) {
		return Column{Name: name}
	}
	return r.Columns[place]
}

// scorecard is the verdicts on one column.
type scorecard []verdict

// scorecards come in the order of their columns' first goals.
func (r Results) scorecards() (cards []scorecard) {
	for _, result := range r {
		for _, v := range result.verdicts() {
			at := slices.IndexFunc(cards, func(card scorecard) bool { return card.contender() == v.Of })
			if at < 0 {
				at, cards = len(cards), append(cards, nil)
			}
			cards[at] = append(cards[at], v)
		}
	}
	return cards
}

func (s scorecard) contender() string { return s[0].Of }

func (s scorecard) baselines() string {
	var names []string
	for _, v := range s {
		if len(v.baseline.Values) > 0 {
			names = appendNew(names, v.Against)
		}
	}
	return strings.Join(names, " or ")
}

func (v verdict) met() bool { return v.reachesTarget() || v.isNearFloor() }

func (v verdict) isNearFloor() bool { return v.floorLead > 0 && v.floorLead <= v.NearFloor }

func (v verdict) reachesTarget() bool {
	if len(v.contender.Values) == 0 {
		return false
	}
	if v.Ratio == 0 {
		return v.contender.median() < v.Below
	}
	return v.ratio >= v.Ratio
}

func (v verdict) outcome() string {
	switch {
	case v.reachesTarget():
		return "met"
	case v.isNearFloor():
		return "met by the floor (" + Number(v.floorLead) + "x its cost)"
	case len(v.contender.Values) == 0, v.Ratio > 0 && v.ratio == 0:
		return notMeasured
	case v.Ratio >= 1 && v.ratio < 1:
		return "lost"
	default:
		return "short"
	}
}

func (v verdict) target() string {
	if v.Ratio == 0 {
		return "under " + plain(v.Below)
	}
	if v.Floor != "" {
		return plain(v.Ratio) + "x, or within " + plain(v.NearFloor) + "x of the floor"
	}
	return plain(v.Ratio) + "x"
}
