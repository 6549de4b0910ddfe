package metadata

import (
	"slices"

	"millrace/internal/kafka/errcode"
)

// rules is all that decides, beside its own state, who leads a partition of one topic.
type rules struct {
	image   *Image
	minISR  MinISR
	unclean bool
	ordered bool // an operator has asked for this unclean election
}

func (im *Image) rulesFor(t *Topic) rules {
	return rules{image: im, minISR: im.MinISR(t), unclean: im.allowsUnclean(t)}
}

// settle draws the consequences of a change to a partition or to the brokers. Settling twice changes nothing more.
func (r rules) settle(p *Partition) {
	r.dropInactive(p)
	if len(p.ISR) == 0 {
		r.revive(p)
	}
	r.completeReassignment(p)
	if len(p.ISR) >= r.image.Quorum(p, r.minISR) {
		p.forgetFormerMembers() // Records can now be committed without them.
	}
	if len(p.ISR) == 0 {
		p.Leader, p.LastLeader = NoLeader, p.latestLeader()
		return
	}
	if !slices.Contains(p.ISR, p.Leader) {
		p.Leader = p.ISR[0]
		if i := slices.IndexFunc(p.Replicas, func(id int32) bool { return slices.Contains(p.ISR, id) }); i >= 0 {
			p.Leader = p.Replicas[i]
		}
	}
	p.LastLeader, p.Recovery = 0, nil
}

func (p *Partition) latestLeader() int32 {
	if p.Leader == NoLeader {
		return p.LastLeader
	}
	return p.Leader
}

// dropInactive lets a leader that is shutting down serve to the end, if nobody can take over.
func (r rules) dropInactive(p *Partition) {
	isr := keep(p.ISR, r.image.Active)
	if len(isr) == 0 && slices.Contains(p.ISR, p.Leader) {
		if leader := r.image.Broker(p.Leader); leader != nil && !leader.Fenced {
			isr = []int32{p.Leader}
		}
	}
	if len(isr) < len(p.ISR) {
		p.setISR(isr)
	}
}

// revive starts a new ISR from the best replica outside it, in the order that the package comment gives.
func (r rules) revive(p *Partition) {
	if p.Census() != nil {
		r.reviveAfterCensus(p)
		return
	}
	last := p.latestLeader()
	known := keep(p.LastKnownELR, r.image.registered)
	for _, group := range [...][]int32{p.ELR, p.Cached, keep(known, func(id int32) bool { return id == last }), known} {
		revived := r.reviveFrom(p, group)
		mustWaitForGroup := len(group) > 0 && !r.unclean
		if revived || mustWaitForGroup {
			return
		}
	}
	recovered := r.reviveFromOffers(p)
	if !recovered && r.unclean {
		r.reviveUncleanly(p)
	}
}

func (r rules) reviveFrom(p *Partition, group []int32) bool {
	able := keep(without(group, p.Failed...), r.image.Active)
	if len(able) == 0 {
		return false
	}
	chosen := able[0]
	if last := p.latestLeader(); slices.Contains(able, last) {
		chosen = last // It may also have records that were never committed.
	}
	if !slices.Contains(p.ELR, chosen) && !slices.Contains(p.Cached, chosen) {
		r.startOver(p, chosen)
		return true
	}
	p.setISR([]int32{chosen})
	return true
}

// ElectLeaders gives partitions to their preferred replicas or, if Unclean, gives those without a leader
// to any active replica. Each succeeds or fails by itself, and one that needs no election succeeds.
type ElectLeaders struct {
	Unclean    bool
	Partitions []PartitionID
}

// Needed reports whether a partition lacks the leader that this kind of election is after.
func (c ElectLeaders) Needed(p Partition) bool {
	return p.Leader == NoLeader || !c.Unclean && p.Leader != p.Replicas[0]
}

func (c ElectLeaders) apply(next *Image) Outcome {
	errs, d := make([]error, len(c.Partitions)), newDraft(next)
	for i, id := range c.Partitions {
		errs[i] = d.change(id, c.elect)
	}
	d.commit()
	return Outcome{Errors: errs}
}

func (c ElectLeaders) elect(p *Partition, r rules) error {
	switch {
	case !c.Needed(*p):
	case c.Unclean:
		r.unclean, r.ordered = true, true
		r.revive(p)
		if len(p.ISR) == 0 {
			return errcode.Errorf(errcode.EligibleLeadersNotAvailable, "none of the replicas %v is available", p.Replicas)
		}
	case r.image.preferredCanLead(p):
		p.Leader = p.Replicas[0]
	default:
		return errcode.Errorf(errcode.PreferredLeaderNotAvailable, "the preferred replica, on broker %d, is not in sync", p.Replicas[0])
	}
	return nil
}

func (im *Image) preferredCanLead(p *Partition) bool {
	return slices.Contains(p.ISR, p.Replicas[0]) && im.Active(p.Replicas[0])
}

// PlanPreferredElections returns a command that gives up to limit partitions back to their preferred
// replicas, or nil if there is nothing to do. It leaves those that are being reassigned alone.
func (im *Image) PlanPreferredElections(limit int) Command {
	var command ElectLeaders
	for _, t := range im.Topics() {
		for i := 0; i < len(t.Partitions) && len(command.Partitions) < limit; i++ {
			if p := &t.Partitions[i]; command.Needed(*p) && !p.Reassigning() && im.preferredCanLead(p) {
				command.Partitions = append(command.Partitions, PartitionID{t.ID, int32(i)})
			}
		}
	}
	if len(command.Partitions) == 0 {
		return nil
	}
	return command
}
