package group

import (
	"fmt"
	"testing"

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
