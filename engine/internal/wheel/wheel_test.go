package wheel

import (
	"math/rand/v2"
	"testing"
)

func TestTimersExpireExactlyWhenDue(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		span := func() int64 { return random.Int64N(1 << random.IntN(40)) }
		var w Wheel
		var now, lastExpired int64
		timers := make([]Timer, 50)
		deadlines := make(map[int]int64)
		for i := range timers {
			timers[i].Expire = func() {
				deadline, set := deadlines[i]
				if !set || deadline > now || deadline < lastExpired {
					t.Fatalf("seed %d: timer %d (set %v, for %d) expired at %d, after one for %d", seed, i, set, deadline, now, lastExpired)
				}
				lastExpired = deadline
				delete(deadlines, i)
				// Stopping a neighbour from within a callback must be safe.
				w.Stop(&timers[(i+1)%len(timers)])
				delete(deadlines, (i+1)%len(timers))
			}
		}
		for range 2000 {
			switch i := random.IntN(len(timers)); random.IntN(5) {
			case 0:
				w.Stop(&timers[i])
				delete(deadlines, i)
			case 1:
				now += span()
				w.Advance(now)
			default:
				deadlines[i] = now + 1 + span()
				w.Set(&timers[i], deadlines[i])
			}
			next, pending := w.Next()
			if pending != (len(deadlines) > 0) || pending && next <= now {
				t.Fatalf("seed %d: at %d, Next gave %d, %v for %d timers", seed, now, next, pending, len(deadlines))
			}
			for i, deadline := range deadlines {
				if deadline < next || !timers[i].IsSet() {
					t.Fatalf("seed %d: timer %d for %d would be missed: it is %d, and Next is %d", seed, i, deadline, now, next)
				}
			}
		}
	}
}

func TestAPassedDeadlineIsTheNextTick(t *testing.T) {
	var w Wheel
	expired := 0
	timer := Timer{Expire: func() { expired++ }}
	w.Advance(100)
	w.Set(&timer, 5)
	if w.Advance(100); expired != 0 {
		t.Fatal("the timer expired before time moved")
	}
	if w.Advance(101); expired != 1 {
		t.Fatalf("the timer expired %d times", expired)
	}
}
