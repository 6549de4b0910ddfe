package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"millrace/perf/internal/report"
)

const (
	floorName = "Kernel floor"
	diskName  = "Disk alone"
)

// TakeTurns starts the contenders, with their files under dir, and puts them through the plan. The first is the
// baseline. A workload that fails is reported at the end, and the next gets new brokers.
func (p Plan) TakeTurns(ctx context.Context, dir string, contenders []Contender) error {
	s := &schedule{plan: p, dir: dir, contenders: contenders}
	return errors.Join(s.run(ctx), s.stopBrokers())
}

// Drive puts brokers that are already running through the plan, until a workload fails. The first is the baseline.
func (p Plan) Drive(ctx context.Context, targets []Target) error {
	s := &schedule{plan: p}
	for _, target := range targets {
		s.up = append(s.up, &participant{target: target})
	}
	return s.run(ctx)
}

// schedule decides which brokers are up for which workload.
type schedule struct {
	plan       Plan
	dir        string
	contenders []Contender // empty if the brokers are someone else's

	up     []*participant
	upKind brokerKind

	pending   []Workload
	baselines map[string]report.Column // by the workload's title
}

// brokerKind says which workloads can share their brokers. They run in this order, to keep a JVM warm.
type brokerKind int

const (
	plainBroker brokerKind = iota
	plainCluster
	securedBroker
	unshared
)

func (w Workload) brokerKind() brokerKind {
	switch {
	case w.own != nil, w.Needs == OwnCluster:
		return unshared
	case w.TLS:
		return securedBroker
	case w.Needs == AnyCluster:
		return plainCluster
	default:
		return plainBroker
	}
}

func (s *schedule) run(ctx context.Context) (failures error) {
	s.baselines, s.pending = map[string]report.Column{}, slices.Clone(s.plan.Workloads)
	if s.plan.Deadline.IsZero() {
		slices.SortStableFunc(s.pending, func(a, b Workload) int { return cmp.Compare(a.brokerKind(), b.brokerKind()) })
	}
	for len(s.pending) > 0 {
		w := s.next()
		label := fmt.Sprintf("%d/%d %s", len(s.plan.Workloads)-len(s.pending), len(s.plan.Workloads), w.Name)
		result, err := s.measure(ctx, w, label, max(len(s.contenders), len(s.up)))
		if err == nil {
			if err := s.plan.Finished(result); err != nil {
				return errors.Join(failures, err)
			}
			continue
		}
		if ctx.Err() != nil {
			return errors.Join(failures, fmt.Errorf("workload %s: %w", w.Name, context.Cause(ctx)))
		}
		err = errors.Join(err, s.stopBrokers()) // which tells of a broker that has died
		failures = errors.Join(failures, fmt.Errorf("workload %s: %w", w.Name, err))
		if len(s.contenders) == 0 {
			break
		}
		s.plan.progress(label, "failed: %v", err)
	}
	return failures
}

// next lets a workload go ahead of one whose basis it is.
func (s *schedule) next() Workload {
	at := 0
	if basis := s.pending[0].basis; basis != nil {
		at = max(0, slices.IndexFunc(s.pending, func(w Workload) bool { return w.title == basis.workload.title }))
	}
	w := s.pending[at]
	s.pending = slices.Delete(s.pending, at, at+1)
	return w
}

// measure runs a workload on the first count brokers.
func (s *schedule) measure(ctx context.Context, w Workload, label string, count int) (_ report.Result, err error) {
	c := comparison{plan: s.plan, workload: w, label: label, runs: s.plan.Runs}
	c.plan.Warmup = s.warmupLimit(w, time.Now())
	if w.runs > 0 {
		c.runs = min(c.runs, w.runs)
	}
	c.basis, err = s.basisOf(ctx, w, label)
	if err != nil {
		return report.Result{}, err
	}
	columns := make([]report.Column, count)
	startsOwnCluster := w.Needs == OwnCluster && len(s.contenders) > 0
	startsBrokerPerRun := w.own != nil && w.own.perRun
	if startsOwnCluster || startsBrokerPerRun {
		err = s.runSeparately(ctx, c, columns)
	} else {
		columns, err = s.runTogether(ctx, c, columns)
	}
	if err != nil {
		return report.Result{}, err
	}
	s.baselines[w.title] = columns[0]
	return s.result(w, columns), nil
}

