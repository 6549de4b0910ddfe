package metadata

import (
	"math/rand/v2"
	"slices"
	"testing"

	"millrace/internal/kafka/errcode"
)

const someGeneration = FirstGeneration + 86_400_000

// restoredCluster has lost its quorum, and goes on from metadata in which the partition is on brokers 1, 2 and 3, all in sync.
func restoredCluster(t fataler, unclean bool) *cluster {
	c := newCluster(t, 2, unclean, 1, 2, 3)
	c.image = c.image.Restore(someGeneration)
	return c
}

var holdsThePartition = Holding{Name: "t", ID: thePartition.Topic, Partitions: []int32{0}}

var namesake = Holding{Name: "t", ID: idOf(2), Partitions: []int32{0}}

// report starts a broker as far as its report.
func (c *cluster) report(id int32, peers []int32, holdings ...Holding) {
	c.restart(id, StopUnknown)
	c.do(ReportHoldings{Member{id, c.epoch(id)}, peers, holdings})
}

// startHolding starts a broker whose log of the partition ends there.
func (c *cluster) startHolding(id int32, end LogEnd) {
	c.report(id, nil, holdsThePartition)
	c.offerEnd(id, thePartition, end)
	c.unfence(id)
}

func (c *cluster) startEmpty(id int32) {
	c.report(id, nil)
	c.offerEnd(id, thePartition, LogEnd{Epoch: -1})
	c.unfence(id)
}

func (c *cluster) offerEnd(id int32, partition PartitionID, end LogEnd) {
	epoch := c.image.TopicByID(partition.Topic).Partitions[partition.Partition].LeaderEpoch
	c.do(OfferReplicas{[]ReplicaOffer{{PartitionID: partition, LeaderEpoch: epoch, Offer: Offer{Member: Member{id, c.epoch(id)}, End: end}}}})
}

func TestAfterARestorationTheLatestLogLeadsInWhateverOrderBrokersStart(t *testing.T) {
	// The partition has since moved from broker 3 to broker 5, which alone has the latest epoch.
	ends := map[int32]LogEnd{1: {0, 90}, 2: {4, 20}, 5: {7, 30}}
	for seed := range uint64(40) {
		c := restoredCluster(t, seed%2 == 0)
		for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(5) {
			c.expect("leader=-1")
			id := int32(i + 1)
			if end, holds := ends[id]; holds {
				c.startHolding(id, end)
			} else {
				c.startEmpty(id)
			}
		}
		c.expect("leader=5 isr=[5]")
		c.expectReplicas(1, 2, 5)
	}
}

func TestABrokerThatOnlyItsPeersKnowIsAwaitedUntilItIsGivenUp(t *testing.T) {
	c := restoredCluster(t, false)
	c.report(4, []int32{1, 9})
	for _, id := range []int32{1, 2, 3} {
		c.startHolding(id, LogEnd{0, int64(id)})
	}
	c.do(UnregisterBroker{5})
	c.expect("leader=-1")
	c.expectCode(c.move(1, 2), errcode.LeaderNotAvailable)
	c.expectCode(c.do(FinishRestoration{}), errcode.LeaderNotAvailable)
	c.expectCode(c.do(CreateTopics{[]*Topic{{Name: "new", ID: idOf(2), Partitions: []Partition{{Replicas: []int32{1}}}}}}), errcode.LeaderNotAvailable)
	c.expectCode(c.do(CreatePartitions{[]Growth{{thePartition.Topic, 1, []Partition{{Replicas: []int32{1}}}}}}), errcode.LeaderNotAvailable)
	c.do(UnregisterBroker{9})
	c.expect("leader=3 isr=[3]")
	c.expectCode(c.do(FinishRestoration{}), errcode.None)

	// One that reports late does not become a replica.
	c.report(5, nil, holdsThePartition)
	c.expectReplicas(1, 2, 3)
}

func TestAPartitionThatNobodyHoldsStartsEmptyOnlyByOrder(t *testing.T) {
	c := restoredCluster(t, true)
	c.startHolding(1, LogEnd{0, 5})
	c.fence(1)
	c.wipe(1)
	for id := int32(1); id <= 5; id++ {
		c.startEmpty(id)
	}
	c.expect("leader=-1")
	c.expectCode(c.elect(true), errcode.None)
	if c.partition().Leader == NoLeader {
		t.Error("the order elected nobody")
	}
}

