package bench

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const (
	networkThreads = "num.network.threads"
	ioThreads      = "num.io.threads"

	threadTrial   = 1500 * time.Millisecond // twice for each choice
	rewarmDivisor = 24                      // of the plan's warm-up
)

type poolSizes struct{ network, io int }

var defaultPools = poolSizes{network: 3, io: 8}

func (p poolSizes) String() string {
	return fmt.Sprintf("`%s=%d` and `%s=%d`", networkThreads, p.network, ioThreads, p.io)
}

// threadPools are resized in the running Kafka, so that both choices are tried on the same compiled code.
type threadPools struct{ current, tuned poolSizes }

// tunablePools returns nil if the settings fix the pools.
func tunablePools(settings map[string]string, cpus int) *threadPools {
	if settings[networkThreads] != "" || settings[ioThreads] != "" || cpus == 0 {
		return nil
	}
	return &threadPools{current: defaultPools, tuned: poolSizes{network: cpus, io: cpus}}
}

// resize goes in steps, as Kafka lets a pool at most halve or double at a time.
func (t *threadPools) resize(ctx context.Context, set func(ctx context.Context, key, value string) error, wanted poolSizes) error {
	for _, pool := range []struct {
		key    string
		size   *int
		wanted int
	}{{networkThreads, &t.current.network, wanted.network}, {ioThreads, &t.current.io, wanted.io}} {
		for *pool.size != pool.wanted {
			step := min(max(pool.wanted, *pool.size/2), *pool.size*2)
			if err := set(ctx, pool.key, strconv.Itoa(step)); err != nil {
				return err
			}
			*pool.size = step
		}
	}
	return nil
}

func (s *session) keepDefaultThreads(ctx context.Context) error {
	if s.participant.threads == nil {
		return nil
	}
	s.column.Note = "Kafka had its default threads; this workload allows no trial of others."
	return s.participant.threads.resize(ctx, s.cluster.SetOnBrokers, defaultPools)
}

func (s *session) tuneThreads(ctx context.Context) error {
	pools := s.participant.threads
	if pools == nil {
		return nil
	}
	best, err := s.betterPools(pools, func(sizes poolSizes) error {
		if sizes == pools.current {
			return nil
		}
		if err := pools.resize(ctx, s.cluster.SetOnBrokers, sizes); err != nil {
			return err
		}
		return s.rewarm()
	})
	if best == defaultPools {
		s.column.Note = fmt.Sprintf("Kafka had its default threads, which did better in a trial than %v.", pools.tuned)
	} else {
		s.column.Note = fmt.Sprintf("Kafka had %v, which did better in a trial than its defaults.", best)
	}
	return err
}

// rewarm waits out the compiling that a change of the pools sets off.
func (s *session) rewarm() error {
	for start := time.Now(); time.Since(start) < s.plan.Warmup/rewarmDivisor; {
		sample, err := s.runRound("warming up again", min(shortRound/2, s.plan.Duration))
		if err != nil || !compiling(sample) {
			return err
		}
	}
	return nil
}

// betterPools tries both choices, there and back, and leaves the better in place.
func (s *session) betterPools(pools *threadPools, use func(poolSizes) error) (poolSizes, error) {
	choices := []poolSizes{defaultPools, pools.tuned}
	if pools.current != defaultPools {
		slices.Reverse(choices)
	}
	var totals [2]load.Sample
	for _, i := range []int{0, 1, 1, 0} {
		if err := use(choices[i]); err != nil {
			return poolSizes{}, err
		}
		sample, err := s.runFor(fmt.Sprint("trying ", choices[i]), min(threadTrial, s.plan.Duration))
		if err != nil {
			return poolSizes{}, err
		}
		totals[i].Add(sample)
	}
	best := choices[0]
	if first, second := s.decidingFigure(totals[0]), s.decidingFigure(totals[1]); report.Ratio(first.Better, first.Value, second.Value) > 1 {
		best = choices[1]
	}
	return best, use(best)
}

// decidingFigure returns the figure of the first goal that is a ratio, or else the headline.
func (s *session) decidingFigure(sample load.Sample) report.Figure {
	figures := s.workload.figures(withoutCompiler(sample))
	for _, goal := range slices.Concat(s.workload.goals, s.workload.durableGoals) {
		if at := slices.IndexFunc(figures, func(f report.Figure) bool { return f.Measure == goal.measure }); at >= 0 && goal.ratio > 0 {
			return figures[at]
		}
	}
	return figures[0]
}
