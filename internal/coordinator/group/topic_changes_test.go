package group

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"weak"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

func TestOffsetsGoHoweverManyTopicsAreDeletedAtOnce(t *testing.T) {
	const topics = 2 * maxNamedChanges
	for _, deleted := range []int{1, maxNamedChanges, maxNamedChanges + 1} {
		run(t, func(r *rig) {
			var ids []metadata.TopicID
			for i := range topics {
				name := fmt.Sprint("t", i)
				r.createTopic(name, 2)
				r.commit(r.commitOf(name, 0, 1), errcode.None)
				r.commit(r.commitOf(name, 1, 1).in(7), errcode.None)
				ids = append(ids, r.Image().Topic(name).ID)
			}
			r.apply(metadata.DeleteTopics{IDs: ids[:deleted]})
			r.endTransaction(7, true)
			expect(r, "the number of records", r.liveRecords(), 2*(topics-deleted))
		})
	}
}

func TestAnOffsetGoesWithItsTopicThoughTheMachineNeverSawItsPartition(t *testing.T) {
	run(t, func(r *rig) {
		r.createTopic("b", 1)
		r.commit(r.commitOf("a", 0, 1), errcode.None)
		r.commit(r.commitOf("a", 1, 1), errcode.None)
		// A commit is checked against metadata that may be newer than the machine's, in which the topic has grown.
		late := r.commitOf("b", 1, 7)
		late.RetentionMs = 1 << 40 // Such a record has no room for the topic's id.
		r.commit(late, errcode.None)
		r.deleteTopic("b")
		r.createTopic("b", 2)
		r.reload()
		r.expectOffset("b", 1, -1)
	})
}

func TestAnExpressionThatNoChangeConcernsKeepsNoOldMetadataAlive(t *testing.T) {
	run(t, func(r *rig) {
		r.createTopic("b", 1)
		join := consumerJoin("1")
		join.SubscribedTopicRegex = new("a.*")
		answer := r.beat(join, 6)
		deleted := weak.Make(r.Image().Topic("b"))
		r.deleteTopic("b")
		synctest.Wait()
		runtime.GC()
		expect(r, "the deleted topic", deleted.Value(), nil)
		r.createTopic("ab", 1)
		r.beat(acknowledge(answer), 7)
	})
}
