package metadata

import "testing"

// newDefaultCluster is at level 2, and has min.insync.replicas set nowhere.
func newDefaultCluster(t *testing.T, replicas ...int32) *cluster {
	c := newCluster(t, 1, false, replicas...)
	c.setOnTopic(minISRSetting, "")
	c.do(RaiseLevel{Level2})
	return c
}

func (c *cluster) quorum() int {
	p := c.partition()
	return c.image.Quorum(&p, c.image.MinISR(c.image.Topic("t")))
}

func (c *cluster) expectQuorum(when string, want int) {
	c.t.Helper()
	if got := c.quorum(); got != want {
		c.t.Fatalf("%s, the quorum is %d, want %d", when, got, want)
	}
}

func TestTheDefaultMinISRRisesWithTheLevel(t *testing.T) {
	c := newCluster(t, 1, false, 1, 2, 3)
	c.setOnTopic(minISRSetting, "")
	c.expectQuorum("at level 1", 1)
	c.do(RaiseLevel{Level2})
	c.expectQuorum("at level 2", 2)
}

func TestTheDefaultMinISRFollowsTheReplicaCount(t *testing.T) {
	c := newDefaultCluster(t, 1, 2)
	c.expectQuorum("with two replicas", 1)
	c.move(1, 2, 3, 4)
	c.expectQuorum("while two more are added", 1)
	c.setISR(1, 2, 3, 4)
	c.expectQuorum("with four replicas", 2)

	c.setISR(1)
	c.move(1, 2)
	c.expectQuorum("while two are removed", 2)
	c.setISR(1, 2)
	c.expectReplicas(1, 2)
	c.setISR(1)
	c.expect("leader=1 isr=[1]") // It commits alone, so no other replica stays eligible.
}

func TestAGivenMinISRBeatsTheDefault(t *testing.T) {
	c := newDefaultCluster(t, 1, 2, 3)
	c.setOnTopic(minISRSetting, "1")
	c.expectQuorum("with 1 on the topic", 1)
	c.setOnTopic(minISRSetting, "")
	c.setOnBroker(AllBrokers, minISRSetting, "1")
	c.expectQuorum("with 1 for the cluster", 1)
	c.setOnBroker(AllBrokers, minISRSetting, "")

	for id := int32(1); id <= 5; id++ {
		c.expectQuorum("while a broker has the default", 2)
		broker := c.folders[id]
		broker.MinISR = 1
		c.folders[id] = broker
		c.comeBack(id, StopClean)
	}
	c.expectQuorum("with 1 on every broker", 1)
}
