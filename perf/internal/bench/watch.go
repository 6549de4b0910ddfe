package bench

import (
	"context"
	"errors"
	"time"

	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
)

const (
	restless  = 0.05 // of a core
	rivalBusy = "The brokers that were resting took over 5% of a core in at least one run."

	longestSettling = 5 * time.Second
	settlingStep    = 100 * time.Millisecond
)

// settle gives the other brokers time to finish what their turn has left, such as compiling, collecting and deleting,
// and then writes out whatever is dirty.
func (s *session) settle(ctx context.Context) error {
	limit := min(longestSettling, s.plan.Duration)
	step, resting := min(settlingStep, limit), s.restingPIDs()
	for start := time.Now(); len(resting) > 0 && time.Since(start) < limit; {
		before, err := cpuTime(resting)
		if err != nil {
			return err
		}
		if err := sleep(ctx, step); err != nil {
			return err
		}
		after, err := cpuTime(resting)
		if err != nil {
			return err
		}
		if (after - before).Seconds() < restless*step.Seconds() {
			break
		}
	}
	return s.writeBack()
}

// restingPIDs leaves out this process, which stands for the floor and holds most clients.
func (s *session) restingPIDs() (pids []int) {
	for _, rival := range s.rivals {
		if !rival.column.Floor {
			pids = append(pids, rival.target.PIDs...)
		}
		if rival.clientPID != host.Self {
			pids = append(pids, rival.clientPID)
		}
	}
	return pids
}

func cpuTime(pids []int) (total time.Duration, err error) {
	for _, pid := range pids {
		used, err := host.CPUTime(pid)
		if err != nil {
			return 0, err
		}
		total += used
	}
	return total, nil
}

// watch is a load.Window's Watch. Even the timers of a resting broker would show in the tail of a latency, so under
// an open loop those that the benchmark started give way. Under a closed loop they would starve, and miss their heartbeats.
func (s *session) watch() (func(*load.Sample) error, error) {
	before, err := s.readCounters()
	if err != nil {
		return nil, err
	}
	restore := func() error { return nil }
	if s.openLoop && s.target.DataDir != "" {
		restore, err = host.Demote(s.restingPIDs())
		if err != nil {
			return nil, err
		}
	}
	return func(sample *load.Sample) error {
		after, err := s.readCounters()
		// The counters are read a little before and after the time that the sample covers.
		covered := func(rise time.Duration) time.Duration {
			return time.Duration(float64(rise) * sample.Elapsed.Seconds() / after.at.Sub(before.at).Seconds())
		}
		resting := covered(after.resting - before.resting)
		s.restingCPU += resting
		sample.MachineCPU = max(0, covered(after.machine-before.machine)-resting)
		sample.StolenCPU = covered(after.stolen - before.stolen)
		sample.DiskBusy = covered(after.disk - before.disk)
		sample.BrokerCPU += after.reported - before.reported
		return errors.Join(err, restore())
	}, nil
}

// counters only ever rise. Those that cannot be known stay 0.
type counters struct {
	at                                       time.Time
	machine, stolen, disk, resting, reported time.Duration
}

func (s *session) readCounters() (c counters, err error) {
	for _, endpoint := range s.target.Metrics {
		used, err := endpoint.CPUTime(context.Background()) // it has a time limit of its own
		if err != nil {
			return c, err
		}
		c.reported += used
	}
	c.at = time.Now()
	c.resting, err = cpuTime(s.restingPIDs())
	if err != nil {
		return c, err
	}
	if len(s.target.PIDs) > 0 || s.target.DataDir != "" {
		c.disk = host.DiskTime(s.target.DataDir)
		c.machine, c.stolen, err = host.MachineTime()
	}
	return c, err
}
