package cluster

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// guarded switches ACLs on. The nodes and the tests are all the one super user.
var guarded = slices.Concat(patient, []string{kafkatest.StandardAuthorizer, "super.users=User:ANONYMOUS"})

func (n *node) countACLsAndQuotas() [2]int {
	return [2]int{
		len(n.conn().Do(kafkatest.DescribeACLsRequest(3)).(*kmsg.DescribeACLsResponse).Resources),
		len(n.conn().Do(&kmsg.DescribeClientQuotasRequest{}).(*kmsg.DescribeClientQuotasResponse).Entries),
	}
}

func TestACLsAndQuotasReachEveryBrokerAndSpareFollowers(t *testing.T) {
	c := startCluster(t, threeBrokers, guarded...)
	topic := c.createTopic([]int32{1, 2, 3}, "min.insync.replicas=3")
	c.node(2).conn().Grant(kafkatest.Allow("*", kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, "t*"))
	c.node(2).conn().SetQuota("consumer_byte_rate", 1, "user")
	hasBoth := func(n *node) error { return differs("ACLs and quotas", n.countACLsAndQuotas(), [2]int{1, 1}) }
	c.awaitEachWitness(hasBoth)

	c.node(1).write(topic, -1, "a")
	c.node(1).write(topic, -1, "b")
	response := kafkatest.Dial(t, c.node(1).addr()).Do(kafkatest.FetchRequest(12, topic, 0, 0)).(*kmsg.FetchResponse)
	if err := kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode); err != nil || response.ThrottleMillis == 0 {
		t.Errorf("a consumer got a throttle time of %d ms, and the error %v", response.ThrottleMillis, err)
	}

	c.killAll()
	c.start(c.nodes...)
	c.awaitEachWitness(hasBoth)
}
