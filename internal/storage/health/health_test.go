package health

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const timeout = 3 * time.Second

// rig is a disk whose probes take as long as the test says.
type rig struct {
	*Disk
	probeTime  atomic.Int64
	probes     atomic.Int64
	deviceBusy atomic.Bool
	stuck      atomic.Bool
}

func watched(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, writes := &rig{Disk: New()}, uint64(0)
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			r.Watch(ctx, Watch{
				Timeout: timeout, Stuck: r.stuck.Load, Changed: func() {},
				Probe: func() {
					r.probes.Add(1)
					for began := time.Now(); time.Since(began) < time.Duration(r.probeTime.Load()); {
						time.Sleep(10 * time.Millisecond)
					}
				},
				DeviceWrites: func() uint64 {
					if r.deviceBusy.Load() {
						writes++
					}
					return writes
				},
			})
		}()
		time.Sleep(time.Minute + time.Millisecond)
		test(t, r)
		r.probeTime.Store(0)
		cancel()
		<-ended
	})
}

func (r *rig) after(t *testing.T, wait time.Duration, hung bool) {
	t.Helper()
	time.Sleep(wait)
	if r.Hung() != hung {
		t.Fatalf("%v later, Hung is %v", wait, r.Hung())
	}
}

func TestADiskHangsWithinTheTimeoutAndReturns(t *testing.T) {
	for name, begin := range map[string]func(*rig) (end func()){
		"a job":     func(r *rig) func() { return r.Jobs.Begin().End },
		"an append": func(r *rig) func() { return r.Appends.Begin().End },
		"a thread":  func(r *rig) func() { r.stuck.Store(true); return func() { r.stuck.Store(false) } },
	} {
		t.Run(name, func(t *testing.T) {
			watched(t, func(t *testing.T, r *rig) {
				r.probeTime.Store(int64(time.Hour))
				end := begin(r)
				r.after(t, timeout*3/4, false)
				r.after(t, timeout/4, true)
				if r.Await(nil) {
					t.Error("work that never ends counts as done")
				}
				r.after(t, time.Minute, true)
				r.probeTime.Store(0)
				end()
				r.after(t, time.Second, false)
				if r.Hangs() != 1 {
					t.Errorf("%d hangs are counted", r.Hangs())
				}
			})
		})
	}
}

func TestShortOperationsBringNoProbeHoweverTheyOverlap(t *testing.T) {
	watched(t, func(t *testing.T, r *rig) {
		previous := r.Appends.Begin()
		for range 1000 {
			next := r.Appends.Begin()
			time.Sleep(40 * time.Millisecond)
			previous.End()
			previous = next
		}
		if r.probes.Load() != 0 {
			t.Errorf("there were %d probes", r.probes.Load())
		}
	})
}

func TestALongJobOnASlowDiskIsNoHang(t *testing.T) {
	watched(t, func(t *testing.T, r *rig) {
		r.probeTime.Store(int64(2 * timeout))
		r.deviceBusy.Store(true)
		r.Jobs.Begin()
		time.Sleep(10 * time.Minute)
		if r.Hangs() != 0 || r.probes.Load() == 0 {
			t.Errorf("there were %d hangs and %d probes", r.Hangs(), r.probes.Load())
		}
	})
}

func TestABusyDeviceExcusesOnlyThreeTimeouts(t *testing.T) {
	watched(t, func(t *testing.T, r *rig) {
		r.probeTime.Store(int64(time.Hour))
		r.deviceBusy.Store(true)
		r.Jobs.Begin()
		r.after(t, 3*timeout, false)
		r.after(t, time.Second, true)
	})
}

func TestAnAppendThatNeverEndsIsAHangThoughProbesPass(t *testing.T) {
	watched(t, func(t *testing.T, r *rig) {
		ticket := r.Appends.Begin()
		r.after(t, 3*timeout+time.Second, true)
		r.after(t, time.Minute, true)
		ticket.End()
		r.after(t, 2*time.Second, false)
	})
}
