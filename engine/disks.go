package engine

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/inventory"
	"millrace/internal/storage/journal"
	"millrace/internal/storage/reserve"
)

const diskCheckInterval = time.Second

// disk is one folder of log.dirs. Once it has failed, it stays so until the next start.
type disk struct {
	path      string
	found     os.FileInfo // the folder, as it was at the start
	failed    atomic.Bool
	suspected atomic.Bool

	reserve     *reserve.Reserve
	hasUnopened atomic.Bool // some partition waits for another try

	// replicas has the topic id in each partition's folder, or zero if that is unreadable. Engine.mu guards it.
	replicas   map[string]metadata.TopicID
	watermarks savedWatermarks

	journal   *journal.Journal
	inventory *inventory.Inventory
	unwatched []*Partition // those that watchFiles has yet to look for in this round
}

// diskMonitor looks after the disks, with a goroutine for each: it finds those that have failed, are full or have lost files.
type diskMonitor struct {
	engine          *Engine
	failed          chan struct{} // closed when the first disk fails
	announceFailure sync.Once
}

// holder returns the disk that has a partition's folder, or nil. The caller holds e.mu.
func (e *Engine) holder(folderName string) *disk {
	for _, d := range e.disks {
		if _, holds := d.replicas[folderName]; holds {
			return d
		}
	}
	return nil
}

// place gives a partition its disk, and returns the path of its folder.
// A new one goes to the disk that has the fewest, among those with room if there are any.
func (e *Engine) place(p *Partition, spec *PartitionSpec) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	name := p.folder
	p.disk = e.holder(name)
	if spec.Offline {
		return "", errors.New("it may be in a folder of log.dirs that has failed")
	}
	if p.disk == nil {
		for _, d := range e.disks {
			if d.failed.Load() {
				continue
			}
			if p.disk == nil || d.betterThan(p.disk) {
				p.disk = d
			}
		}
	}
	if p.OnFailedDisk() {
		return "", errors.New("no folder of log.dirs can take it")
	}
	p.disk.replicas[name] = spec.TopicID
	return filepath.Join(p.disk.path, name), nil
}

func (d *disk) betterThan(other *disk) bool {
	if full := d.reserve.Full(); full != other.reserve.Full() {
		return !full
	}
	return len(d.replicas) < len(other.replicas)
}

// OnFailedDisk reports whether the replica is offline for want of a disk. Any thread may call it.
func (p *Partition) OnFailedDisk() bool { return p.disk.unusable() }

// unusable takes nil for a disk that could not be found.
func (d *disk) unusable() bool { return d == nil || d.failed.Load() }

// DiskFailed is closed when the first disk fails.
func (e *Engine) DiskFailed() <-chan struct{} { return e.monitor.failed }

// suspectDisk is called on the partition's handler when its log is offline.
func (p *ownedPartition) suspectDisk() {
	if p.disk != nil {
		p.disk.suspected.Store(true)
	}
}

// watchDisk writes to a disk only if there is a reason, so that an idle one stays idle.
func (m *diskMonitor) watchDisk(ctx context.Context, d *disk) {
	ticker := time.NewTicker(diskCheckInterval)
	defer ticker.Stop()
	for !d.failed.Load() {
		select {
		case <-ticker.C:
			m.checkDisk(d)
			suspected := d.suspected.Swap(false)
			if suspected {
				m.failIfFaulty(d, datadir.Probe(d.path))
			}
			m.relieveShortage(ctx, d)
			m.watchFiles(ctx, d)
		case <-ctx.Done():
			return
		}
	}
}

func (m *diskMonitor) checkDisks() {
	for _, d := range m.engine.disks {
		m.checkDisk(d)
	}
}

// checkDisk notices a folder that is gone, read-only or no longer the same, as after an unmount.
func (m *diskMonitor) checkDisk(d *disk) {
	if d.failed.Load() {
		return
	}
	now, err := os.Stat(d.path)
	if err == nil && !os.SameFile(now, d.found) {
		err = errors.New("another folder has taken its place")
	} else if err == nil {
		err = os.NewSyscallError("access", unix.Access(d.path, unix.W_OK))
	}
	m.failIfFaulty(d, err)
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
	for _, p := range m.engine.allPartitions() {
		if p.disk == d {
			p.handler.Post(func() {
				if owned := p.onThread(); owned.retired == errcode.None {
					owned.markChanged()
				}
			})
		}
	}
	m.announceFailure.Do(func() { close(m.failed) })
}
