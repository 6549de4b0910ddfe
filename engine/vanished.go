package engine

import (
	"context"
	"fmt"
	"path/filepath"

	"millrace/engine/internal/commitlog"
	"millrace/internal/kafka/errcode"
)

const (
	noFile = -1
	// filesPerCheck bounds the replicas of a disk that are looked for in one second.
	filesPerCheck = 500
)

// watchFiles looks for the last segments of a disk's replicas, a few at each call. An open file takes appends even when it has been removed.
func (m *diskMonitor) watchFiles(ctx context.Context, d *disk) {
	if len(d.unwatched) == 0 {
		d.unwatched = m.engine.partitionsOn(d)
	}
	count := min(len(d.unwatched), filesPerCheck)
	for _, p := range d.unwatched[:count] {
		base := p.published().lastFile.Load()
		if base == noFile || ctx.Err() != nil || !commitlog.Vanished(p.path(), base) {
			continue
		}
		// If the whole data folder has gone, its records may be back at the next start.
		m.checkDisk(d)
		if !d.failed.Load() {
			p.confirmVanished(base)
		}
	}
	d.unwatched = d.unwatched[count:]
}

// confirmVanished looks again while one log has that last segment throughout, since a cut or retention may have removed the file.
func (p *Partition) confirmVanished(base int64) {
	var log Log
	stillLast := func(owned *ownedPartition) bool {
		replaced := log != nil && log != owned.log
		if replaced || owned.unavailable() != errcode.None {
			return false
		}
		last, exists := owned.log.LastFile()
		return exists && last == base
	}
	p.await(func(owned *ownedPartition, done func()) {
		defer done()
		if stillLast(owned) {
			log = owned.log
		}
	})
	if log == nil || !commitlog.Vanished(p.path(), base) {
		return
	}
	p.await(func(owned *ownedPartition, done func()) {
		defer done()
		if stillLast(owned) {
			owned.asStorage().planTruncation(truncation{lost: fmt.Errorf("the last segment has vanished from %s", p.path())})
		}
	})
}

// dropLostLog takes the place of a cut.
func (p storage) dropLostLog() {
	detached, dir, cause := p.log.Detach(), p.logOptions.Dir, p.truncation.lost
	p.log, p.truncation.state = nil, truncationRunning
	var remainingBytes int64
	p.offload(commitlog.LaneRoom, func() {
		detached.Discard()
		remainingBytes = p.disk.medium.SegmentBytes(dir)
	}, func() {
		p.truncation = truncation{}
		p.asRecovery().lose(&lossError{cause, remainingBytes})
		p.takeRole()
		p.markChanged()
	})
}

// path returns that of the folder of a partition which has a disk.
func (p *Partition) path() string { return filepath.Join(p.disk.path, p.folder) }
