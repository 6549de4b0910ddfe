package replicas

import (
	"context"
	"errors"
	"time"

	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
	"millrace/internal/sys/nudge"
	"millrace/server/internal/catalog"
)

// WatchSickReplicas keeps the metadata in step with the replicas whose disk fails, hangs or returns, until ctx ends. Otherwise those
// that follow would hold up writes until they count as lagging, and those that lead would not make way.
func (r *Reporter) WatchSickReplicas(ctx context.Context) {
	var retry <-chan time.Time
	watch := sickWatch{image: &metadata.Image{}}
	for {
		select {
		case <-r.diskNews:
			watch.addAll()
		case <-r.sickNews:
		case <-retry:
		case <-ctx.Done():
			return
		}
		retry = nil
		if settled := r.reportSickReplicas(ctx, &watch); !settled {
			retry = time.After(diskReportInterval)
		}
	}
}

// DisksChanged has all replicas looked over, after a change of a disk's health. It does not wait.
func (r *Reporter) DisksChanged() { nudge.Send(r.diskNews) }

// reportSickReplicas reports whether the metadata is right for good, as long as nothing else changes.
func (r *Reporter) reportSickReplicas(ctx context.Context, watch *sickWatch) (settled bool) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	found := r.findSickReplicas(watch)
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

// sickWatch follows the newest metadata as well, since the catalog stands still while a handler is stuck.
type sickWatch struct {
	watchlist
	image *metadata.Image
}

func (w *sickWatch) follow(image *metadata.Image) {
	if image.Level() != w.image.Level() {
		w.addAll()
	}
	for _, after := range image.TopicsChangedSince(w.image) {
		if after != nil {
			w.add(after.ID)
		}
	}
	w.image = image
}

func (r *Reporter) findSickReplicas(watch *sickWatch) (found sickReplicas) {
	snapshot := r.Catalog.Current() // first, so that the image has all of its partitions
	watch.follow(r.Metadata.Image())
	watch.review(snapshot, func(t *catalog.Topic) (anyIsSick bool) {
		newest := watch.image.TopicByID(t.ID)
		if newest == nil {
			return false
		}
		for index, p := range t.LocalReplicas {
			diagnosis := replica.Diagnose(p, r.NodeID, &newest.Partitions[index], watch.image.Level())
			found.add(metadata.PartitionID{Topic: t.ID, Partition: index}, diagnosis)
			anyIsSick = anyIsSick || diagnosis != replica.ReportNothing
		}
		return anyIsSick
	})
	return found
}

func (s *sickReplicas) add(id metadata.PartitionID, diagnosis replica.Diagnosis) {
	switch diagnosis {
	case replica.ReportFailed:
		s.failed = append(s.failed, id)
	case replica.Suspend:
		s.hung = append(s.hung, id)
	case replica.Resume:
		s.recovered = append(s.recovered, id)
	case replica.AwaitRecovery:
		s.anyMayRecover = true
	case replica.ReportNothing:
	}
}
