package replicas

import (
	"context"
	"fmt"
	"slices"
	"time"

	"millrace/engine"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/datadir"
)

// diskReportInterval paces the retries of a report.
const diskReportInterval = time.Second

// ReportMissingDisks tells the cluster which replicas went with a disk. It runs while the broker
// is registered and still fenced, so none of them can be elected meanwhile.
func (r *Reporter) ReportMissingDisks(ctx context.Context) error {
	byStatus := make(map[datadir.ReplicaStatus][]metadata.PartitionID)
	for _, t := range r.Metadata.Image().Topics() {
		for index := range int32(len(t.Partitions)) {
			if slices.Contains(t.Partitions[index].Replicas, r.NodeID) {
				status := r.Folders.StatusOf(r.Engine.Find(engine.PartitionSpec{Topic: t.Name, TopicID: t.ID, Index: index}))
				byStatus[status] = append(byStatus[status], metadata.PartitionID{Topic: t.ID, Partition: index})
			}
		}
	}
	for _, status := range []datadir.ReplicaStatus{datadir.Offline, datadir.Wiped} {
		if err := r.Session.LoseReplicas(ctx, byStatus[status], status == datadir.Wiped); err != nil {
			return fmt.Errorf("cannot report the replicas of a data folder that is gone: %w", err)
		}
	}
	if wiped := len(byStatus[datadir.Wiped]); wiped > 0 {
		r.Logger.Warn("a data folder was replaced or removed; its replicas cannot lead until they have copied from a leader", "replicas", wiped)
	}
	return nil
}
