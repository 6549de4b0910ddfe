package bench

import (
	"slices"
	"testing"
	"time"

	"millrace/perf/internal/load"
)

// busySecond is a round of a broker that uses one core in full.
func busySecond(batches int64, compilerPercent time.Duration) load.Sample {
	return load.Sample{Batches: batches, Elapsed: time.Second, BrokerCPU: time.Second, CompilerCPU: compilerPercent * time.Second / 100}
}

func TestWarmUpEndsAtTheFirstFlatRound(t *testing.T) {
	costing := func(cpu time.Duration) load.Sample {
		return load.Sample{Batches: 1000, Elapsed: time.Second, BrokerCPU: cpu * time.Millisecond}
	}
	for name, rounds := range map[string]trend{
		"level from the start": slices.Repeat(trend{busySecond(100, 0)}, 4),
		"one lucky round":      {busySecond(100, 0), busySecond(95, 0), busySecond(95, 0), busySecond(120, 0)},
		"a JVM's climb": {
			busySecond(1330, 27), busySecond(5870, 21), busySecond(11400, 21), busySecond(20400, 21),
			busySecond(29600, 11), busySecond(28700, 1), busySecond(32000, 2), busySecond(32000, 4),
		},
		"level while the compiler works": append(slices.Repeat(trend{busySecond(100, 30)}, 9), slices.Repeat(trend{busySecond(100, 1)}, 3)...),
		"falling cost at a fixed rate":   {costing(900), costing(700), costing(500), costing(400), costing(400), costing(400), costing(400)},
		"an unknown process":             slices.Repeat(trend{costing(0)}, 7),
	} {
		for done := range len(rounds) + 1 {
			if flat := rounds[:done].flat(); flat != (done == len(rounds)) {
				t.Errorf("%s: flat is %v after %d of %d rounds", name, flat, done, len(rounds))
			}
		}
	}
}

func TestTheCompilerDecidesTheLengthOfARound(t *testing.T) {
	for _, c := range []struct {
		rounds trend
		want   time.Duration
	}{
		{nil, shortRound},
		{trend{busySecond(1, 0)}, shortRound},
		{trend{busySecond(1, 20)}, coldRound},
		{trend{busySecond(1, 20), busySecond(1, 0)}, longRound},
		{trend{{Batches: 1}}, longRound},
	} {
		if got := c.rounds.nextRound(); got != c.want {
			t.Errorf("after %+v: got %v, want %v", c.rounds, got, c.want)
		}
	}
}

func TestWarmUpRoundsStayOutOfTheFigures(t *testing.T) {
	for compilerPercent, caveats := range map[time.Duration][]string{0: nil, 10: {stillCompiling}} {
		// Two rounds of gains and three flat ones, then two that meet the byte limit at half of the duration.
		rounds := trend{
			busySecond(200, 0), busySecond(400, 0), busySecond(390, 0), busySecond(405, 0), busySecond(400, 0),
			busySecond(1000, compilerPercent), busySecond(3000, 0),
		}
		s := scripted(Plan{Duration: 2 * time.Second, Warmup: time.Hour}, smallRequests("small", 1), func(time.Duration) (load.Sample, error) {
			sample := rounds[0]
			rounds = rounds[1:]
			return sample, nil
		})
		if err := s.warmUp(); err != nil {
			t.Fatal(err)
		}
		figures, err := s.measure(t.Context(), "run")
		if err != nil || len(rounds) > 0 || figures[0].Value != 2000 || !slices.Equal(figures[0].Caveats, caveats) {
			t.Errorf("got %+v, %v, with %d rounds not run", figures, err, len(rounds))
		}
	}
}
