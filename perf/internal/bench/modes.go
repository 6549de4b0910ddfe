package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

// WriteCaching is the broker setting that chooses millrace's Mode.
const WriteCaching = "log.write.caching"

// Mode says when millrace answers an acks=all write.
type Mode string

// The modes.
const (
	Durable       Mode = "durable" // once it is on the disk, which is the default
	Caching       Mode = "caching" // from the page cache, as Kafka does
	AlwaysCaching Mode = ""        // likewise, in a build that lacks the setting
)

// HasModes starts a millrace binary for a moment, with its files under dir, to ask whether it has the setting.
func HasModes(ctx context.Context, dir, binary string) (_ bool, err error) {
	e, err := startParticipant(ctx, dir, &Millrace{Binary: binary, Backend: "auto"}, Workload{})
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	cluster, err := load.Connect(ctx, e.target.Addr)
	if err != nil {
		return false, err
	}
	defer cluster.Close()
	value, err := cluster.BrokerSetting(ctx, WriteCaching)
	if err == nil && value == "true" {
		err = fmt.Errorf("%s has %s=true by default, so no column would be durable; is it set in the environment?", binary, WriteCaching)
	}
	return value != "", err
}

// lineup is the columns of a result that goals speak of. One that is missing is nil.
type lineup struct {
	kafka, disk *report.Column
	durable     *report.Column // the first in that mode
	caching     *report.Column // the same build and back end as durable, or without that the first that caches
}

// newLineup wants a column for each contender, and then any others.
func newLineup(contenders []Contender, columns []report.Column) lineup {
	find := func(wanted func(Contender) bool) (*report.Column, Contender) {
		if at := slices.IndexFunc(contenders, wanted); at >= 0 {
			return &columns[at], contenders[at]
		}
		return nil, nil
	}
	var l lineup
	var durable Contender
	l.kafka, _ = find(isKafka)
	l.durable, durable = find(isDurable)
	l.caching, _ = find(func(c Contender) bool {
		m, isMillrace := c.(*Millrace)
		return isMillrace && m.Mode != Durable && (durable == nil || m.differsOnlyInMode(durable.(*Millrace)))
	})
	if at := slices.IndexFunc(columns, func(c report.Column) bool { return c.Name == diskName }); at >= 0 {
		l.disk = &columns[at]
	}
	return l
}

func (l lineup) markRoles() {
	for role, column := range map[report.Role]*report.Column{report.Kafka: l.kafka, report.Durable: l.durable, report.Caching: l.caching} {
		if column != nil {
			column.Role = role
		}
	}
}

func isKafka(c Contender) bool {
	_, is := c.(Kafka)
	return is
}

func isDurable(c Contender) bool {
	m, isMillrace := c.(*Millrace)
	return isMillrace && m.Mode == Durable
}

// goals returns those of a workload's goals for which the run has the columns.
func (l lineup) goals(w Workload) (goals []report.Goal) {
	for _, g := range w.durableGoals {
		if l.durable != nil && l.canJudge(g) {
			goals = append(goals, g.of(l.durable))
		}
	}
	for _, g := range w.goals {
		if l.caching != nil && l.canJudge(g) {
			goals = append(goals, g.of(l.caching))
		}
	}
	return goals
}

func (l lineup) canJudge(g goal) bool {
	isRatioToKafka := g.ratio > 0 && !g.toDisk
	return !isRatioToKafka || l.kafka != nil
}

func (g goal) of(column *report.Column) report.Goal {
	judged := report.Goal{Measure: g.measure, Ratio: g.ratio, Below: g.below, Of: column.Name}
	if g.toDisk {
		judged.Against = diskName
	}
	if g.orNearFloor {
		judged.Floor, judged.NearFloor = floorName, nearFloor
	}
	return judged
}
