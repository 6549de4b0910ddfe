package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

// comparison is one workload, at which brokers take turns.
type comparison struct {
	plan     Plan
	workload Workload
	label    string
	runs     int
	basis    float64
}

// runAll makes the runs from first to before end, and adds each participant's figures to its column.
func (c comparison) runAll(ctx context.Context, participants []*participant, columns []report.Column, first, end int) (err error) {
	var sessions []*session
	for i, e := range participants {
		s := &session{
			plan: c.plan, target: e.target, workload: c.workload, label: c.label + ", " + e.target.Name,
			basis: c.basis, kafka: c.plan.Kafka, participant: e, column: &columns[i],
		}
		s.column.Name = e.target.Name
		if e.standIn != nil {
			s.workload = *e.standIn
		} else {
			s.cluster, err = load.ConnectWith(ctx, e.target.Addr, e.target.tls)
			if err != nil {
				return s.annotate(err)
			}
			defer s.cluster.Close()
		}
		defer func() { e.target = s.target }() // a restart changes it
		sessions = append(sessions, s)
	}
	for i, s := range sessions {
		s.rivals = slices.Concat(sessions[:i], sessions[i+1:])
	}
	return onStages(ctx, sessions, func() error { return c.takeTurns(ctx, sessions, first, end) })
}

// onStages runs work while the stages of all the sessions are open.
func onStages(ctx context.Context, sessions []*session, work func() error) error {
	if len(sessions) == 0 || sessions[0].workload.trials != nil {
		return work()
	}
	s := sessions[0]
	s.plan.progress(s.label, "preparing")
	var inner error
	err := s.workload.stage(ctx, s, func(run round) error {
		s.round = run
		inner = onStages(ctx, sessions[1:], work)
		return inner
	})
	if inner != nil {
		return err
	}
	return s.annotate(err)
}

func (c comparison) takeTurns(ctx context.Context, sessions []*session, first, end int) error {
	for _, s := range sessions {
		if err := s.prepare(ctx); err != nil {
			return s.annotate(err)
		}
	}
	for run := first; run < end; run++ {
		for _, i := range turnOrder(run, len(sessions)) {
			if err := sessions[i].takeTurn(ctx, fmt.Sprintf("run %d/%d", run+1, c.runs)); err != nil {
				return sessions[i].annotate(err)
			}
		}
	}
	if c.plan.ProfileDir == "" || end < c.runs {
		return nil
	}
	var failures error
	for _, s := range sessions {
		failures = errors.Join(failures, s.annotate(s.profile(ctx)))
	}
	return failures
}

// turnOrder goes there and back, A B B A, so that a drift in the machine's speed falls on all alike.
func turnOrder(run, count int) []int {
	order := make([]int, count)
	for i := range order {
		order[i] = i
	}
	if run%2 == 1 {
		slices.Reverse(order)
	}
	return order
}

// prepare warms the broker up, and gives Kafka the better of its thread pools.
func (s *session) prepare(ctx context.Context) error {
	if s.round == nil || s.workload.cold {
		return s.keepDefaultThreads(ctx)
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	start := time.Now()
	return s.withCompilersApart(func() error {
		if err := s.warmUp(); err != nil {
			return err
		}
		s.warmedFor = time.Since(start)
		return s.tuneThreads(ctx)
	})
}

func (s *session) takeTurn(ctx context.Context, phase string) error {
	if err := s.settle(ctx); err != nil {
		return err
	}
	figures, err := s.measure(ctx, phase)
	if err != nil {
		return err
	}
	for _, figure := range figures {
		figure.Workload = cmp.Or(figure.Workload, s.workload.title)
		if figure.Better != report.Neutral {
			figure.Caveats = slices.Concat(figure.Caveats, s.participant.caveats)
		}
		s.column.Add(figure)
	}
	return nil
}

func (s *session) annotate(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", s.target.Name, err)
}
