package perf

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"
)

func TestTheDiskGuardStopsOnlyBelowItsReserve(t *testing.T) {
	roomy, stop := guardDisk(t.Context(), t.TempDir(), 1)
	defer stop()
	full, stop := guardDisk(t.Context(), t.TempDir(), math.MaxInt64)
	defer stop()
	select {
	case <-full.Done():
	case <-time.After(10 * time.Second):
	}
	if cause := context.Cause(full); cause == nil || !strings.Contains(cause.Error(), "left on the disk") || roomy.Err() != nil {
		t.Errorf("got %v without room, and %v with it", cause, roomy.Err())
	}
}
