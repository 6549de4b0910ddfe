package replicas

import (
	"context"
	"fmt"
	"slices"
	"time"

	"millrace/engine"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/inventory"
	"millrace/server/internal/catalog"
)

// ReportDamaged tells the cluster of the replicas that this start has found damaged or outdated. It runs while the
// broker is still fenced, so none of them can be elected meanwhile. lastRun is the data folders' previous registration.
func (r *Reporter) ReportDamaged(ctx context.Context, lastRun metadata.Member) error {
	for t := range r.Catalog.Current().Topics {
		for index, p := range t.LocalReplicas {
			if state := &t.Partitions[index]; state.Recovery != nil {
				p.AmendInventory(func(entry *inventory.Entry) { entry.NoteMissed(lastRun, state) })
			}
		}
	}
	lastRuns := r.Folders.LastRuns()
	for path, lastRun := range lastRuns {
		if lastRun.Outdated {
			r.Logger.Warn("a data folder is a copy that may lack the latest records; its replicas are compared with the others before they lead", "folder", path)
		}
	}
	var all watchlist
	if err := r.withdrawDamaged(ctx, &all, lastRuns); err != nil {
		return fmt.Errorf("cannot report the replicas that have lost records: %w", err)
	}
	if err := r.offerReplicas(ctx, &all); err != nil {
		return fmt.Errorf("cannot report the replicas of partitions without a leader: %w", err)
	}
	return r.Folders.Inventoried()
}

// withdrawDamaged takes those that are lost, or in an outdated folder, out of their ISRs and eligible replicas.
// lastRuns is nil after the start, when the replicas may have fetched under this registration.
func (r *Reporter) withdrawDamaged(ctx context.Context, watched *watchlist, lastRuns map[string]datadir.LastRun) error {
	snapshot := r.Catalog.Current()
	var ids []metadata.PartitionID
	var lost []*engine.Partition
	for t := range watched.topicsIn(snapshot) {
		for index, p := range t.LocalReplicas {
			state := &t.Partitions[index]
			damaged, outdated := p.Lost(), lastRuns[p.Dir()].Outdated
			if damaged {
				lost = append(lost, p)
			}
			// Nothing could be compared with a sole replica.
			if damaged || outdated && len(state.Replicas) > 1 {
				p.AmendInventory(func(entry *inventory.Entry) { entry.NoteDamaged(r.NodeID, state, outdated) })
				ids = append(ids, metadata.PartitionID{Topic: t.ID, Partition: index})
			}
		}
	}
	if len(ids) == 0 {
		return nil
	}
	if lastRuns == nil {
		if err := r.Session.VoidFetches(ctx, replica.Withdraw(r.Metadata.Image(), r.NodeID, ids)); err != nil {
			return err
		}
	}
	for _, report := range replica.Report(snapshot.Image, r.registration(), ids) {
		if err := r.Session.LoseReplicas(ctx, report.Partitions, report.Wiped); err != nil {
			return err
		}
	}
	r.Catalog.CatchUp()
	for _, p := range lost {
		p.LossReported()
	}
	return nil
}

func (r *Reporter) registration() metadata.Member {
	return metadata.Member{ID: r.NodeID, Epoch: r.Session.Epoch()}
}

// offerReplicas tells the controller what this broker has of the partitions that have no replica left to count on.
func (r *Reporter) offerReplicas(ctx context.Context, watched *watchlist) error {
	snapshot, self := r.Catalog.Current(), r.registration()
	if snapshot.Image.Level() < metadata.Level2 {
		return nil
	}
	var offers []metadata.ReplicaOffer
	var firstOffered []string
	for t := range watched.topicsIn(snapshot) {
		for index, p := range t.LocalReplicas {
			state := &t.Partitions[index]
			if !snapshot.Image.NeedsRecovery(state) {
				continue
			}
			offer, made := p.Offer()
			offer.Offer.Member = self
			if !made || !offer.Adds(state) {
				continue
			}
			offers = append(offers, offer)
			if state.Recovery == nil || !slices.ContainsFunc(state.Recovery.Offers, func(o metadata.Offer) bool { return o.Member == self }) {
				firstOffered = append(firstOffered, fmt.Sprint(t.Name, "-", index))
			}
		}
	}
	if err := r.Session.OfferReplicas(ctx, offers); err != nil {
		return err
	}
	for _, name := range firstOffered {
		r.Logger.Info("a partition has no leader and no eligible replica; the controller now knows what this one holds", "partition", name)
	}
	return nil
}

// WatchLosses reports the losses that are found while the broker runs, and keeps its offers up to date, until ctx ends.
func (r *Reporter) WatchLosses(ctx context.Context) {
	var retry <-chan time.Time
	var watched watchlist
	for {
		select {
		case <-r.Engine.LossFound():
			watched.addAll()
		case <-r.lossNews:
		case <-retry:
		case <-ctx.Done():
			return
		}
		// The controller reports a quorum that is down. A replica that was busy has its say at the next try.
		retry = nil
		err := r.reportAndOffer(ctx, &watched)
		anyNeedsRecovery := reviewLosses(r.Catalog.Current(), &watched)
		if err != nil || anyNeedsRecovery {
			retry = time.After(diskReportInterval)
		}
	}
}

func (r *Reporter) reportAndOffer(ctx context.Context, watched *watchlist) error {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	// This also waits for a refresh that is under way, whose new replicas may be the damaged ones.
	r.Catalog.CatchUp()
	if err := r.withdrawDamaged(ctx, watched, nil); err != nil {
		return err
	}
	if err := r.reportDisprovedLeaders(ctx, watched); err != nil {
		return err
	}
	return r.offerReplicas(ctx, watched)
}

// reportDisprovedLeaders deposes the leaders that lack committed records which this broker's replicas have.
func (r *Reporter) reportDisprovedLeaders(ctx context.Context, watched *watchlist) error {
	snapshot := r.Catalog.Current()
	byLeader := make(map[metadata.Member][]metadata.PartitionID)
	for t := range watched.topicsIn(snapshot) {
		for index, p := range t.LocalReplicas {
			state := &t.Partitions[index]
			if !p.Disproves(state.LeaderEpoch) {
				continue
			}
			if broker := snapshot.Image.Broker(state.Leader); broker != nil {
				leader := metadata.Member{ID: broker.ID, Epoch: broker.Epoch}
				byLeader[leader] = append(byLeader[leader], metadata.PartitionID{Topic: t.ID, Partition: index})
			}
		}
	}
	for leader, partitions := range byLeader {
		if err := r.Session.ReportLeader(ctx, leader, partitions); err != nil {
			return err
		}
	}
	return nil
}

// reviewLosses stops watching the topics of which there is nothing left to report.
func reviewLosses(s *catalog.Snapshot, watched *watchlist) (anyNeedsRecovery bool) {
	watched.review(s, func(t *catalog.Topic) (keep bool) {
		for index, p := range t.LocalReplicas {
			state := &t.Partitions[index]
			needsRecovery := s.Image.NeedsRecovery(state)
			anyNeedsRecovery = anyNeedsRecovery || needsRecovery
			keep = keep || needsRecovery || p.Lost() || p.Disproves(state.LeaderEpoch)
		}
		return keep
	})
	return anyNeedsRecovery
}
