package follower

import (
	"log/slog"
	"maps"
	"slices"
	"testing"

	"millrace/internal/state/metadata"
	"millrace/server/internal/catalog"
	"millrace/server/internal/catalog/catalogtest"
)

var silent = slog.New(slog.DiscardHandler)

// assignmentsIn goes through every replica of a snapshot.
func assignmentsIn(s *catalog.Snapshot) map[key]assignment {
	all := map[key]assignment{}
	for t := range s.Topics {
		for index, p := range t.LocalReplicas {
			state := &t.Partitions[index]
			_, throttled := t.Throttled(index, s.Self)
			if address, found := s.PeerAddress(state.Leader); found && state.Leader != s.Self {
				target := Target{Partition: p, Name: t.Name, Topic: t.ID, Index: index, Throttled: throttled && !slices.Contains(state.ISR, s.Self)}
				all[key{t.ID, index}] = assignment{source{state.Leader, address}, target}
			}
		}
	}
	return all
}

func TestTheChangesAddUpToWhatTheSnapshotSays(t *testing.T) {
	catalogtest.Histories(t, func(t *testing.T, c *catalogtest.Cluster) func() {
		previous, followed := c.Current(), map[key]assignment{}
		return func() {
			for _, changes := range ChangesBetween(previous, c.Current(), silent) {
				for _, ended := range changes.ended {
					if followed[key{ended.Topic, ended.Index}].source != ended.source {
						t.Fatalf("%+v has ended, but had not begun", ended)
					}
					delete(followed, key{ended.Topic, ended.Index})
				}
				for _, begun := range changes.begun {
					if earlier, goesOn := followed[key{begun.Topic, begun.Index}]; goesOn && earlier.source != begun.source {
						t.Fatalf("%+v has begun, and %+v has not ended", begun, earlier)
					}
					followed[key{begun.Topic, begun.Index}] = begun
				}
			}
			previous = c.Current()
			if want := assignmentsIn(previous); !maps.Equal(followed, want) {
				t.Fatalf("got %+v, want %+v", followed, want)
			}
		}
	})
}

func TestALeaderChangeTouchesOnlyItsPartition(t *testing.T) {
	c := catalogtest.New(t)
	partitions := slices.Repeat([][]int32{{2, 3, 1}}, 10)
	topic := c.NewTopic("a", partitions...)
	c.Apply(metadata.CreateTopics{Topics: []*metadata.Topic{topic, c.NewTopic("b", partitions...)}})
	c.CatchUp()
	previous := c.Current()
	c.Apply(c.SetISR(metadata.PartitionID{Topic: topic.ID, Partition: 7}, 3, 1))
	c.CatchUp()
	changes := ChangesBetween(previous, c.Current(), silent)[nil] // These partitions have no handler.
	if len(changes.ended) != 1 || len(changes.begun) != 1 || changes.ended[0].leader != 2 || changes.begun[0].leader != 3 {
		t.Errorf("the changes are %+v", changes)
	}
}
