package metadata

import "testing"

func (c *cluster) suspend(id int32, resume bool) {
	c.do(SuspendReplicas{Member{id, c.epoch(id)}, resume, []PartitionID{thePartition}})
}

func TestASuspendedReplicaStaysEligibleAndIsPassedOver(t *testing.T) {
	c := newCluster(t, 2, false, 1, 2, 3)
	c.do(RaiseLevel{Level2})
	c.suspend(1, false)
	c.expect("leader=2 isr=[2 3] failed=[1]")
	c.suspend(2, false)
	c.suspend(3, false)
	c.expect("leader=-1 elr=[2 3] failed=[1 2 3]")
	c.suspend(1, true) // It has missed what the other two committed.
	c.expect("leader=-1 elr=[2 3] failed=[2 3]")
	c.loseReplica(3, false)
	c.suspend(2, true)
	c.expect("leader=2 isr=[2] known=[3] failed=[3]")
}
