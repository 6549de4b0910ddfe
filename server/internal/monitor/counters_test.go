package monitor

import (
	"fmt"
	"testing"

	"millrace/internal/admin"
	"millrace/internal/state/metadata"
	"millrace/server/internal/catalog"
)

func TestTopicsBeyondTheLimitAreSummed(t *testing.T) {
	var created []*catalog.Topic
	for i := range admin.MaxTopics + 3 {
		described := &metadata.Topic{Name: fmt.Sprint(i), ID: metadata.TopicID{byte(i), byte(i >> 8)}, Partitions: make([]metadata.Partition, 1)}
		created = append(created, &catalog.Topic{Topic: described})
	}
	snapshot := catalog.SnapshotOf(&metadata.Image{}, created)
	var thread threadSample
	for _, each := range created {
		thread.TrafficOf(each).BytesIn += 10
	}
	topics := reportTopics(snapshot, []threadSample{thread, thread}, nil)
	if last := topics[len(topics)-1]; len(topics) != admin.MaxTopics+1 || topics[0].BytesIn != 20 || last.Name != admin.Others || last.BytesIn != 60 || last.Partitions != 3 {
		t.Errorf("there are %d topics, from %+v to %+v", len(topics), topics[0], last)
	}
}

func TestALateRequestOfADeletedTopicDoesNotCountForItsHeir(t *testing.T) {
	var c Counters
	deleted, heir := &catalog.Topic{Slot: catalog.TrafficSlot{Index: 1, Lease: 5}}, &catalog.Topic{Slot: catalog.TrafficSlot{Index: 1, Lease: 9}}
	c.TrafficOf(deleted).BytesIn += 100
	c.TrafficOf(heir).BytesIn++
	c.TrafficOf(deleted).BytesIn += 100
	if got := c.TrafficOf(heir).BytesIn; got != 1 {
		t.Errorf("the heir has %d bytes", got)
	}
}

// BenchmarkCounters is all that one request adds, but for the reading of the clock, of which there is one a turn.
func BenchmarkCounters(b *testing.B) {
	var c Counters
	t := &catalog.Topic{Slot: catalog.TrafficSlot{Index: 1, Lease: 1}}
	for b.Loop() {
		c.TrafficOf(t).BytesIn += 100
		c.CountAnswer(0, 0, 0)
		c.timeAnswers(20_000)
	}
}
