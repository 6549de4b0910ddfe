package controller

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

// placer chooses the brokers of new partitions. In order of importance, a partition is spread over racks,
// avoids brokers that are fenced or shutting down, and goes where its topic, and then the cluster, has least.
// Its first replica is always active, and none is cordoned. One placer serves all topics of a request.
type placer struct {
	seed  uint64 // breaks ties
	sites []*site
	byID  map[int32]*site
}

// newPlacer draws a seed, so that requests which are planned at the same time do not all choose alike.
func newPlacer() *placer { return &placer{seed: rand.Uint64()} }

// site is a broker with what has been placed on it.
type site struct {
	id             int32
	rack           string
	inactive       int // 0 or 1
	topic, cluster load
}

type load struct{ leaders, replicas int }

func (l *load) add(leads bool) {
	l.replicas++
	if leads {
		l.leaders++
	}
}

func (s *site) add(leads bool) {
	s.topic.add(leads)
	s.cluster.add(leads)
}

func (p *placer) findSites(image *metadata.Image) {
	p.byID = map[int32]*site{}
	for _, b := range image.UncordonedBrokers() {
		placed := image.Load(b.ID)
		s := &site{id: b.ID, rack: b.Rack, cluster: load{placed.Leaders, placed.Replicas}}
		if !image.Active(b.ID) {
			s.inactive = 1
		}
		p.sites, p.byID[b.ID] = append(p.sites, s), s
	}
	rand.New(rand.NewPCG(p.seed, 0)).Shuffle(len(p.sites), func(i, j int) { p.sites[i], p.sites[j] = p.sites[j], p.sites[i] })
}

func (p *placer) countTopic(partitions []metadata.Partition) {
	for _, partition := range partitions {
		for i, id := range partition.Target() {
			if s := p.byID[id]; s != nil {
				s.topic.add(i == 0)
			}
		}
	}
}

// place returns count more partitions for a topic that has the existing ones. Only their Replicas are set.
func (p *placer) place(image *metadata.Image, existing []metadata.Partition, count, replicaCount int) ([]metadata.Partition, error) {
	if err := checkPlaceable(image, count, replicaCount); err != nil {
		return nil, err
	}
	if p.sites == nil {
		p.findSites(image)
	}
	for _, s := range p.sites {
		s.topic = load{}
	}
	p.countTopic(existing)

	// All leaders come first, so that followers can even out what they leave.
	leaders := make([]*site, count)
	for i := range leaders {
		leaders[i] = slices.MinFunc(p.sites, compareLeaders)
		leaders[i].add(true)
	}
	partitions := make([]metadata.Partition, count)
	pairs := pairings{map[[2]*site]int{}, map[[2]*site]int{}}
	for i, leader := range leaders {
		partitions[i].Replicas = pairs.order(p.addFollowers(leader, replicaCount, pairs))
	}
	return partitions, nil
}

func checkPlaceable(image *metadata.Image, count, replicaCount int) error {
	brokers := image.UncordonedBrokers()
	cordoned := len(image.Brokers()) - len(brokers)
	switch {
	case replicaCount < 1:
		return errcode.Errorf(errcode.InvalidReplicationFactor, "the replication factor is %d; ask for at least 1, or -1 for the default", replicaCount)
	case count < 1:
		return errcode.Errorf(errcode.InvalidPartitions, "the partition count is %d; ask for at least 1, or -1 for the default", count)
	case replicaCount > len(brokers) && cordoned > 0:
		return errcode.Errorf(errcode.InvalidReplicationFactor, "the replication factor is %d, but the number of brokers is %d without the %d cordoned",
			replicaCount, len(brokers), cordoned)
	case replicaCount > len(brokers):
		return errcode.Errorf(errcode.InvalidReplicationFactor, "the replication factor is %d, but the number of brokers is %d", replicaCount, len(brokers))
	case !slices.ContainsFunc(brokers, func(b metadata.Broker) bool { return image.Active(b.ID) }):
		return errcode.Errorf(errcode.InvalidReplicationFactor, "all brokers are fenced, shutting down or cordoned")
	}
	return nil
}

