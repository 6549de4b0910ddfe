package admin

import (
	"fmt"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestALatencyFallsInTheFirstBucketThatReachesIt(t *testing.T) {
	for _, latency := range []time.Duration{0, 1, 4000, 4001, 8000, 8001, time.Second, firstBound << 23, firstBound<<23 + 1, 1000 * time.Hour} {
		var l Latencies
		l.Observe(latency)
		for bound, count := range l.cumulative() {
			if within := float64(latency)/1e9 <= bound; within != (count == 1) || l.Count() != 1 {
				t.Errorf("%v counts %d times up to %v s", latency, count, bound)
			}
		}
	}
}

func TestGroupsBeyondTheLimitsAreSummed(t *testing.T) {
	for topics, wantNamed := range map[int]int{1: maxGroups, 10: maxLags / 10} {
		groups := make([]Group, 3000)
		for i := range groups {
			groups[i].ID = fmt.Sprint(i)
			for topic := range topics {
				groups[i].Lags = append(groups[i].Lags, Lag{Topic: fmt.Sprint(topic), Records: 2, Seconds: 7, Measured: 1})
			}
		}
		groups[999].Members = 1 // it is the last by name
		bounded, left := BoundGroups(groups), (len(groups)-wantNamed)*topics
		want := Lag{Topic: Others, Records: int64(2 * left), Seconds: 7, Measured: left}
		if last := bounded[len(bounded)-1]; len(bounded) != wantNamed+1 || bounded[0].ID != "999" || last.ID != Others || last.Lags[0] != want {
			t.Errorf("there are %d groups, from %s to %+v", len(bounded), bounded[0].ID, last)
		}
	}
}

func TestPrintableNamesAreValidAndCannotBeForged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := string(rapid.SliceOfN(rapid.Byte(), 0, 2*maxNameBytes).Draw(t, "name"))
		shown := printable(name)
		if !utf8.ValidString(shown) || shown != name && printable(shown) == shown || printable(name+"x") == shown {
			t.Fatalf("%q is shown as %q", name, shown)
		}
	})
}
