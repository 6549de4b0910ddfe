package catalogtest

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"millrace/internal/state/metadata"
)

// NewTopic returns a topic with a new id, for a CreateTopics. It has a partition for each list of replicas.
func (c *Cluster) NewTopic(name string, replicas ...[]int32) *metadata.Topic {
	c.created++
	t := &metadata.Topic{Name: name}
	binary.BigEndian.PutUint64(t.ID[:], uint64(c.created))
	for _, list := range replicas {
		t.Partitions = append(t.Partitions, metadata.Partition{Replicas: list})
	}
	return t
}

// Histories runs seeded histories, each on a new cluster. It calls start for each, and what that returns after each refresh.
// A refresh takes in one change or several, and at times an image that was decoded from its stored form.
func Histories(t *testing.T, start func(*testing.T, *Cluster) (check func())) {
	const histories, refreshes = 20, 100
	for seed := range uint64(histories) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			h := history{New(t), rand.New(rand.NewPCG(seed, 0))}
			check := start(t, h.Cluster)
			for range refreshes {
				for range 1 << h.IntN(4) {
					h.change()
				}
				h.CatchUp()
				check()
			}
		})
	}
}

type history struct {
	*Cluster
	*rand.Rand
}

func pick[T any](h history, choices ...T) T { return choices[h.IntN(len(choices))] }

func (h history) replicas() (ids []int32) {
	for _, i := range h.Perm(brokers)[:1+h.IntN(brokers)] {
		ids = append(ids, int32(i+1))
	}
	return ids
}

func (h history) change() {
	const names = 30 // few enough for many namesakes
	name := fmt.Sprint("t", h.IntN(names))
	switch t := h.image.Topic(name); {
	case h.IntN(20) == 0:
		h.changeCluster()
	case t == nil:
		h.Apply(metadata.CreateTopics{Topics: []*metadata.Topic{h.NewTopic(name, h.replicas(), h.replicas())}})
	default:
		h.Apply(h.changeOf(t))
	}
}

func (h history) changeOf(t *metadata.Topic) metadata.Command {
	id := metadata.PartitionID{Topic: t.ID, Partition: h.Int32N(int32(len(t.Partitions)))}
	settings := pick(h, nil, map[string]string{"min.insync.replicas": "3"}, map[string]string{"max.message.bytes": fmt.Sprint(2<<20 + h.IntN(3))},
		map[string]string{metadata.LeaderThrottledReplicas: "*", metadata.FollowerThrottledReplicas: "*"})
	return pick[metadata.Command](h,
		metadata.DeleteTopics{IDs: []metadata.TopicID{t.ID}},
		metadata.CreatePartitions{Topics: []metadata.Growth{{Topic: t.ID, First: int32(len(t.Partitions)), Partitions: []metadata.Partition{{Replicas: h.replicas()}}}}},
		metadata.Configure{Changes: []metadata.ConfigChange{{Scope: metadata.TopicScope, Topic: t.ID, Before: t.Config, After: settings}}},
		metadata.Reassign{Moves: []metadata.Move{{PartitionID: id, Replicas: h.replicas()}}},
		metadata.ElectLeaders{Unclean: pick(h, false, true), Partitions: []metadata.PartitionID{id}},
		h.SetISR(id, h.replicas()...), h.SetISR(id, t.Partitions[id.Partition].Replicas...),
	)
}

// SetISR returns the command by which a partition's leader asks for an ISR.
func (c *Cluster) SetISR(id metadata.PartitionID, isr ...int32) metadata.AlterPartitions {
	p := &c.image.TopicByID(id.Topic).Partitions[id.Partition]
	if p.Leader == metadata.NoLeader {
		return metadata.AlterPartitions{}
	}
	change := metadata.ISRChange{Topic: id.Topic, Partition: id.Partition, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch}
	for _, member := range isr {
		change.ISR = append(change.ISR, metadata.Member{ID: member, Epoch: c.image.Broker(member).Epoch})
	}
	return metadata.AlterPartitions{Broker: p.Leader, BrokerEpoch: c.image.Broker(p.Leader).Epoch, Changes: []metadata.ISRChange{change}}
}

func (h history) changeCluster() {
	other := h.image.Broker(Self + 1 + h.Int32N(brokers-1))
	defaults := pick(h, nil, map[string]string{"min.insync.replicas": "2"}, map[string]string{"log.retention.ms": "1000"})
	pick(h,
		func() { h.Apply(metadata.FenceBroker{ID: other.ID, Epoch: other.Epoch}) },
		func() { h.restart(other.ID, h.settings.InterBrokerListener) },
		func() { h.restart(other.ID, pick(h, h.settings.InterBrokerListener, "ANOTHER")) },
		func() { h.Apply(metadata.RaiseLevel{Level: metadata.Level2}) },
		func() {
			before := h.image.BrokerConfig(metadata.AllBrokers)
			h.Apply(metadata.Configure{Changes: []metadata.ConfigChange{{Scope: metadata.BrokerScope, Broker: metadata.AllBrokers, Before: before, After: defaults}}})
		},
		h.installSnapshot,
	)()
}

func (h history) installSnapshot() {
	decoded, err := metadata.DecodeSnapshot(metadata.EncodeSnapshot(h.image))
	if err != nil {
		h.t.Fatal(err)
	}
	h.image = decoded
}
