package metadata

import (
	"cmp"
	"fmt"
	"slices"
)

// LogEnd is a point in a partition's history. Two logs that both pass through it have the same records below it.
type LogEnd struct {
	Epoch  int32 // the leader epoch of the record before Offset, or -1 if that is not known
	Offset int64
}

func (a LogEnd) compare(b LogEnd) int {
	return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.Offset, b.Offset))
}

// Certainty is how well the end of a partition's committed records is known.
type Certainty int8

// The certainties. These numbers are stored.
const (
	Unknown Certainty = iota
	AtLeast           // more may have been committed, as after a power cut or from a backup
	Exactly
)

// Committed is how far a partition's committed records reach, by the word of a replica that held them all.
type Committed struct {
	Certainty Certainty
	End       LogEnd
}

// Outweighs reports whether c is to replace what is known so far.
func (c Committed) Outweighs(known Committed) bool {
	return c.Certainty != Unknown && cmp.Or(cmp.Compare(c.Certainty, known.Certainty), c.End.compare(known.End)) > 0
}

// Offer is what one replica has of a partition that is without a leader.
type Offer struct {
	Member
	Damaged bool // it lacks records that it once held; only Bytes then counts
	Bytes   int64
	End     LogEnd
	// Covers is the partition's Committed.End if the log passes through it, and otherwise zero.
	Covers LogEnd
}

// Recovery is the search for a leader among replicas that the cluster did not count on. It never changes.
type Recovery struct {
	Committed Committed
	Offers    []Offer // at most one for each broker
	// Missed are the last registrations of data folders that the cluster counted on, and that their brokers then started without.
	Missed []Member
	Census *Census // nil unless the partition has had no leader since a Restoration
}

// String keeps an address out of a partition that is printed.
func (r *Recovery) String() string {
	return fmt.Sprintf("%+v %+v %+v %+v", r.Committed, r.Offers, r.Missed, r.Census)
}

// NeedsRecovery reports whether a partition has no leader, and no replica that it could wait for.
func (im *Image) NeedsRecovery(p *Partition) bool {
	return p.Leader == NoLeader && len(p.ELR) == 0 && !slices.ContainsFunc(p.LastKnownELR, im.registered)
}

func (im *Image) registered(broker int32) bool { return im.Broker(broker) != nil }

// CountsOn reports whether a replica could be elected without anybody looking at its log.
func (p *Partition) CountsOn(broker int32) bool {
	return slices.Contains(p.ISR, broker) || slices.Contains(p.ELR, broker) || slices.Contains(p.LastKnownELR, broker)
}

// OfferReplicas tells what a broker has of partitions that are without a leader. It has no outcome. An offer
// is ignored if the partition has had a leader since it was made, or if the registration has been superseded.
type OfferReplicas struct{ Offers []ReplicaOffer }

// ReplicaOffer is an offer for one partition, with what the replica knows of the committed records.
type ReplicaOffer struct {
	PartitionID
	LeaderEpoch int32
	Offer       Offer
	Committed   Committed
}

// Adds reports whether the offer says anything that the partition's state lacks.
func (o ReplicaOffer) Adds(p *Partition) bool {
	return p.Recovery == nil || !slices.Contains(p.Recovery.Offers, o.Offer) || o.Committed.Outweighs(p.Recovery.Committed)
}

func (c OfferReplicas) apply(next *Image) Outcome {
	d := newDraft(next)
	for _, o := range c.Offers {
		// The only error is that the topic has been deleted, which the image tells too.
		_ = d.change(o.PartitionID, func(p *Partition, _ rules) error {
			stillLeaderless := p.Leader == NoLeader && p.LeaderEpoch == o.LeaderEpoch
			fromReplica := slices.Contains(p.Replicas, o.Offer.ID) && next.registration(o.Offer.ID, o.Offer.Epoch) != nil
			if stillLeaderless && fromReplica && o.Adds(p) {
				p.takeOffer(o)
			}
			return nil
		})
	}
	d.commit()
	return Outcome{}
}

func (p *Partition) takeOffer(o ReplicaOffer) {
	p.withdrawOffer(o.Offer.ID)
	next := *cmp.Or(p.Recovery, &Recovery{})
	next.Offers = append(slices.Clip(next.Offers), o.Offer)
	if o.Committed.Outweighs(next.Committed) {
		next.Committed = o.Committed
	}
	p.Recovery = &next
}

func (p *Partition) withdrawOffer(broker int32) {
	if p.Recovery == nil {
		return
	}
	offers := slices.DeleteFunc(slices.Clone(p.Recovery.Offers), func(o Offer) bool { return o.ID == broker })
	if len(offers) < len(p.Recovery.Offers) {
		p.Recovery = &Recovery{p.Recovery.Committed, offers, p.Recovery.Missed, p.Recovery.Census}
	}
}

// missFolder lets a data folder speak for the committed records if it turns up again, as when its volume was not mounted.
func (p *Partition) missFolder(last *Broker) {
	if last != nil && p.CountsOn(last.ID) {
		next := *cmp.Or(p.Recovery, &Recovery{})
		next.Missed = append(slices.Clip(next.Missed), Member{last.ID, last.Epoch})
		p.Recovery = &next
	}
}

