// Package health tells a disk that hangs from one that is idle, slow or busy.
//
// Health is progress. An operation that takes long proves nothing, since a sync of gigabytes does. It only brings on a probe, which
// is a small write with a sync. The disk hangs if that probe does not end while its device completes no write at all, or if the probe
// or an append takes three times the timeout. It is back once a probe has ended in time.
//
// Time is counted in ticks that the watcher has seen, so a pause of the whole process accuses no disk.
package health

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	ticksPerTimeout = 12
	// An operation is noticed up to two ticks after it began, and the probe has the rest of the timeout.
	silentTicks  = ticksPerTimeout - 2
	overdueTicks = 3 * ticksPerTimeout
	restTicks    = 2 // between two probes
)

// Disk is the health of one data folder. Any goroutine may use it.
type Disk struct {
	// Appends are the operations that producers wait for, and which are short on any sound disk. Jobs are all others.
	Appends, Jobs Operations

	suspected atomic.Bool
	hung      atomic.Bool
	hangs     atomic.Int64
	nextHang  atomic.Pointer[chan struct{}] // is closed for as long as the disk hangs
}

// New returns a disk that counts as sound.
func New() *Disk {
	d := new(Disk)
	d.nextHang.Store(new(make(chan struct{})))
	return d
}

// Hung reports whether the disk hangs now. It does not wait.
func (d *Disk) Hung() bool { return d.hung.Load() }

// Hangs counts the times that the disk has begun to hang.
func (d *Disk) Hangs() int64 { return d.hangs.Load() }

// Suspect asks for a probe, as after an error. It does not wait.
func (d *Disk) Suspect() { d.suspected.Store(true) }

// Await waits for some work on the disk, and reports false if the disk hangs before that is done.
func (d *Disk) Await(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-*d.nextHang.Load():
		return false
	}
}

// SetHung changes what Hung reports. It is for the watcher, or for a simulation that has none.
func (d *Disk) SetHung(hung bool) {
	if hung {
		d.hangs.Add(1)
		d.hung.Store(true)
		close(*d.nextHang.Load())
	} else {
		d.nextHang.Store(new(make(chan struct{})))
		d.hung.Store(false)
	}
}

// Watch is how a disk is watched. Only Probe may wait.
type Watch struct {
	Timeout time.Duration
	// Probe writes to the disk, on a goroutine of its own. It deals with an error itself, since a disk that answers does not hang.
	Probe func()
	// DeviceWrites counts the writes that the device has completed, or returns 0 if that cannot be known.
	DeviceWrites func() uint64
	// Stuck reports whether something has stood still since its last call that is not among the disk's operations, and may be waiting for it.
	Stuck func() bool
	// Changed is called after Hung has changed.
	Changed func()
}

// Watch returns when ctx has ended, and the last probe too.
func (d *Disk) Watch(ctx context.Context, watch Watch) {
	w := watcher{Watch: watch, disk: d}
	ticker := time.NewTicker(watch.Timeout / ticksPerTimeout)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			w.tick()
		case <-ctx.Done():
			if w.probe != nil {
				<-w.probe.done
			}
			return
		}
	}
}

type watcher struct {
	Watch
	disk  *Disk
	probe *probe // nil unless one is under way
	rest  int    // the ticks until the next may begin
}

type probe struct {
	done         chan struct{}
	age, silence int // in ticks; the second since the device last completed a write
	deviceWrites uint64
	late         bool
}

func (w *watcher) tick() {
	d := w.disk
	appendAge, jobAge, stuck := d.Appends.tick(), d.Jobs.tick(), w.Stuck()
	passed, late := w.checkProbe()
	hangs := late || appendAge >= overdueTicks
	begins, ends := hangs && !d.Hung(), !hangs && passed && d.Hung()
	if begins || ends {
		d.SetHung(begins)
		w.Changed()
	}
	if w.probe != nil {
		return
	}
	if w.rest > 0 {
		w.rest--
		return
	}
	suspected := d.suspected.Swap(false)
	if suspected || appendAge > 0 || jobAge > 0 || stuck || d.Hung() {
		w.beginProbe()
	}
}

func (w *watcher) beginProbe() {
	p := &probe{done: make(chan struct{}), deviceWrites: w.DeviceWrites()}
	w.probe = p
	go func() {
		defer close(p.done)
		w.Probe()
	}()
}

// checkProbe reports whether a probe has just ended in time, or whether one is late.
func (w *watcher) checkProbe() (passed, late bool) {
	p := w.probe
	if p == nil {
		return false, false
	}
	select {
	case <-p.done:
		w.probe = nil
		if !p.late {
			w.rest = restTicks
		}
		return !p.late, false
	default:
	}
	p.age++
	p.silence++
	if writes := w.DeviceWrites(); writes != p.deviceWrites {
		p.deviceWrites, p.silence = writes, 0
	}
	p.late = p.late || p.silence >= silentTicks || p.age >= overdueTicks
	return false, p.late
}
