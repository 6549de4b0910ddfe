package metadata

import (
	"bytes"
	"errors"
	"math"
	"testing"

	"millrace/internal/kafka/errcode"
)

func TestAtLevel1AllIsStoredInVersion1(t *testing.T) {
	c := newCluster(t, 2, false, 1, 2, 3)
	c.do(HoldLevel(true))
	if !c.image.LevelHeld() || EncodeSnapshot(c.image)[0] != 1 || EncodeCommand(HoldLevel(true))[0] != 1 {
		t.Error("a hold is not stored in a form that the first release reads")
	}
	if err := c.image.Require(Level2, "this"); errcode.Of(err) != errcode.InvalidRequest {
		t.Errorf("level 2 at level 1: got %v", err)
	}
	c.do(RaiseLevel{Level2})
	if c.image.LevelHeld() || EncodeSnapshot(c.image)[0] != 2 || c.image.Require(Level2, "this") != nil {
		t.Errorf("after the raise the level is %d, and held: %t", c.image.Level(), c.image.LevelHeld())
	}
	if _, err := DecodeCommand(EncodeCommand(RaiseLevel{HighestLevel + 1})); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("a level of the future: got %v", err)
	}
}

func TestANewcomerCountsTowardTheQuorumOnlyAtLevel1(t *testing.T) {
	c := newCluster(t, 2, false, 1)
	c.do(Reassign{Moves: []Move{{thePartition, []int32{1, 2}}}})
	c.expectQuorum("at level 1, as in the first release", 2)
	c.do(RaiseLevel{Level2})
	c.expectQuorum("at level 2", 1)
}

func TestCapacityFor(t *testing.T) {
	const gib = 1 << 30
	for _, c := range []struct {
		brokers, controllers []int64
		want                 Capacity
	}{
		{[]int64{gib / 2}, nil, Capacity{21_845, 65_536}},
		{[]int64{32 * gib, 32 * gib, 32 * gib}, nil, Capacity{1_398_101, 1_000_000}},
		{[]int64{32 * gib, 32 * gib, 32 * gib}, []int64{gib}, Capacity{524_288, 131_072}},
		{[]int64{3 * gib, 3 * gib, 3 * gib, 3 * gib, 3 * gib, 3 * gib}, nil, Capacity{262_144, 393_216}},
		{nil, []int64{gib}, Capacity{524_288, 131_072}},
		{[]int64{math.MaxInt64, math.MaxInt64}, nil, Capacity{2_000_000, 1_000_000}},
	} {
		if got := CapacityFor(c.brokers, c.controllers); got != c.want {
			t.Errorf("brokers %v and controllers %v: got %+v, want %+v", c.brokers, c.controllers, got, c.want)
		}
	}
}

func TestAClusterAboveItsCapacityStillLoads(t *testing.T) {
	c := newCluster(t, 1, false, 1)
	c.do(RaiseLevel{Level2})
	c.do(SetCapacity{Capacity{Partitions: 300_000, ACLs: 1}})
	large := &Topic{Name: "large", ID: idOf(2), Partitions: make([]Partition, 250_000)}
	for i := range large.Partitions {
		large.Partitions[i].Replicas = []int32{1}
	}
	small := &Topic{Name: "small", ID: idOf(3), Partitions: large.Partitions[:1]}
	image := replayOn(c.image, CreateTopics{[]*Topic{large}}, SetCapacity{Capacity{Partitions: 10, ACLs: 1}}, CreateTopics{[]*Topic{small}})
	stored := EncodeSnapshot(image)
	loaded, err := DecodeSnapshot(stored)
	if err != nil || loaded.PartitionCount() != 250_001 || !bytes.Equal(EncodeSnapshot(loaded), stored) {
		t.Errorf("got %d partitions, and the snapshot gives %v", image.PartitionCount(), err)
	}
}
