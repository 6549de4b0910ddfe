package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/kafka/errcode"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/health"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/nudge"
)

const (
	diskCheckInterval = time.Second
	// A handler is stuck once it has stood still for this many ticks of a disk's health, which is a third of the timeout.
	stuckTicks = 4
)

// diskMonitor looks after the disks, with goroutines for each: it finds those that hang, have failed, are full or have lost files.
type diskMonitor struct {
	engine  *Engine
	changed chan struct{} // has a value if there is news
	stuck   atomic.Bool   // some handler is
}

// DisksChanged is signalled when a disk fails, hangs or returns, and when Stuck changes. It has one consumer.
func (e *Engine) DisksChanged() <-chan struct{} { return e.monitor.changed }

// Stuck reports whether a handler has got caught in a disk that hangs, as those of a broker with one disk do. Its connections get no answer.
func (e *Engine) Stuck() bool {
	for _, d := range e.disks {
		if d.hangs() {
			return e.monitor.stuck.Load()
		}
	}
	return false
}

// Unfit returns why the broker should give up all its roles, or nil. Any goroutine may call it.
func (e *Engine) Unfit() error {
	var reason error
	for _, d := range e.disks {
		switch {
		case d.hasFailed():
			reason = errors.Join(reason, fmt.Errorf("data folder %s has failed", d.path))
		case d.hangs():
			reason = errors.Join(reason, fmt.Errorf("data folder %s hangs", d.path))
		case !e.Stuck():
			return nil
		}
	}
	return reason
}

func (m *diskMonitor) signal() {
	nudge.Send(m.changed)
}

// watchHealth writes to a disk only if there is a reason, so that an idle one stays idle.
func (m *diskMonitor) watchHealth(ctx context.Context, d *disk) {
	pulses := make([]pulse, len(m.engine.handlers))
	d.health.Watch(ctx, health.Watch{
		Timeout: m.engine.options.DiskTimeout, DeviceWrites: health.DeviceWrites(d.found),
		Probe:   func() { m.probe(d) },
		Stuck:   func() bool { return m.checkHandlers(pulses, d) },
		Changed: func() { m.announceHealth(d) },
	})
}

// probe also runs on a disk that has failed, which can hang as well. It writes nothing to a folder that is no longer ours.
func (m *diskMonitor) probe(d *disk) {
	fault := d.checkFolder()
	if fault == nil {
		fault = datadir.Probe(d.path)
	}
	m.failIfFaulty(d, fault)
}

// pulse is what a watcher last saw of a handler.
type pulse struct {
	turns      uint64
	stillTicks int
}

// checkHandlers reports whether one has been within the same turn since the last call.
func (m *diskMonitor) checkHandlers(pulses []pulse, d *disk) bool {
	longest := 0
	for i, h := range m.engine.handlers {
		seen, turns := &pulses[i], h.turns.Load()
		if turns != seen.turns || h.sleeping.Load() {
			*seen = pulse{turns: turns}
		} else {
			seen.stillTicks++
		}
		longest = max(longest, seen.stillTicks)
	}
	if d == m.engine.disks[0] { // One watcher is enough to tell.
		stuck := longest >= stuckTicks
		if wasStuck := m.stuck.Swap(stuck); wasStuck != stuck {
			m.signal()
		}
	}
	return longest > 0
}

func (m *diskMonitor) announceHealth(d *disk) {
	logger := m.engine.options.Logger.With("folder", d.path)
	switch {
	case d.hasFailed():
	case d.hangs():
		logger.Error("a data folder hangs; its partitions are offline until it answers again")
	default:
		logger.Info("a data folder answers again")
	}
	m.announce(d)
}

// announce has the partitions of a disk act on its state. It does not wait, as a handler may be stuck.
func (m *diskMonitor) announce(d *disk) {
	m.signal()
	byHandler := make(map[*Handler][]*Partition)
	for _, p := range m.engine.partitionsOn(d) {
		byHandler[p.handler] = append(byHandler[p.handler], p)
	}
	for h, partitions := range byHandler {
		m.engine.tries.Go(func() {
			h.Post(func() {
				for _, p := range partitions {
					p.onThread().diskChanged()
				}
			})
		})
	}
}

// diskChanged answers those who wait on a disk that has gone. After a hang, it takes up what was left undone.
func (p *ownedPartition) diskChanged() {
	if p.retired != errcode.None {
		return
	}
	p.markChanged()
	p.wakeWatchers()
	if p.unavailable() == errcode.None {
		p.logGrew()
	}
	p.asRecovery().recoverFromLoss()
}

// suspectDisk is called on the partition's handler when its log is offline.
func (p *ownedPartition) suspectDisk() {
	if p.disk != nil {
		p.disk.health.Suspect()
	}
}

// watchFolder may wait for the disk.
func (m *diskMonitor) watchFolder(ctx context.Context, d *disk) {
	wasFull := false
	for !d.hasFailed() && pause(ctx, diskCheckInterval) {
		if d.reserve.Full() != wasFull { // Idle replicas have to learn of it too, to make way.
			wasFull = !wasFull
			m.announce(d)
		}
		ticket := d.health.Jobs.Begin()
		m.checkDisk(d)
		m.relieveShortage(ctx, d)
		m.watchFiles(ctx, d)
		ticket.End()
	}
}

// checkDisks leaves out those that hang.
func (m *diskMonitor) checkDisks() {
	for _, d := range m.engine.disks {
		if d.usable() {
			m.engine.try(d, func() { m.checkDisk(d) })
		}
	}
}

func (m *diskMonitor) checkDisk(d *disk) {
	if !d.hasFailed() {
		m.failIfFaulty(d, d.checkFolder())
	}
}

// checkFolder notices a folder that is gone, read-only or no longer the same, as after an unmount.
func (d *disk) checkFolder() error {
	now, err := os.Stat(d.path)
	switch {
	case err != nil:
		return err
	case !os.SameFile(now, d.found):
		return errors.New("another folder has taken its place")
	}
	return os.NewSyscallError("access", unix.Access(d.path, unix.W_OK))
}

// failIfFaulty takes a disk and its partitions offline, if a check has found it at fault. It is not for a handler's thread.
func (m *diskMonitor) failIfFaulty(d *disk, fault error) {
	if fault == nil || reserve.Shortage(fault) {
		return
	}
	failedBefore := d.failed.Swap(true)
	if failedBefore {
		return
	}
	m.engine.options.Logger.Error("a data folder has failed; its partitions are offline until the broker restarts", "folder", d.path, "error", fault.Error())
	m.announce(d)
}
