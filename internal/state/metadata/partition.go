package metadata

import "slices"

// NoLeader is the Leader of a partition that has none.
const NoLeader = -1

// PartitionID names a partition.
type PartitionID struct {
	Topic     TopicID
	Partition int32
}

// Partition says where the replicas of a partition are and which one leads. Its lists are shared between
// images, and so are replaced, never written to.
type Partition struct {
	Leader         int32
	LeaderEpoch    int32 // rises when the leader changes or a replica is removed, and by VoidFetches
	PartitionEpoch int32 // rises with every change
	LastLeader     int32 // who led last, while nobody does; otherwise 0

	Replicas     []int32 // the first is the preferred leader
	ISR          []int32 // empty exactly when there is no leader
	ELR          []int32 // out of the ISR, but known to hold every committed record
	LastKnownELR []int32 // would be in the ELR, but for an unclean stop or a failed log
	Cached       []int32 // those of LastKnownELR whose page cache has survived
	Failed       []int32 // have a failed log or disk and have not restarted since, or are suspended
	Adding       []int32 // the replicas that a reassignment brings
	Removing     []int32 // the replicas that go when it completes

	// CleanSince is the leader epoch from which on every leader was taken to have all committed records. It is 0 below feature level 2.
	CleanSince int32

	Recovery *Recovery // nil while there is a leader, and below feature level 2
}

// Reassigning reports whether a reassignment is in progress.
func (p Partition) Reassigning() bool { return len(p.Adding)+len(p.Removing) > 0 }

// Target returns the replicas that the partition has once any reassignment is complete.
func (p Partition) Target() []int32 { return without(p.Replicas, p.Removing...) }

// lists returns the lists of brokers, in their stored order.
func (p *Partition) lists() [8]*[]int32 {
	return [...]*[]int32{&p.Replicas, &p.ISR, &p.ELR, &p.LastKnownELR, &p.Cached, &p.Failed, &p.Adding, &p.Removing}
}

// setISR remembers those who leave in the ELR, which settling empties again if the ISR is large enough.
func (p *Partition) setISR(isr []int32) {
	p.ELR = without(with(p.ELR, without(p.ISR, isr...)...), isr...)
	p.LastKnownELR, p.Cached, p.Failed = without(p.LastKnownELR, isr...), without(p.Cached, isr...), without(p.Failed, isr...)
	p.ISR = isr
}

// distrust takes a replica that may have lost records out of the ISR and the ELR.
func (p *Partition) distrust(broker int32, keptCache bool) {
	if slices.Contains(p.ISR, broker) || slices.Contains(p.ELR, broker) {
		p.ISR, p.ELR = without(p.ISR, broker), without(p.ELR, broker)
		p.LastKnownELR, p.Cached = with(p.LastKnownELR, broker), with(p.Cached, broker)
	}
	if !keptCache {
		p.Cached = without(p.Cached, broker)
	}
}

func (p *Partition) forgetFormerMembers() { p.ELR, p.LastKnownELR, p.Cached = nil, nil, nil }

func (p *Partition) removeReplicas(brokers []int32) {
	for _, list := range p.lists() {
		*list = without(*list, brokers...)
	}
}

// follow makes p the successor of before by raising its epochs, and reports whether the two differ.
func (p *Partition) follow(before *Partition) bool {
	if p.Leader != before.Leader || len(without(before.Replicas, p.Replicas...)) > 0 {
		p.LeaderEpoch++
	}
	changed := p.LeaderEpoch != before.LeaderEpoch || p.PartitionEpoch != before.PartitionEpoch || p.Recovery != before.Recovery || p.CleanSince != before.CleanSince
	earlier := before.lists()
	for i, list := range p.lists() {
		changed = changed || !slices.Equal(*list, *earlier[i])
	}
	if changed {
		p.PartitionEpoch = before.PartitionEpoch + 1
	}
	return changed
}

// keep returns the brokers that pass a test: the same list if all do, and nil if none does.
func keep(brokers []int32, test func(int32) bool) (kept []int32) {
	if !slices.ContainsFunc(brokers, func(id int32) bool { return !test(id) }) {
		return brokers
	}
	for _, id := range brokers {
		if test(id) {
			kept = append(kept, id)
		}
	}
	return kept
}

func without(brokers []int32, unwanted ...int32) []int32 {
	return keep(brokers, func(id int32) bool { return !slices.Contains(unwanted, id) })
}

// with adds those that the list lacks, to a copy.
func with(brokers []int32, wanted ...int32) []int32 {
	for _, id := range wanted {
		if !slices.Contains(brokers, id) {
			brokers = append(slices.Clip(brokers), id)
		}
	}
	return brokers
}
