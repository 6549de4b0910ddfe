package replicas

import (
	"maps"
	"slices"
	"testing"

	"millrace/internal/state/metadata"
	"millrace/server/internal/catalog"
	"millrace/server/internal/catalog/catalogtest"
)

func TestAWatchlistFindsWhatALookAtEveryTopicWould(t *testing.T) {
	catalogtest.Histories(t, func(t *testing.T, c *catalogtest.Cluster) func() {
		var watched watchlist
		return func() {
			snapshot := c.Current()
			// It depends on the brokers as well as on the topic.
			hasReplicaOutOfService := func(topic *catalog.Topic) bool {
				return slices.ContainsFunc(topic.Partitions[0].Replicas, func(id int32) bool { return !snapshot.Image.Active(id) })
			}
			watched.review(snapshot, hasReplicaOutOfService)
			want := map[metadata.TopicID]struct{}{}
			for topic := range snapshot.Topics {
				if hasReplicaOutOfService(topic) {
					want[topic.ID] = struct{}{}
				}
			}
			if !maps.Equal(watched.listed, want) {
				t.Fatalf("it lists %v, want %v", watched.listed, want)
			}
		}
	})
}

func TestAWatchlistLeavesOutTheTopicsThatItIsDoneWith(t *testing.T) {
	c := catalogtest.New(t)
	var watched watchlist
	visitsAfterCreating := func(name string) (visits int) {
		c.Apply(metadata.CreateTopics{Topics: []*metadata.Topic{c.NewTopic(name, []int32{1})}})
		c.CatchUp()
		watched.review(c.Current(), func(*catalog.Topic) bool {
			visits++
			return false
		})
		return visits
	}
	first, second := visitsAfterCreating("a"), visitsAfterCreating("b")
	watched.addAll()
	if afterNews := visitsAfterCreating("c"); first != 1 || second != 1 || afterNews != 3 {
		t.Errorf("it visits %d, %d and %d topics", first, second, afterNews)
	}
}
