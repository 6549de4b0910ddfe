package follower

import (
	"math"
	"testing"
)

func TestARequestWaitsAtTheLeaderOnlyWithoutASyncOrForASlowOne(t *testing.T) {
	var s syncs
	for _, step := range []struct {
		nowMs       int64
		ended, owed bool
		wantMs      int64
	}{
		{1000, false, false, math.MaxInt64},
		{5000, false, true, 0},
		{5010, false, true, 0},
		{5400, false, true, 100},
		{5500, true, true, 0},
		{5600, true, false, math.MaxInt64},
	} {
		s.ended = step.ended
		s.beginRequest(step.nowMs)
		s.owed = step.owed
		if got := s.longestWaitMs(step.nowMs); got != step.wantMs {
			t.Errorf("at %+v it waits %d ms", step, got)
		}
	}
}
