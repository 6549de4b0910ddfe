package bench

import (
	"context"
	"time"

	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

// syncedStream syncs after as many bytes as a load keeps in flight, since no broker can gather more for a sync.
func syncedStream(inFlight int) *yardstick {
	return &yardstick{
		measure: func(ctx context.Context, disk load.Disk, window load.Window) (load.Sample, error) {
			return disk.Stream(ctx, inFlight, window)
		},
		figures: func(s load.Sample) []report.Figure {
			var cached load.Sample
			for _, part := range s.Parts {
				cached.Add(part)
			}
			return []report.Figure{byteThroughput(s), figure("MiB/s through the page cache", report.Neutral, byteThroughput(cached).Value)}
		},
	}
}

func oneSync() *yardstick {
	return &yardstick{
		measure: func(ctx context.Context, disk load.Disk, window load.Window) (load.Sample, error) {
			return disk.Syncs(ctx, window)
		},
		figures: loneFigures,
	}
}

// stage runs on the broker's CPUs, as the time of a sync depends on where the disk's interrupts go.
func (y *yardstick) stage(ctx context.Context, s *session, use func(round) error) error {
	return use(func(duration time.Duration) (sample load.Sample, err error) {
		if err := s.writeBack(); err != nil {
			return load.Sample{}, err
		}
		err = host.Pinned(s.plan.BrokerCPUs, func() error {
			sample, err = y.measure(ctx, load.Disk{Dir: s.target.DataDir}, load.Window{Duration: duration, MaxBytes: s.plan.MaxBytes})
			return err
		})
		return sample, err
	})
}
