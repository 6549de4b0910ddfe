package bench

import (
	"slices"

	"millrace/perf/internal/load"
)

const (
	// A JIT compiler that shares the broker's core gains in steps, so one quiet round proves little.
	flatRounds = 5
	flatGain   = 1.03
)

// trend follows a warm-up. At a fixed rate only the cost can improve, so it watches that too.
type trend struct{ perSecond, perCPUSecond []float64 }

func (t *trend) add(s load.Sample) {
	t.perSecond = append(t.perSecond, float64(s.Batches)/s.Elapsed.Seconds())
	if s.BrokerCPU > 0 {
		t.perCPUSecond = append(t.perCPUSecond, float64(s.Batches)/s.BrokerCPU.Seconds())
	}
}

// flat reports that none of the latest rounds has clearly beaten the best one before them.
func (t *trend) flat() bool {
	return stoppedRising(t.perSecond) && (len(t.perCPUSecond) == 0 || stoppedRising(t.perCPUSecond))
}

func stoppedRising(values []float64) bool {
	latest := len(values) - flatRounds
	return latest > 0 && slices.Max(values[latest:]) <= flatGain*slices.Max(values[:latest])
}
