package bench

import (
	"slices"

	"millrace/perf/internal/load"
)

const (
	flatRounds = 5
	flatGain   = 1.03
	// A JIT compiler that shares the broker's core can hold the rate level for many rounds at a fifth of what it
	// will be. So the warm-up goes on while the compiler takes more than this share of the broker's CPU time.
	quietCompiler = 0.02
)

// trend follows a warm-up. At a fixed rate only the cost can improve, so it watches that too.
type trend struct {
	perSecond, perCPUSecond []float64
	compiling               bool // in the latest round
}

func (t *trend) add(s load.Sample) {
	t.perSecond = append(t.perSecond, float64(s.Batches)/s.Elapsed.Seconds())
	if s.BrokerCPU > 0 {
		t.perCPUSecond = append(t.perCPUSecond, float64(s.Batches)/s.BrokerCPU.Seconds())
		t.compiling = compilerShare(s) > quietCompiler
	}
}

func compilerShare(s load.Sample) float64 { return s.CompilerCPU.Seconds() / s.BrokerCPU.Seconds() }

// flat reports that the compiler is done and none of the latest rounds has clearly beaten the best before them.
func (t *trend) flat() bool {
	return !t.compiling && stoppedRising(t.perSecond) && (len(t.perCPUSecond) == 0 || stoppedRising(t.perCPUSecond))
}

func stoppedRising(values []float64) bool {
	latest := len(values) - flatRounds
	return latest > 0 && slices.Max(values[latest:]) <= flatGain*slices.Max(values[:latest])
}
