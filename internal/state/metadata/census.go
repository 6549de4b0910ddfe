package metadata

import (
	"slices"

	"millrace/internal/kafka/errcode"
)

// Census is what the brokers have said of a partition that has had no leader since a Restoration. It never changes.
type Census struct {
	Copies  int32   // how many replicas the restored metadata gave it
	Holders []int32 // the brokers that had a folder of it; its other replicas are new and empty
}

// Census returns nil unless the partition waits for its first leader since a Restoration.
func (p *Partition) Census() *Census {
	if p.Recovery == nil {
		return nil
	}
	return p.Recovery.Census
}

func (p *Partition) setHolders(holders []int32) {
	if census := p.Census(); !slices.Equal(census.Holders, holders) {
		next := *p.Recovery
		next.Census = &Census{Copies: census.Copies, Holders: holders}
		p.Recovery = &next
	}
}

// forgetHolder keeps the empty replica of a broker that was wiped since its report from passing for the one that it had.
func (p *Partition) forgetHolder(broker int32) {
	if census := p.Census(); census != nil {
		p.setHolders(without(census.Holders, broker))
	}
}

// ReportHoldings tells what a broker found in its data folders at its first start since a Restoration. It has no outcome.
// It does nothing if the registration has been superseded.
//
// The broker becomes a replica of each of those partitions that has had no leader yet. Topics and partitions
// that the metadata lacks are added, unless the topic is known to be deleted or its name belongs to another.
type ReportHoldings struct {
	Broker Member
	Peers  []int32 // the brokers that it knew of, as the restored metadata may lack some
	Topics []Holding
}

// Holding is the partitions of one topic that a broker has.
type Holding struct {
	Name       string
	ID         TopicID
	Partitions []int32
	Config     map[string]string // for the topic, if the metadata lacks it
}

func (c ReportHoldings) apply(next *Image) Outcome {
	if next.restoration.Generation == 0 || next.registration(c.Broker.ID, c.Broker.Epoch) == nil {
		return Outcome{}
	}
	next.awaitPeers(c.Peers)
	next.topics = next.topics.clone()
	held := make(map[PartitionID]bool)
	for _, holding := range c.Topics {
		if !next.makePlaceFor(holding, c.Broker.ID) {
			continue
		}
		for _, index := range holding.Partitions {
			held[PartitionID{holding.ID, index}] = true
		}
	}
	next.topics.seal()
	next.stopAwaiting(c.Broker.ID)
	next.settleEach(func(id PartitionID, p *Partition) {
		if census := p.Census(); census != nil && held[id] {
			p.Replicas = with(p.Replicas, c.Broker.ID)
			p.setHolders(with(census.Holders, c.Broker.ID))
		}
	})
	return Outcome{}
}

// awaitPeers adds to the brokers that are awaited, unless the elections have begun.
func (im *Image) awaitPeers(peers []int32) {
	r := &im.restoration
	if len(r.Awaited) > 0 {
		r.Awaited = with(r.Awaited, without(peers, r.Heard...)...)
	}
}

// makePlaceFor adds the topic of a holding, or the partitions that the topic lacks. It reports whether the image has the topic then.
func (im *Image) makePlaceFor(holding Holding, broker int32) bool {
	isValid := len(holding.Partitions) > 0 && slices.Min(holding.Partitions) >= 0
	if !isValid || im.WasDeleted(holding.ID) {
		return false
	}
	count := int(slices.Max(holding.Partitions)) + 1
	topic := im.TopicByID(holding.ID)
	if topic == nil {
		return im.adopt(holding, count, broker)
	}
	if topic.Name != holding.Name {
		return false
	}
	if lacking := count - len(topic.Partitions); lacking > 0 && im.checkRoom(lacking) == nil {
		grown := *topic
		grown.Partitions = slices.Concat(topic.Partitions, im.unclaimed(lacking, topic.Partitions[0].Target()))
		im.topics.put(&grown)
	}
	return true
}

