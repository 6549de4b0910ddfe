package monitor

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"millrace/engine"
	"millrace/internal/admin"
	"millrace/internal/coordinator"
	"millrace/internal/coordinator/group"
	"millrace/internal/state/metadata"
	"millrace/server/internal/catalog"
)

// backlogs leaves out the positions whose leader has not answered.
type backlogs map[group.Position]engine.Backlog

// measureGroups returns the groups that this broker coordinates, with their lag.
func (b *broker) measureGroups(ctx context.Context, snapshot *catalog.Snapshot) []admin.Group {
	asking, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	summaries := slices.Concat(coordinator.CallAvailable(asking, b.Groups.Service, (*group.Machine).Summaries)...)
	found, nowMs := b.findBacklogs(ctx, snapshot, summaries), time.Now().UnixMilli()
	groups := make([]admin.Group, len(summaries))
	for i, s := range summaries {
		byTopic := make(map[string]admin.Lag)
		for _, position := range s.Offsets {
			lag := byTopic[position.Topic]
			lag.Topic = position.Topic
			lag.Add(lagAt(position, found, nowMs))
			byTopic[position.Topic] = lag
		}
		groups[i] = admin.Group{ID: s.ID, State: s.State, Members: s.Members, Clients: s.Clients, Lags: slices.Collect(maps.Values(byTopic))}
	}
	return admin.BoundGroups(groups)
}

func lagAt(position group.Position, found backlogs, nowMs int64) admin.Lag {
	backlog, known := found[position]
	if !known {
		return admin.Lag{Unknown: 1}
	}
	lag := admin.Lag{Measured: 1, Records: max(backlog.HighWatermark-position.Offset, 0)}
	if backlog.Timestamp >= 0 {
		lag.Seconds = float64(max(nowMs-backlog.Timestamp, 0)) / 1000
	}
	return lag
}

// findBacklogs asks all leaders at once.
func (b *broker) findBacklogs(ctx context.Context, snapshot *catalog.Snapshot, summaries []group.Summary) backlogs {
	ctx, cancel := context.WithTimeout(ctx, backlogsTimeout)
	defer cancel()
	byLeader := make(map[int32][]group.Position)
	for _, s := range summaries {
		for _, p := range s.Offsets {
			if t := snapshot.ByName(p.Topic); t != nil && int(p.Partition) < len(t.Partitions) {
				leader := t.Partitions[p.Partition].Leader
				byLeader[leader] = append(byLeader[leader], p)
			}
		}
	}
	delete(byLeader, metadata.NoLeader)
	var asking sync.WaitGroup
	var mu sync.Mutex
	all := make(backlogs)
	for leader, positions := range byLeader {
		asking.Go(func() {
			found := b.askForBacklogs(ctx, snapshot, leader, positions)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(all, found)
		})
	}
	asking.Wait()
	return all
}
