package report

import "slices"

// verdict is a goal beside what was measured.
type verdict struct {
	Goal
	row                 Row
	baseline, contender Series
	ratio               float64
}

func (r Result) verdicts() (verdicts []verdict) {
	if len(r.Columns) < 2 {
		return nil
	}
	for _, goal := range r.Goals {
		rows := slices.DeleteFunc(r.rows(), func(row Row) bool { return row.Measure != goal.Measure })
		if len(rows) == 0 { // it must not drop out of sight
			rows = []Row{{Workload: r.Workload, Measure: goal.Measure}}
		}
		for _, row := range rows {
			verdicts = append(verdicts, verdict{goal, row, r.Columns[0].series(row), r.Columns[1].series(row), r.ratio(row, r.Columns[1])})
		}
	}
	return verdicts
}

func (v verdict) met() bool {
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
	case v.met():
		return "met"
	case len(v.contender.Values) == 0, v.Ratio > 0 && v.ratio == 0:
		return "not measured"
	case v.Ratio > 0 && v.ratio < 1:
		return "lost"
	default:
		return "short"
	}
}

func (v verdict) target() string {
	if v.Ratio == 0 {
		return "under " + plain(v.Below)
	}
	return plain(v.Ratio) + "x"
}
