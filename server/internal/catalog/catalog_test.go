package catalog_test

import (
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"millrace/internal/admin"
	"millrace/internal/state/metadata"
	"millrace/server/internal/catalog"
	"millrace/server/internal/catalog/catalogtest"
	"millrace/server/internal/wire"
)

func TestRefreshesComeToWhatAStartWould(t *testing.T) {
	catalogtest.Histories(t, func(t *testing.T, c *catalogtest.Cluster) func() {
		return func() {
			fresh, freshEngine := c.FromScratch()
			got, want := c.Current(), fresh.Current()
			if len(slices.Collect(got.Topics)) != len(c.Image().Topics()) || len(c.Engine.Roles) != len(freshEngine.Roles) {
				t.Fatalf("there are %d topics and %d replicas", len(slices.Collect(got.Topics)), len(c.Engine.Roles))
			}
			largestBytes, slots := 0, map[int]bool{0: true}
			for wanted := range want.Topics {
				topic := got.ByName(wanted.Name)
				if topic != got.ByID(wanted.ID) || topic.Topic != wanted.Topic || topic.Settings != wanted.Settings || slots[topic.Slot.Index] {
					t.Fatalf("got %+v, want %+v", topic, wanted)
				}
				if got, want := rolesOf(topic, c.Engine), rolesOf(wanted, freshEngine); !reflect.DeepEqual(got, want) {
					t.Fatalf("%s has the roles %+v, want %+v", topic.Name, got, want)
				}
				largestBytes, slots[topic.Slot.Index] = max(largestBytes, topic.Settings.LargestBytes()), true
			}
			if got.LargestBytes() != largestBytes {
				t.Fatalf("the largest batch has %d bytes, want %d", got.LargestBytes(), largestBytes)
			}
			checkLoads(t, c.Image())
		}
	})
}

func rolesOf(topic *catalog.Topic, e *catalogtest.Engine) map[int32]string {
	roles := map[int32]string{}
	for index, p := range topic.LocalReplicas {
		role := e.Roles[p]
		role.Partition, role.State.Recovery = nil, nil // Their addresses differ.
		roles[index] = fmt.Sprint(role)
	}
	return roles
}

func checkLoads(t *testing.T, image *metadata.Image) {
	for _, broker := range image.Brokers() {
		var want metadata.Load
		for _, topic := range image.Topics() {
			for _, p := range topic.Partitions {
				place := slices.Index(p.Target(), broker.ID)
				if place >= 0 {
					want.Replicas++
				}
				if place == 0 {
					want.Leaders++
				}
			}
		}
		if got := image.Load(broker.ID); got != want {
			t.Fatalf("broker %d has the load %+v, want %+v", broker.ID, got, want)
		}
	}
}

func clusterWith(t *testing.T, topics int) *catalogtest.Cluster {
	c := catalogtest.New(t)
	var command metadata.CreateTopics
	for i := range topics {
		command.Topics = append(command.Topics, c.NewTopic(fmt.Sprint("idle.", i), []int32{2, 1, 3}))
	}
	c.Apply(command)
	c.CatchUp()
	return c
}

// changeOneTopic takes a topic from its creation to its deletion, and returns the bytes that this allocates.
func changeOneTopic(c *catalogtest.Cluster) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	apply := func(command metadata.Command) {
		c.Apply(command)
		c.CatchUp()
	}
	topic := c.NewTopic("busy.1", []int32{2, 1, 3})
	id := metadata.PartitionID{Topic: topic.ID}
	apply(metadata.CreateTopics{Topics: []*metadata.Topic{topic}})
	apply(c.SetISR(id, 2, 1))
	apply(c.SetISR(id, 1)) // The leader resigns.
	apply(metadata.Configure{Changes: []metadata.ConfigChange{{Topic: topic.ID, After: map[string]string{"retention.ms": "1000"}}}})
	apply(metadata.DeleteTopics{IDs: []metadata.TopicID{topic.ID}})
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAChangeOfOneTopicAllocatesLittleMoreAmongMany(t *testing.T) {
	few, many := changeOneTopic(clusterWith(t, 100)), changeOneTopic(clusterWith(t, 5000))
	if many > 2*few {
		t.Errorf("it allocates %d bytes among 100 topics, and %d among 5,000", few, many)
	}
}

func TestOnlyThePartitionThatHasChangedGetsARole(t *testing.T) {
	c := clusterWith(t, 10)
	topic := c.NewTopic("wide", slices.Repeat([][]int32{{2, 1, 3}}, 100)...)
	c.Apply(metadata.CreateTopics{Topics: []*metadata.Topic{topic}})
	c.CatchUp()
	c.Engine.Assigned = 0
	c.Apply(c.SetISR(metadata.PartitionID{Topic: topic.ID, Partition: 7}, 2, 1))
	c.CatchUp()
	p, _ := c.Current().ByName("wide").Replica(7, false)
	if c.Engine.Assigned != 1 || len(c.Engine.Roles[p].State.ISR) != 2 {
		t.Errorf("%d roles were assigned, and the partition has %+v", c.Engine.Assigned, c.Engine.Roles[p].State)
	}
}

func TestATrafficSlotPassesToALaterTopic(t *testing.T) {
	c := clusterWith(t, admin.MaxTopics)
	deleted := c.Current().ByName("idle.1000")
	c.Apply(metadata.DeleteTopics{IDs: []metadata.TopicID{deleted.ID}})
	c.Apply(metadata.CreateTopics{Topics: []*metadata.Topic{c.NewTopic("a", []int32{1}), c.NewTopic("b", []int32{1})}})
	c.CatchUp()
	heir, other := c.Current().ByName("a").Slot, c.Current().ByName("b").Slot
	if heir.Index != deleted.Slot.Index || heir.Lease <= deleted.Slot.Lease || other != (catalog.TrafficSlot{}) {
		t.Errorf("after %+v was freed, two new topics have %+v and %+v", deleted.Slot, heir, other)
	}
}

func TestResolveDoesNotAllocate(t *testing.T) {
	c := clusterWith(t, 100)
	topic := c.NewTopic(strings.Repeat("n", metadata.MaxTopicNameLength), []int32{1})
	c.Apply(metadata.CreateTopics{Topics: []*metadata.Topic{topic}})
	c.CatchUp()
	named := wire.RequestTopic{Name: []byte(topic.Name), ID: topic.ID}
	for _, byID := range []bool{false, true} {
		var found *catalog.Topic
		allocations := testing.AllocsPerRun(10, func() { found, _ = c.Current().Resolve(named, byID) })
		if found == nil || allocations > 0 {
			t.Errorf("by id %v: found %v with %v allocations", byID, found, allocations)
		}
	}
}