// standingOffers returns those whose replicas could lead now, and the registered replicas that have made no such offer.
func (r rules) standingOffers(p *Partition) (offers []Offer, unheard []int32) {
	unheard = keep(p.Replicas, r.image.registered)
	if p.Recovery == nil {
		return nil, unheard
	}
	for _, o := range p.Recovery.Offers {
		if slices.Contains(p.Replicas, o.ID) && r.image.Eligible(o.ID, o.Epoch) {
			offers, unheard = append(offers, o), without(unheard, o.ID)
		}
	}
	return offers, unheard
}

// reviveFromOffers elects a sound replica that is shown to have the committed records, and reports whether there is one.
// Where their end is not known exactly, it takes the word of every replica to tell which has the most.
func (r rules) reviveFromOffers(p *Partition) bool {
	if p.Recovery == nil {
		return false
	}
	committed := p.Recovery.Committed
	offers, unheard := r.standingOffers(p)
	offers = slices.DeleteFunc(offers, func(o Offer) bool {
		isStandIn := p.Census() != nil && !slices.Contains(p.Census().Holders, o.ID)
		return o.Damaged || isStandIn || committed.Certainty == Exactly && o.Covers != committed.End
	})
	if len(offers) == 0 || committed.Certainty == Unknown {
		return false
	}
	best := fullest(offers)
	fromLaterLeader := committed.End.Epoch >= 0 && best.End.Epoch > committed.End.Epoch
	fallsShort := best.End.Offset < committed.End.Offset && !fromLaterLeader
	mayLackRecords := len(unheard) > 0 || fallsShort
	if committed.Certainty == AtLeast && mayLackRecords {
		return false
	}
	r.startOver(p, best.ID)
	return true
}

// reviveUncleanly elects the replica that has the most if all that run have told, and otherwise any that is not damaged.
// Only an operator's order lets a damaged one lead while another replica has yet to be heard.
func (r rules) reviveUncleanly(p *Partition) {
	offers, unheard := r.standingOffers(p)
	allRunningHaveTold := len(offers) > 0 && !slices.ContainsFunc(without(unheard, p.Failed...), r.image.Active)
	if allRunningHaveTold {
		best := fullest(offers)
		damagedMayLead := r.ordered || len(unheard) == 0
		if !best.Damaged || damagedMayLead {
			r.startOver(p, best.ID)
			return
		}
	}
	r.reviveFrom(p, keep(p.Replicas, func(id int32) bool {
		return !slices.ContainsFunc(offers, func(o Offer) bool { return o.ID == id && o.Damaged })
	}))
}

// fullest returns the sound replica with the latest records, unless more remains of a damaged one.
func fullest(offers []Offer) Offer {
	best := Offer{Damaged: true, Bytes: -1}
	for _, o := range offers {
		isFuller := best.Damaged || o.End.compare(best.End) > 0
		if !o.Damaged && isFuller {
			best = o
		}
	}
	for _, o := range offers {
		if o.Damaged && o.Bytes > best.Bytes {
			best = o
		}
	}
	return best
}

// startOver makes one replica the ISR. The others will be cut back to its log, which may lack committed records.
func (r rules) startOver(p *Partition, leader int32) {
	if r.image.Level() >= Level2 {
		p.CleanSince = p.LeaderEpoch + 1
	}
	p.forgetFormerMembers()
	p.setISR([]int32{leader})
}

func (c OfferReplicas) encode(e *encoder) {
	e.begin(kindOfferReplicas)
	encodeList(e, c.Offers, func(o ReplicaOffer) {
		e.partitionID(o.PartitionID)
		e.int32(o.LeaderEpoch)
		e.offer(o.Offer)
		e.committed(o.Committed)
	})
}

func (d *decoder) replicaOffer() ReplicaOffer {
	return ReplicaOffer{d.partitionID(), d.int32(), d.offer(), d.committed()}
}

// What a stored partition has. These numbers are stored.
const (
	noRecovery = iota
	plainRecovery
	recoveryWithCensus
)

func (e *encoder) recovery(r *Recovery) {
	switch {
	case r == nil:
		e.int64(noRecovery)
		return
	case r.Census == nil:
		e.int64(plainRecovery)
	default:
		e.int64(recoveryWithCensus)
		e.int32(r.Census.Copies)
		encodeList(e, r.Census.Holders, e.int32)
	}
	e.committed(r.Committed)
	encodeList(e, r.Offers, e.offer)
	encodeList(e, r.Missed, e.member)
}

func (d *decoder) recovery() *Recovery {
	var census *Census
	switch d.below(recoveryWithCensus + 1) {
	case noRecovery:
		return nil
	case recoveryWithCensus:
		census = &Census{d.int32(), decodeList(d, d.int32)}
	}
	return &Recovery{d.committed(), decodeList(d, d.offer), decodeList(d, d.member), census}
}

func (e *encoder) offer(o Offer) {
	e.member(o.Member)
	e.bool(o.Damaged)
	e.int64(o.Bytes)
	e.logEnd(o.End)
	e.logEnd(o.Covers)
}

func (d *decoder) offer() Offer {
	return Offer{d.member(), d.bool(), d.int64(), d.logEnd(), d.logEnd()}
}

func (e *encoder) committed(c Committed) {
	e.int64(int64(c.Certainty))
	e.logEnd(c.End)
}

func (d *decoder) committed() Committed {
	return Committed{Certainty(d.below(int8(Exactly) + 1)), d.logEnd()}
}

func (e *encoder) logEnd(end LogEnd) {
	e.int32(end.Epoch)
	e.int64(end.Offset)
}

func (d *decoder) logEnd() LogEnd { return LogEnd{d.int32(), d.int64()} }
