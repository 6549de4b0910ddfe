package bench

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"millrace/perf/internal/load"
)

func TestPoolsAtMostHalveOrDoubleInAStep(t *testing.T) {
	pools := tunablePools(nil, 1)
	var steps []string
	set := func(_ context.Context, _, value string) error {
		steps = append(steps, value)
		return nil
	}
	err := errors.Join(pools.resize(t.Context(), set, pools.tuned), pools.resize(t.Context(), set, defaultPools))
	if want := []string{"1", "4", "2", "1", "2", "3", "2", "4", "8"}; err != nil || !slices.Equal(steps, want) {
		t.Errorf("got %v, %v", steps, err)
	}
	if tunablePools(map[string]string{ioThreads: "4"}, 1) != nil {
		t.Error("the user's choice would be overridden")
	}
}

func TestTheTrialOfPoolsGoesByTheFirstGoal(t *testing.T) {
	for measure, tunedWins := range map[string]bool{"requests/s": false, "broker CPU, µs/request": true} {
		pools := tunablePools(nil, 1)
		workload := Workload{figures: requestFigures, method: method{goals: []goal{{measure: measure, ratio: 2}}}}
		s := scripted(Plan{Duration: time.Second}, workload, func(time.Duration) (load.Sample, error) {
			if pools.current == pools.tuned { // slower, but cheaper
				return load.Sample{Batches: 90, Elapsed: time.Second, BrokerCPU: time.Second / 2}, nil
			}
			return busySecond(100, 0), nil
		})
		best, err := s.betterPools(pools, func(sizes poolSizes) error {
			pools.current = sizes
			return nil
		})
		if err != nil || (best == pools.tuned) != tunedWins || pools.current != best {
			t.Errorf("by %s: chose %v and left %v: %v", measure, best, pools.current, err)
		}
	}
}