func TestLaterTopicsAndPartitionsAreAdopted(t *testing.T) {
	c := restoredCluster(t, false)
	later := func(partitions ...int32) Holding {
		return Holding{"later", idOf(2), partitions, map[string]string{"retention.ms": "-1"}}
	}
	c.report(1, nil, later(1), Holding{Name: "t", ID: thePartition.Topic, Partitions: []int32{0, 1}})
	c.report(2, nil, later(0), Holding{Name: "later", ID: idOf(3), Partitions: []int32{0}}) // nothing says which of the two is later
	c.report(3, nil, Holding{Name: "bad name", ID: idOf(4), Partitions: []int32{0}}, Holding{Name: "vast", ID: idOf(5), Partitions: []int32{999_999_999}})
	for _, id := range []int32{4, 5} {
		c.do(UnregisterBroker{id})
	}
	c.offerEnd(1, PartitionID{idOf(2), 0}, LogEnd{Epoch: -1})
	c.offerEnd(1, PartitionID{idOf(2), 1}, LogEnd{3, 10})
	c.offerEnd(2, PartitionID{idOf(2), 0}, LogEnd{2_000_000_000, 10})
	c.unfence(1)
	c.unfence(2)

	if topics := c.image.Topics(); len(topics) != 2 || topics[1].ID != thePartition.Topic || len(topics[1].Partitions) != 2 {
		t.Fatalf("the topics are %+v", topics)
	}
	adopted := c.image.Topic("later")
	for index, want := range []int32{2, 1} {
		if p := adopted.Partitions[index]; p.Leader != want || !slices.Equal(p.Replicas, []int32{want}) {
			t.Errorf("partition %d is %+v", index, p)
		}
	}
	if epoch := adopted.Partitions[0].LeaderEpoch; epoch <= 2_000_000_000 || adopted.Config["retention.ms"] != "-1" {
		t.Errorf("the leader epoch is %d, and the settings are %v", epoch, adopted.Config)
	}
}

func TestATopicThatWasCreatedAgainTakesItsName(t *testing.T) {
	for _, order := range [][]Holding{{namesake, holdsThePartition}, {holdsThePartition, namesake}} {
		c := restoredCluster(t, false)
		c.report(1, nil, order[0])
		c.report(2, nil, order[1])
		if topics := c.image.Topics(); len(topics) != 1 || topics[0].ID != namesake.ID || c.image.WasDeleted(thePartition.Topic) {
			t.Errorf("the topics are %+v", topics)
		}
	}
}

func TestANamesakeThatMayBeAnOldLeftoverDoesNotTakeTheName(t *testing.T) {
	c := restoredCluster(t, false)
	c.image.deleted = new(deletions).with(slices.Repeat([]TopicID{idOf(9)}, rememberedDeletions))
	c.report(1, nil, holdsThePartition)
	c.report(2, nil, namesake)
	if topic := c.image.Topic("t"); topic.ID != thePartition.Topic {
		t.Errorf("the topic is %+v", topic)
	}
}

func TestNoCounterIsReusedByAnyRecoveryFromTheSameBackup(t *testing.T) {
	counters := func(im *Image) []int64 {
		p := im.Topic("t").Partitions[0]
		return []int64{int64(im.index), im.nextProducerID, int64(p.LeaderEpoch), int64(p.PartitionEpoch)}
	}
	requireAbove := func(later, earlier *Image, room int64) {
		t.Helper()
		for i, count := range counters(later) {
			if count < counters(earlier)[i]+room {
				t.Errorf("the counters go from %v to %v", counters(earlier), counters(later))
			}
		}
	}
	saved := newCluster(t, 2, false, 1, 2, 3).image
	first := saved.Restore(someGeneration)
	requireAbove(first, saved, 1_000_000)
	requireAbove(saved.Restore(someGeneration+3_600_000), first, 3600)
	requireAbove(first.Restore(someGeneration+1), first, 1000) // as under a clock that is behind
	if first.Level() != Level2 {
		t.Errorf("the level is %d", first.Level())
	}
}

func TestARepeatedRecoveryDoesNotRunAheadOfALaterOne(t *testing.T) {
	const start, minute = FirstGeneration + 1_000_000, 60_000
	first := epochAfter(5, start)
	repeated := epochAfter(first, start+minute)
	if later := epochAfter(5, start+10*minute); repeated <= first || later <= repeated {
		t.Errorf("the epochs are %d, %d and %d", first, repeated, later)
	}
}