func compareLeaders(a, b *site) int {
	return cmp.Or(a.inactive-b.inactive, a.topic.leaders-b.topic.leaders, a.cluster.leaders-b.cluster.leaders,
		a.topic.replicas-b.topic.replicas, a.cluster.replicas-b.cluster.replicas)
}

// pairings counts, for a leader and another broker, how often that one follows it, and how often it is next in line.
// Keeping both even spreads a failed broker's partitions over all the others.
type pairings struct{ follows, succeeds map[[2]*site]int }

func (p *placer) addFollowers(leader *site, replicaCount int, pairs pairings) []*site {
	chosen, inRack := []*site{leader}, map[string]int{leader.rack: 1}
	free := slices.DeleteFunc(slices.Clone(p.sites), func(s *site) bool { return s == leader })
	for len(chosen) < replicaCount {
		best := slices.MinFunc(free, func(a, b *site) int {
			return cmp.Or(inRack[a.rack]-inRack[b.rack], a.inactive-b.inactive, a.topic.replicas-b.topic.replicas,
				pairs.follows[[2]*site{leader, a}]-pairs.follows[[2]*site{leader, b}], a.cluster.replicas-b.cluster.replicas)
		})
		best.add(false)
		inRack[best.rack]++
		pairs.follows[[2]*site{leader, best}]++
		chosen, free = append(chosen, best), slices.DeleteFunc(free, func(s *site) bool { return s == best })
	}
	return chosen
}

// order returns the ids of a leader and its followers, with the one that is least often next in line second.
func (pairs pairings) order(chosen []*site) []int32 {
	if leader, followers := chosen[0], chosen[1:]; len(followers) > 0 {
		slices.SortStableFunc(followers, func(a, b *site) int {
			return cmp.Or(a.inactive-b.inactive, pairs.succeeds[[2]*site{leader, a}]-pairs.succeeds[[2]*site{leader, b}])
		})
		pairs.succeeds[[2]*site{leader, followers[0]}]++
	}
	ids := make([]int32, len(chosen))
	for i, s := range chosen {
		ids[i] = s.id
	}
	return ids
}

func placeByHand(image *metadata.Image, spec TopicSpec) ([]metadata.Partition, error) {
	if spec.ReplicationFactor != useDefault || spec.Partitions != useDefault {
		return nil, errcode.Errorf(errcode.InvalidRequest, "with an assignment, the partition count and the replication factor must both be -1")
	}
	lists, assigned := make([][]int32, len(spec.Assignments)), make([]bool, len(spec.Assignments))
	for _, a := range spec.Assignments {
		switch {
		case a.Partition < 0 || int(a.Partition) >= len(lists):
			return nil, badAssignment("partition %d is assigned, but the numbers must run from 0 to %d", a.Partition, len(lists)-1)
		case assigned[a.Partition]:
			return nil, badAssignment("partition %d is assigned twice", a.Partition)
		}
		lists[a.Partition], assigned[a.Partition] = a.Replicas, true
	}
	return assignedPartitions(image, lists, len(lists[0]))
}

func assignedPartitions(image *metadata.Image, lists [][]int32, replicaCount int) ([]metadata.Partition, error) {
	partitions := make([]metadata.Partition, len(lists))
	for i, replicas := range lists {
		if err := checkNewReplicas(image, replicas, nil); err != nil {
			return nil, err
		}
		if len(replicas) != replicaCount {
			return nil, badAssignment("a partition is assigned %d replicas, but the topic's first has %d", len(replicas), replicaCount)
		}
		if !slices.ContainsFunc(replicas, image.Active) {
			return nil, badAssignment("a partition is assigned to the brokers %v, which are all fenced or shutting down", replicas)
		}
		partitions[i].Replicas = slices.Clone(replicas)
	}
	return partitions, nil
}

func badAssignment(format string, args ...any) error {
	return errcode.Errorf(errcode.InvalidReplicaAssignment, format, args...)
}
