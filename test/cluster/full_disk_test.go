package cluster

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestAFollowerOnAFullDiskLeavesTheISRAndComesBack(t *testing.T) {
	t.Parallel()
	disk := harness.SmallDisk(t, 32<<20)
	c := newCluster(t, threeCombined, append(slices.Clone(patient), "replica.lag.time.max.ms=2000")...)
	leader, cramped := c.node(1), c.node(3)
	must(t, os.Remove(cramped.dir))
	must(t, os.Symlink(disk.Path, cramped.dir))
	c.start(c.nodes...)
	topic := c.createTopic([]int32{1, 2, 3}, "min.insync.replicas=2")
	leader.write(topic, acksAll, "before")
	kafkatest.Eventually(t, "the ballast is made", func() bool { return harness.Ballast(cramped.dataDir()) > 0 })

	disk.Fill()
	kafkatest.Eventually(t, "the disk counts as full", func() bool { return strings.Contains(cramped.process.Log(), "disk is full") })
	leader.write(topic, acksAll, "while full")
	c.await(topic, inSync(1, 2)) // node 3 sees it too, so its Raft log has grown
	cramped.kill()
	disk.Fill()
	c.start(cramped)

	request := kafkatest.CreateTopicsRequest(7, "late", -1)
	request.Topics[0].ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{3, 1, 2}}}
	created := cramped.conn().Do(request).(*kmsg.CreateTopicsResponse).Topics[0]
	requireCode(t, "create a topic", created.ErrorCode, nil)
	late := kafkatest.Topic{Name: created.Topic, ID: created.TopicID}
	successor := c.node(c.await(late, ledByOtherThan(3), inSync(1, 2)).LeaderID)
	successor.write(late, acksAll, "late")

	disk.Free()
	c.await(topic, allInSync)
	c.await(late, allInSync)
	cramped.awaitStored(topic, "before", "while full")
	cramped.awaitStored(late, "late")
}
