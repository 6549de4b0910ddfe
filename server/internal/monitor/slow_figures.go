package monitor

import (
	"context"
	"time"

	"millrace/engine"
	"millrace/internal/admin"
	"millrace/internal/state/metadata"
)

const (
	// The rest after gathering the slow figures is a multiple of the time that it took, which bounds its share of a CPU.
	restFactor       = 20
	minRest, maxRest = time.Second, 30 * time.Second
	// stepTimeout bounds the wait for the coordinators, and for each answer of a leader.
	stepTimeout = 5 * time.Second
	// backlogsTimeout bounds all those answers together. What it leaves out is reported as unknown.
	backlogsTimeout = 30 * time.Second
)

// slowFigures are those that may have to wait for a disk or for another broker.
type slowFigures struct {
	began    time.Time
	disks    []admin.Disk
	logBytes map[metadata.TopicID]int64
	groups   []admin.Group
}

func (b *broker) gatherSlowFigures(ctx context.Context) (slowFigures, time.Duration) {
	snapshot := b.Catalog.Current()
	s := slowFigures{began: time.Now(), logBytes: make(map[metadata.TopicID]int64), groups: b.measureGroups(ctx, snapshot)}
	for _, path := range snapshot.Settings.LogDirs {
		disk := admin.Disk{Dir: path}
		disk.TotalBytes, disk.FreeBytes, disk.Online = b.Engine.Space(path)
		disk.ReserveBytes, disk.Full = b.Engine.Reserve(path)
		s.disks = append(s.disks, disk)
	}
	var replicas []*engine.Partition
	var topics []metadata.TopicID
	for t := range snapshot.Topics {
		for _, p := range t.LocalReplicas {
			replicas, topics = append(replicas, p), append(topics, t.ID)
		}
	}
	for i, size := range b.Engine.Sizes(replicas) {
		s.logBytes[topics[i]] += max(size, 0)
	}
	return s, min(max(restFactor*time.Since(s.began), minRest), maxRest)
}
