package replicas

import (
	"context"
	"errors"
	"time"

	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

// WatchSickReplicas keeps the metadata in step with the replicas whose disk fails, hangs or returns, until ctx ends. Otherwise those
// that follow would hold up writes until they count as lagging, and those that lead would not make way.
func (r *Reporter) WatchSickReplicas(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-r.sickNews:
		case <-retry:
		case <-ctx.Done():
			return
		}
		retry = nil
		if settled := r.reportSickReplicas(ctx); !settled {
			retry = time.After(diskReportInterval)
		}
	}
}

// DisksChanged has the replicas looked over, after a change of a disk's health. It does not wait.
func (r *Reporter) DisksChanged() { signal(r.sickNews) }

// reportSickReplicas reports whether the metadata is right for good, as long as nothing else changes.
func (r *Reporter) reportSickReplicas(ctx context.Context) (settled bool) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	found := r.findSickReplicas()
	err := errors.Join( // The controller reports a quorum that is down.
		r.Session.LoseReplicas(ctx, found.failed, false),
		r.Session.SuspendReplicas(ctx, found.hung, false),
		r.Session.SuspendReplicas(ctx, found.recovered, true))
	return err == nil && !found.anyMayRecover
}

// sickReplicas are those that the metadata is wrong about.
type sickReplicas struct {
	failed, hung, recovered []metadata.PartitionID
	anyMayRecover           bool
}

// findSickReplicas goes by the newest metadata, since the catalog stands still while a handler is stuck.
func (r *Reporter) findSickReplicas() (found sickReplicas) {
	image := r.Metadata.Image()
	for t := range r.Catalog.Current().Topics {
		newest := image.TopicByID(t.ID)
		if newest == nil {
			continue
		}
		for index, p := range t.LocalReplicas {
			id := metadata.PartitionID{Topic: t.ID, Partition: index}
			switch replica.Diagnose(p, r.NodeID, &newest.Partitions[index], image.Level()) {
			case replica.ReportFailed:
				found.failed = append(found.failed, id)
			case replica.Suspend:
				found.hung = append(found.hung, id)
			case replica.Resume:
				found.recovered = append(found.recovered, id)
			case replica.AwaitRecovery:
				found.anyMayRecover = true
			case replica.ReportNothing:
			}
		}
	}
	return found
}
