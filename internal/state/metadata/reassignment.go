package metadata

import (
	"slices"

	"millrace/internal/kafka/errcode"
)

// Reassign starts, redirects or cancels reassignments. Each move succeeds or fails by itself.
type Reassign struct {
	KeepReplicaCount bool // refuses moves that would change it
	Moves            []Move
}

// Move gives a partition new replicas. With none, it cancels any reassignment in progress.
type Move struct {
	PartitionID
	Replicas []int32
}

func (c Reassign) apply(next *Image) Outcome {
	errs, d := make([]error, len(c.Moves)), newDraft(next)
	for i, move := range c.Moves {
		errs[i] = d.change(move.PartitionID, func(p *Partition, r rules) error {
			if err := p.checkHoldersAreKnown(); err != nil {
				return err
			}
			if len(move.Replicas) == 0 {
				return r.cancelReassignment(p)
			}
			return c.start(next, p, move.Replicas)
		})
	}
	d.commit()
	return Outcome{Errors: errs}
}

// CheckReplicas returns an *errcode.Error unless the list names registered brokers, at least one and none twice.
func (im *Image) CheckReplicas(replicas []int32) error {
	if len(replicas) == 0 {
		return errcode.Errorf(errcode.InvalidReplicaAssignment, "a partition is assigned no replicas")
	}
	for i, id := range replicas {
		if im.Broker(id) == nil {
			return errcode.Errorf(errcode.InvalidReplicaAssignment, "a partition is assigned to broker %d, which is not registered", id)
		}
		if slices.Contains(replicas[:i], id) {
			return errcode.Errorf(errcode.InvalidReplicaAssignment, "a partition is assigned to broker %d twice", id)
		}
	}
	return nil
}

func (c Reassign) start(im *Image, p *Partition, target []int32) error {
	if err := im.CheckReplicas(target); err != nil {
		return err
	}
	if count := len(p.Target()); c.KeepReplicaCount && len(target) != count {
		return errcode.Errorf(errcode.InvalidReplicationFactor, "the replica count would go from %d to %d, which the request does not allow", count, len(target))
	}
	// Newcomers of an earlier target that are no longer wanted go at once, unless an election could need them.
	p.removeReplicas(without(p.Adding, slices.Concat(target, p.ISR, p.ELR, p.LastKnownELR)...))
	p.Adding = without(target, without(p.Replicas, p.Adding...)...)
	p.Removing = without(p.Replicas, target...)
	p.Replicas = with(target, p.Removing...)
	return nil
}

func (r rules) cancelReassignment(p *Partition) error {
	for _, best := range [...][]int32{p.ISR, p.ELR, p.Cached, p.LastKnownELR} {
		if len(without(best, p.Adding...)) > 0 {
			break
		}
		if len(best) > 0 && !r.unclean {
			return errcode.Errorf(errcode.InvalidReplicaAssignment,
				"only the new replicas %v are up to date, so cancelling would take an unclean election", best)
		}
	}
	// Records may have been committed on newcomers in place of earlier replicas that had fallen behind.
	complete, earlier := slices.Concat(p.ISR, p.ELR, p.Cached), len(p.Replicas)-len(p.Adding)
	if left := without(complete, p.Adding...); len(left) < min(len(complete), r.minISR.Of(earlier), earlier) && !r.unclean {
		return errcode.Errorf(errcode.InvalidReplicaAssignment,
			"cancelling would leave committed records only on %v, fewer than min.insync.replicas; reassign to %v instead",
			left, without(p.Replicas, p.Adding...))
	}
	p.removeReplicas(p.Adding)
	p.Removing = nil
	return nil
}

// completeReassignment drops the old replicas once that leaves an ISR that has every newcomer and can commit.
// If the replica count falls, it waits for all that stay, lest the ISR shrink more than it must.
func (r rules) completeReassignment(p *Partition) {
	if !p.Reassigning() {
		return
	}
	target, awaited := p.Target(), p.Adding
	if len(p.Adding) < len(p.Removing) {
		awaited = target
	}
	if len(without(awaited, p.ISR...)) == 0 && len(without(p.ISR, p.Removing...)) >= min(r.minISR.Of(len(target)), len(target)) {
		p.removeReplicas(p.Removing)
		p.Adding = nil
	}
}