func (s *schedule) runTogether(ctx context.Context, c comparison, columns []report.Column) (_ []report.Column, err error) {
	if err := s.startBrokers(ctx, c); err != nil {
		return nil, err
	}
	participants := slices.Clone(s.up[:len(columns)])
	for _, floor := range s.floors(c.workload) {
		if err := floor.makeDir(s.dir); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, floor.close()) }()
		participants, columns = append(participants, floor), append(columns, report.Column{Floor: true})
	}
	return columns, c.runAll(ctx, participants, columns, 0, c.runs)
}

// floors returns the participants that are no brokers.
func (s *schedule) floors(w Workload) (floors []*participant) {
	if w.floor != nil && len(s.contenders) > 0 {
		kernel := w
		kernel.stage = w.floor
		floors = append(floors, &participant{target: Target{Name: floorName}, standIn: &kernel})
	}
	if w.disk != nil && slices.ContainsFunc(s.contenders, isDurable) {
		disk := w
		disk.stage, disk.figures, disk.cold = w.disk.stage, w.disk.figures, true
		floors = append(floors, &participant{target: Target{Name: diskName}, standIn: &disk})
	}
	return floors
}

// runSeparately gives each run of each contender a new broker, with no other up.
func (s *schedule) runSeparately(ctx context.Context, c comparison, columns []report.Column) error {
	if err := s.stopBrokers(); err != nil {
		return err
	}
	for run := range c.runs {
		for _, i := range turnOrder(run, len(columns)) {
			if c.workload.millraceOnly && isKafka(s.contenders[i]) {
				columns[i].Name = s.contenders[i].Name()
				continue
			}
			s.plan.progress(c.label, "starting %s", s.contenders[i].Name())
			e, err := startParticipant(ctx, s.dir, s.contenders[i], c.workload)
			if err != nil {
				return err
			}
			if err := errors.Join(c.runAll(ctx, []*participant{e}, columns[i:i+1], run, run+1), e.close()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *schedule) startBrokers(ctx context.Context, c comparison) error {
	kind := c.workload.brokerKind()
	canReuse := len(s.up) > 0 && kind == s.upKind && kind != unshared
	if len(s.contenders) == 0 || canReuse {
		return nil
	}
	if err := s.stopBrokers(); err != nil {
		return err
	}
	s.upKind = kind
	for _, contender := range s.contenders {
		s.plan.progress(c.label, "starting %s", contender.Name())
		e, err := startParticipant(ctx, s.dir, contender, c.workload)
		if err != nil {
			return err
		}
		s.up = append(s.up, e)
	}
	return nil
}

func (s *schedule) stopBrokers() (err error) {
	for _, e := range s.up {
		err = errors.Join(err, e.close())
	}
	s.up = nil
	return err
}

func (s *schedule) basisOf(ctx context.Context, w Workload, label string) (float64, error) {
	if w.basis == nil {
		return 0, nil
	}
	source := w.basis.workload
	if _, known := s.baselines[source.title]; !known {
		source.floor, source.disk = nil, nil
		if _, err := s.measure(ctx, source, label+", first "+source.Name, 1); err != nil {
			return 0, err
		}
	}
	value := s.baselines[source.title].Median(report.Row{Workload: source.title, Measure: w.basis.measure})
	if value == 0 {
		return 0, fmt.Errorf("it builds on the %s of %s, of which there is no figure", w.basis.measure, source.Name)
	}
	return value, nil
}

func (s *schedule) result(w Workload, columns []report.Column) report.Result {
	result := report.Result{Workload: w.Name, Part: s.plan.part(w), Columns: columns}
	for i := range columns {
		if slices.ContainsFunc(columns[:i], func(c report.Column) bool { return c.Name == columns[i].Name }) {
			columns[i].Name += fmt.Sprintf(" #%d", i+1)
		}
	}
	if len(columns) < len(s.contenders) { // only the baseline ran, for a basis
		return result
	}
	lineup := newLineup(s.contenders, columns)
	lineup.markRoles()
	if w.derive != nil {
		w.derive(lineup)
	}
	result.Goals = lineup.goals(w)
	return result
}
