package replica

import (
	"slices"

	"millrace/internal/state/metadata"
)

// A replica on a full disk can take no records. As leader it refuses them, and as a member of the ISR it keeps them from being
// committed. So it makes way for replicas that have room. Where none has, everything stays as it is, and consumers go on reading.

// SetFull says whether this replica's disk is full, and where the records end that were acknowledged without waiting for
// the followers, as under acks=1. A leader's driver calls it before ServeFollower.
func (r *Replica) SetFull(full bool, earlyEnd int64) { r.full, r.earlyEnd = full, earlyEnd }

// makeWay follows a fetch. Only a follower that has just been heard from is trusted to take over.
func (r *Replica) makeWay(f *follower, logEnd int64) {
	hasRoom := func(f *follower) bool { return f.inISR && !f.full }
	switch {
	case r.proposal != nil || !f.inISR || r.brokers.Level() < metadata.Level2: // The first release does not say when it is full.
	case r.full && !f.full && f.end >= r.highWatermark && r.successorsHaveAll():
		r.propose(false, hasRoom)
		// Its copy may be needed: the ISR that remains can be smaller than the quorum.
		r.proposal.isr = append(r.proposal.isr, metadata.Member{ID: r.self, Epoch: metadata.StepsAside})
	case f.end < logEnd && r.doesWithout(f):
		r.propose(true, hasRoom)
	}
}

// successorsHaveAll reports whether no acknowledged record is lost, whichever follower with room is elected.
// A full leader takes no more of those, so each of them soon has all or leaves the ISR.
func (r *Replica) successorsHaveAll() bool {
	return !slices.ContainsFunc(r.followers, func(f follower) bool { return f.inISR && !f.full && f.end < r.earlyEnd })
}

// doesWithout reports whether a follower is full, and enough replicas have room to commit records without it.
func (r *Replica) doesWithout(f *follower) bool {
	if !f.full || r.full {
		return false
	}
	withRoom := 1
	for i := range r.followers {
		if other := &r.followers[i]; other.inISR && !other.full {
			withRoom++
		}
	}
	return withRoom >= r.quorum
}
