package engine

import (
	"slices"

	"golang.org/x/sys/unix"

	"millrace/internal/kafka/errcode"
	"millrace/internal/storage/slots"
)

// Dir returns the one of Options.Dirs that holds the replica, or "". Any thread may call it.
func (p *Partition) Dir() string {
	if p.disk == nil {
		return ""
	}
	return p.disk.path
}

// Space returns the size of a folder's filesystem and how much of it is free, or false if the folder has failed or hangs.
func (e *Engine) Space(dir string) (totalBytes, usableBytes int64, online bool) {
	var stats unix.Statfs_t
	inUse := slices.ContainsFunc(e.disks, func(d *disk) bool { return d.path == dir && d.usable() })
	if inUse {
		online = unix.Statfs(dir, &stats) == nil
	}
	return int64(stats.Blocks) * stats.Frsize, int64(stats.Bavail) * stats.Frsize, online
}

// Reserve returns the bytes that a folder's ballast holds now, and whether its disk counts as full, so that
// producers are refused. Any thread may call it.
func (e *Engine) Reserve(dir string) (bytes int64, full bool) {
	for _, d := range e.disks {
		if d.path == dir {
			return d.reserve.Bytes(), d.reserve.Full()
		}
	}
	return 0, false
}

// Hangs returns how often a folder has begun to hang, and whether it does now. Any thread may call it.
func (e *Engine) Hangs(dir string) (count int64, now bool) {
	for _, d := range e.disks {
		if d.path == dir {
			return d.health.Hangs(), d.hangs()
		}
	}
	return 0, false
}

// sizesPerVisit keeps Sizes from holding a handler up.
const sizesPerVisit = 256

// Sizes returns the bytes of each replica's batches, or -1 for one that is offline.
func (e *Engine) Sizes(partitions []*Partition) []int64 {
	sizes, byHandler := slices.Repeat([]int64{-1}, len(partitions)), make(map[*Handler][]int)
	for i, p := range partitions {
		byHandler[p.handler] = append(byHandler[p.handler], i)
	}
	for _, places := range byHandler {
		for some := range slices.Chunk(places, sizesPerVisit) {
			partitions[some[0]].await(func(_ *ownedPartition, done func()) {
				for _, i := range some {
					if owned := partitions[i].onThread(); owned.unavailable() == errcode.None {
						sizes[i] = owned.log.Size()
					}
				}
				done()
			})
		}
	}
	return sizes
}

// SegmentStats returns the figures of a folder's open segments, or false if the folder is not in use. Any thread may call it.
func (e *Engine) SegmentStats(dir string) (slots.Stats, bool) {
	for _, d := range e.disks {
		if d.path == dir {
			return d.slots.Stats(), true
		}
	}
	return slots.Stats{}, false
}
