package cluster

import (
	"testing"
	"time"

	"millrace/internal/kafkatest"
)

// A leader holds a follower's Fetch for longer here than any write may take.
func TestANewPartitionEndsTheWaitOfAFollower(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, "replica.fetch.wait.max.ms=600000", "replica.lag.time.max.ms=1200000", "replica.socket.timeout.ms=1200000")
	for range 2*threadsPerNode + 1 { // so that some thread has two, and asks for the second while it waits with the first
		topic := c.createTopic([]int32{1, 2, 3}, "min.insync.replicas=3")
		request := produceRequest(topic, acksAll, kafkatest.Values("v"))
		request.TimeoutMillis = int32((20 * time.Second).Milliseconds())
		requireCode(t, "the first write", produced(c.node(1).conn().Do(request)).ErrorCode, nil)
	}
}
