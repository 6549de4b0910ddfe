package perf

import (
	"context"
	"fmt"
	"time"

	"millrace/perf/internal/bench"
	"millrace/perf/internal/host"
)

// diskReserve is what a benchmark leaves free for the rest of the machine.
const diskReserve = 1 << 30

// fitToDisk lowers a topic's limit to what the kernel leaves dirty, so that the disk's speed decides no row, and checks
// that there is room.
func fitToDisk(plan *bench.Plan, contenders int, dir string) error {
	if allowance, err := host.DirtyAllowance(); err == nil {
		plan.MaxBytes = min(plan.MaxBytes, max(allowance*3/4, 1<<20))
	}
	free, err := host.FreeBytes(dir)
	if needed := plan.DiskBytes(contenders) + diskReserve; err == nil && free < needed {
		err = fmt.Errorf("%s has %d MiB free, and %d are needed; choose another folder, fewer workloads or a lower limit for a topic",
			dir, free>>20, needed>>20)
	}
	return err
}

// guardDisk returns a context that ends if less than reserve is free, whoever took the room.
func guardDisk(ctx context.Context, dir string, reserve int64) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for ctx.Err() == nil {
			if free, err := host.FreeBytes(dir); err == nil && free < reserve {
				cancel(fmt.Errorf("only %d MiB are left on the disk of %s", free>>20, dir))
			}
			select {
			case <-ctx.Done():
			case <-time.After(500 * time.Millisecond):
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
