package controller

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"millrace/internal/state/metadata"
)

// registerAfterPowerCut returns the state that the topic's first partition then has.
func registerAfterPowerCut(t *testing.T, c *Controller, topic *metadata.Topic, synced []metadata.PartitionID) metadata.Partition {
	t.Helper()
	self := *c.Metadata.Image().Broker(c.options.NodeID)
	self.Incarnation++
	must(t, c.Session.Register(patient(t), metadata.RegisterBroker{Broker: self, PreviousEpoch: self.Epoch, Stop: metadata.StopUnknown, Synced: synced}))
	return c.Metadata.Image().TopicByID(topic.ID).Partitions[0]
}

// A topic for each replica is the list's largest form.
func TestABrokerRegistersWithManySyncedReplicas(t *testing.T) {
	c := startCluster(t)
	first, err := open(t, c.brokerOptions(4))
	must(t, err)
	must(t, serve(t, first, metadata.Broker{}))
	topic := create(t, first, "t")
	must(t, first.Close())

	synced := make([]metadata.PartitionID, 200_000)
	for i := range synced {
		binary.BigEndian.PutUint64(synced[i].Topic[:], uint64(i))
	}
	synced[len(synced)/2].Topic = topic.ID
	second, err := open(t, c.brokerOptions(4))
	must(t, err)
	if p := registerAfterPowerCut(t, second, topic, synced); !slices.Equal(p.ELR, []int32{4}) {
		t.Errorf("the synced replica is not eligible: %+v", p)
	}
}

func TestAtLevel1ABrokerRegistersWithoutItsSyncedReplicas(t *testing.T) {
	options := testOptions(t.TempDir())
	options.Settings.FeatureLevelLimit = int16(metadata.Level1)
	first := start(t, options)
	topic := create(t, first, "t")
	options.Dir = crashCopy(t, first)
	second, err := open(t, options)
	must(t, err)
	if p := registerAfterPowerCut(t, second, topic, []metadata.PartitionID{{Topic: topic.ID}}); !slices.Equal(p.LastKnownELR, []int32{1}) {
		t.Errorf("the replica is not distrusted: %+v", p)
	}
}

func TestAnUnfitBrokerIsFencedAtOnceUnlessItIsTheLast(t *testing.T) {
	c := startCluster(t)
	first, _, err := c.startBroker(4)
	must(t, err)
	last, _, err := c.startBroker(5)
	must(t, err)
	isFenced := func(id int32) bool { return last.Metadata.Image().Broker(id).Fenced }

	first.Session.SetUnfit(errors.New("its disk hangs"))
	eventually(t, "the unfit broker was fenced", func() bool { return isFenced(4) })
	last.Session.SetUnfit(errors.New("its disk hangs too"))
	_, err = last.Session.beat(patient(t), false)
	must(t, err)
	_, err = last.Quorum.CurrentImage(patient(t))
	if must(t, err); isFenced(5) {
		t.Error("the last broker in service was fenced")
	}

	first.Session.SetUnfit(nil)
	eventually(t, "the sound broker took over from the unfit one", func() bool { return !isFenced(4) && isFenced(5) })
}