// adopt adds a topic that was created after the metadata was saved.
func (im *Image) adopt(holding Holding, partitions int, broker int32) bool {
	if im.checkRoom(partitions) != nil {
		return false
	}
	topic := &Topic{Name: holding.Name, ID: holding.ID, Partitions: im.unclaimed(partitions, []int32{broker})}
	topic.configure(holding.Config)
	if earlier := im.Topic(holding.Name); earlier != nil && holding.ID != (TopicID{}) && im.givesWay(earlier) {
		im.topics.remove(earlier)
	}
	if im.topics.checkNew(topic) != nil {
		return false
	}
	im.topics.put(topic)
	if im.restoration.Unfinished() {
		im.restoration.Adopted = append(slices.Clip(im.restoration.Adopted), topic.ID)
	}
	return true
}

// givesWay reports whether a topic leaves its name to a namesake that the metadata lacks. Brokers keep its folders as strays.
//
// If the restored metadata has the topic and remembers every deletion, the namesake is the later one, so the topic was deleted.
// Otherwise either of the two may be the leftover, and the one that was reported first stays.
func (im *Image) givesWay(t *Topic) bool {
	if slices.ContainsFunc(t.Partitions, func(p Partition) bool { return p.Census() == nil }) {
		return false // It has had a leader since.
	}
	isHeld := slices.ContainsFunc(t.Partitions, func(p Partition) bool { return len(p.Census().Holders) > 0 })
	isEarlier := !slices.Contains(im.restoration.Adopted, t.ID) && im.restoration.Unfinished() && im.deleted.areAll()
	return isEarlier || !isHeld
}

// unclaimed returns new partitions that nobody holds yet. The replicas stand in until their holders are known.
func (im *Image) unclaimed(count int, replicas []int32) []Partition {
	return slices.Repeat([]Partition{Partition{Replicas: replicas}.restored(im.restoration.Generation)}, count)
}

// reviveAfterCensus elects the holder with the latest records, once every broker has reported and every replica has made its offer.
// A topic's leave for unclean elections does not shorten that wait, as it was given for a few records and not for all.
func (r rules) reviveAfterCensus(p *Partition) {
	census, offers := p.Census(), p.Recovery.Offers
	isHeld := slices.ContainsFunc(offers, func(o Offer) bool { return slices.Contains(census.Holders, o.ID) })
	if isHeld && len(r.image.restoration.Awaited) == 0 {
		r.reviveFromOffers(p)
	}
	if len(p.ISR) == 0 && r.ordered {
		r.reviveUncleanly(p)
	}
	if len(p.ISR) == 0 {
		return
	}
	for _, o := range offers {
		if o.End.Epoch >= p.LeaderEpoch {
			p.LeaderEpoch = epochAfter(o.End.Epoch, r.image.restoration.Generation)
		}
	}
	p.CleanSince = p.LeaderEpoch + 1
	r.dropStandIns(p, census)
}

// dropStandIns removes the replicas that held nothing, as far as other brokers have taken their places.
func (r rules) dropStandIns(p *Partition, census *Census) {
	standIns := without(p.Replicas, slices.Concat(census.Holders, p.ISR, r.image.restoration.Awaited)...)
	registered := keep(standIns, r.image.registered)
	goneFirst := slices.Concat(without(standIns, registered...), registered)
	surplus := min(max(len(p.Replicas)-int(census.Copies), 0), len(goneFirst))
	p.removeReplicas(goneFirst[:surplus])
}

// checkHoldersAreKnown refuses to move a partition whose records have yet to be found.
func (p *Partition) checkHoldersAreKnown() error {
	if p.Census() != nil {
		return errcode.Errorf(errcode.LeaderNotAvailable, "the partition has had no leader since the cluster was recovered; see millrace cluster recovery")
	}
	return nil
}

func (c ReportHoldings) encode(e *encoder) {
	e.begin(kindReportHoldings)
	e.member(c.Broker)
	encodeList(e, c.Peers, e.int32)
	encodeList(e, c.Topics, func(h Holding) {
		e.string(h.Name)
		e.id(h.ID)
		encodeList(e, h.Partitions, e.int32)
		e.config(h.Config)
	})
}

func (d *decoder) reportHoldings() ReportHoldings {
	return ReportHoldings{d.member(), decodeList(d, d.int32), decodeList(d, func() Holding {
		return Holding{d.string(), d.id(), decodeList(d, d.int32), d.config()}
	})}
}
