package metadata

import (
	"testing"

	"millrace/internal/kafka/errcode"
)

// Each scenario starts with the replicas 1, 2 and 3 in sync, and a min ISR of 2.
func runScenarios(t *testing.T, scenarios map[string]func(*cluster)) {
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) { scenario(newCluster(t, 2, false, 1, 2, 3)) })
	}
}

func TestElections(t *testing.T) {
	runScenarios(t, map[string]func(*cluster){
		"a fenced leader is replaced from the ISR": func(c *cluster) {
			c.fence(1)
			c.unfence(1)
			c.expect("leader=2 isr=[2 3]")
		},
		"only a replica with every committed record is elected": func(c *cluster) {
			c.fenceAll()
			c.unfence(3)
			c.expect("leader=-1 elr=[2 1]")
			c.comeBack(2, StopClean)
			c.expect("leader=2 isr=[2] elr=[1]")
			c.setISR(2, 3)
			c.expect("leader=2 isr=[2 3]")
		},
		"the last ISR member returns without its page cache": func(c *cluster) {
			c.fenceAll()
			c.comeBack(1, StopUnknown)
			c.expect("leader=-1 elr=[2] known=[1]")
			c.unfence(2)
			c.expect("leader=2 isr=[2] known=[1]")
		},
		"a replica on a failed disk is awaited, and leads when the disk is back": func(c *cluster) {
			c.setISR(1)
			c.loseReplica(2, true)
			c.loseReplica(3, true)
			c.loseReplica(1, false)
			c.expect("leader=-1 known=[1] failed=[1]")
			c.comeBack(1, StopUnknown)
			c.expect("leader=1 isr=[1]")
		},
		"a replica on a replaced disk is not awaited": func(c *cluster) {
			c.fenceAll()
			c.restart(1, StopClean)
			c.loseReplica(1, true)
			c.unfence(1)
			c.expect("leader=-1 elr=[2]")
		},
		"a clean stop of some other run counts for nothing": func(c *cluster) {
			c.fenceAll()
			b := c.folders[1]
			b.Epoch--
			c.folders[1] = b
			c.comeBack(1, StopClean)
			c.expect("leader=-1 elr=[2] known=[1]")
		},
		"after a power cut everywhere the last leader is awaited": func(c *cluster) {
			c.fenceAll()
			c.restart(1, StopUnknown)
			c.comeBack(2, StopUnknown)
			c.expect("leader=-1 known=[1 2]")
			c.unfence(1)
			c.expect("leader=1 isr=[1]")
		},
		"a surviving page cache beats the last leader": func(c *cluster) {
			c.fenceAll()
			c.comeBack(1, StopUnknown)
			c.restart(2, StopKilled)
			c.expect("leader=-1 known=[1 2] cached=[2]")
			c.unfence(2)
			c.expect("leader=2 isr=[2] known=[1]")
		},
		"a later kill does not restore a lost page cache": func(c *cluster) {
			c.fenceAll()
			c.restart(2, StopUnknown)
			c.comeBack(2, StopKilled)
			c.comeBack(1, StopUnknown)
			c.expect("leader=1 isr=[1]")
		},
		"a wiped last leader is passed over": func(c *cluster) {
			c.fenceAll()
			c.wipe(1)
			c.unfence(1)
			c.expect("leader=-1 elr=[2]")
			c.comeBack(2, StopUnknown)
			c.expect("leader=2 isr=[2]")
		},
		"nothing waits for an unregistered broker": func(c *cluster) {
			c.fenceAll()
			c.comeBack(2, StopUnknown)
			c.do(UnregisterBroker{1})
			c.expect("leader=2 isr=[2]")
		},
		"a leader that shuts down serves until another can": func(c *cluster) {
			c.shutDown(1)
			c.expect("leader=2 isr=[2 3]")
			c.shutDown(3)
			c.shutDown(2)
			c.expect("leader=2 isr=[2] elr=[3]")
			c.comeBack(1, StopClean)
			c.setISR(2, 1)
			c.expect("leader=1 isr=[1] elr=[3 2]")
		},
		"an unclean election on request": func(c *cluster) {
			c.fenceAll()
			c.expectCode(c.elect(true), errcode.EligibleLeadersNotAvailable)
			c.unfence(3)
			c.expectCode(c.elect(false), errcode.PreferredLeaderNotAvailable)
			c.expectCode(c.elect(true), errcode.None)
			c.expect("leader=3 isr=[3]")
		},
		"the preferred leader returns once in sync": func(c *cluster) {
			c.comeBack(1, StopKilled)
			c.expectCode(c.elect(false), errcode.PreferredLeaderNotAvailable)
			early := c.image.PlanPreferredElections(10)
			c.setISR(2, 3, 1)
			overLimit := c.image.PlanPreferredElections(0)
			c.do(c.image.PlanPreferredElections(10))
			c.expect("leader=1 isr=[2 3 1]")
			if late := c.image.PlanPreferredElections(10); early != nil || overLimit != nil || late != nil {
				c.t.Fatalf("needless plans: %v, %v, %v", early, overLimit, late)
			}
		},
	})
}

func TestISRChanges(t *testing.T) {
	runScenarios(t, map[string]func(*cluster){
		"a late change cannot add a replica that has rebooted": func(c *cluster) {
			c.setISR(1, 2)
			late := c.isrChange(1, 2, 3, 4)
			c.comeBack(3, StopUnknown)
			c.do(late)
			c.expect("leader=1 isr=[1 2]")
			if p := c.partition(); p.PartitionEpoch != 2 || p.LeaderEpoch != 0 {
				c.t.Fatalf("the leader cannot tell that its change is over: %+v", p)
			}
		},
		"a change from an earlier state is ignored": func(c *cluster) {
			for _, spoil := range []func(*AlterPartitions){
				func(a *AlterPartitions) { a.BrokerEpoch-- },
				func(a *AlterPartitions) { a.Broker, a.BrokerEpoch = 2, c.epoch(2) },
				func(a *AlterPartitions) { a.Changes[0].LeaderEpoch-- },
				func(a *AlterPartitions) { a.Changes[0].PartitionEpoch-- },
				func(a *AlterPartitions) { a.Changes[0].Partition++ },
			} {
				change := c.isrChange(1)
				spoil(&change)
				c.do(change)
				c.expect("leader=1 isr=[1 2 3]")
			}
		},
		"a leader resigns": func(c *cluster) {
			c.setISR(2, 3)
			c.expect("leader=2 isr=[2 3] failed=[1]")
			c.comeBack(1, StopKilled)
			c.expect("leader=2 isr=[2 3]")
		},
		"a leader that resigns alone gives way to the ELR": func(c *cluster) {
			c.setISR(1)
			c.setISR()
			c.expect("leader=2 isr=[2] elr=[3] known=[1] failed=[1]")
		},
	})
}

func TestReassignments(t *testing.T) {
	runScenarios(t, map[string]func(*cluster){
		"the ISR change that adds the last newcomer completes it": func(c *cluster) {
			c.move(4, 5, 3)
			c.setISR(1, 2, 3, 4)
			c.expect("leader=1 isr=[1 2 3 4] adding=[4 5] removing=[1 2]")
			c.setISR(1, 2, 3, 4, 5)
			c.expect("leader=4 isr=[3 4 5]")
			c.expectReplicas(4, 5, 3)
		},
		"it does not complete below the min ISR": func(c *cluster) {
			c.move(2, 3, 4)
			c.setISR(1, 4)
			c.expect("leader=1 isr=[1 4] adding=[4] removing=[1]")
			c.setISR(1, 4, 3)
			c.expect("leader=3 isr=[4 3]")
		},
		"fewer replicas must all be in sync": func(c *cluster) {
			c.move(1, 2, 3, 4)
			c.setISR(1, 2, 3, 4)
			c.setISR(1, 2, 4)
			c.move(1, 2, 3)
			c.expect("leader=1 isr=[1 2 4] removing=[4]")
			c.setISR(1, 2, 3, 4)
			c.expectReplicas(1, 2, 3)
		},
		"a new order takes effect at once and keeps the leader": func(c *cluster) {
			c.move(3, 2, 1)
			c.expect("leader=1 isr=[1 2 3]")
			c.expectReplicas(3, 2, 1)
		},
		"a new target drops idle newcomers and can still be cancelled": func(c *cluster) {
			c.move(1, 2, 4)
			c.move(1, 2, 5)
			c.expect("leader=1 isr=[1 2 3] adding=[5] removing=[3]")
			c.move()
			c.expect("leader=1 isr=[1 2 3]")
			c.expectReplicas(1, 2, 3)
		},
		"cancelling does not drop the only replica in sync": func(c *cluster) {
			c.move(4, 5)
			c.setISR(1, 4)
			c.fence(1)
			c.expectCode(c.move(), errcode.InvalidReplicaAssignment)
			c.expect("leader=4 isr=[4] elr=[1] adding=[4 5] removing=[1 2 3]")
		},
		"bad targets": func(c *cluster) {
			c.expectCode(c.move(1, 1), errcode.InvalidReplicaAssignment)
			c.expectCode(c.move(1, 9), errcode.InvalidReplicaAssignment)
			c.expectCode(c.do(Reassign{true, []Move{{thePartition, []int32{1, 2}}}}), errcode.InvalidReplicationFactor)
			c.expectReplicas(1, 2, 3)
		},
	})
}

func TestALoneReplica(t *testing.T) {
	const leads, waits = "leader=1 isr=[1]", "leader=-1"
	c := newCluster(t, 2, false, 1)
	for _, stop := range []Stop{StopClean, StopKilled, StopUnknown} {
		c.comeBack(1, stop)
		c.expect(leads)
	}
	c.do(UnregisterBroker{1})
	c.comeBack(1, StopClean)
	c.expect(leads)

	c.setISR()
	c.expect(waits + " known=[1] failed=[1]")
	c.comeBack(1, StopKilled)
	c.expect(leads)

	c.fence(1)
	c.wipe(1)
	c.unfence(1)
	c.expect(waits)
	c.elect(true)
	c.expect(leads)
}

func TestBrokersDefaults(t *testing.T) {
	c := newCluster(t, 2, false, 4)
	c.do(DeleteTopics{[]TopicID{thePartition.Topic}})
	configure := func(minISR int32, unclean bool, ids ...int32) {
		for _, id := range ids {
			b := c.folders[id]
			b.MinISR, b.UncleanElection = minISR, unclean
			c.folders[id] = b
			c.comeBack(id, StopClean)
		}
	}
	configure(1, true, 1, 2, 3, 4)
	configure(2, false, 5)
	c.do(CreateTopics{[]*Topic{{Name: "t", ID: idOf(2), Partitions: []Partition{{Replicas: []int32{1, 2}}}}}})
	c.fence(2)
	c.expect("leader=1 isr=[1] elr=[2]")
	configure(1, false, 5)
	c.expect("leader=1 isr=[1]")
	c.fence(1)
	c.unfence(2)
	c.expect("leader=-1 elr=[1]")
	configure(1, true, 5)
	c.expect("leader=2 isr=[2]")

	overridden := &Topic{Config: map[string]string{"min.insync.replicas": "3", "unclean.leader.election.enable": "false"}}
	if c.image.MinISR(overridden).Of(3) != 3 || c.image.allowsUnclean(overridden) {
		t.Error("a topic's settings do not beat the defaults")
	}
}

func TestRegistration(t *testing.T) {
	here, elsewhere := []Endpoint{{"L", "a", 1}}, []Endpoint{{"L", "b", 1}}
	for name, test := range map[string]struct {
		folder         int
		incarnation    int64
		endpoints      []Endpoint
		live, ifFenced errcode.Code
		replaces       bool
	}{
		"a repeat":          {1, 5, here, errcode.None, errcode.None, false},
		"a restart":         {1, 6, here, errcode.None, errcode.None, true},
		"an earlier start":  {1, 4, here, errcode.StaleBrokerEpoch, errcode.StaleBrokerEpoch, false},
		"a new address":     {1, 6, elsewhere, errcode.DuplicateBrokerRegistration, errcode.None, true},
		"a copied folder":   {1, 5, elsewhere, errcode.DuplicateBrokerRegistration, errcode.None, true},
		"some other folder": {2, 1, here, errcode.DuplicateBrokerRegistration, errcode.None, true},
	} {
		fenced := replay(RegisterBroker{Broker: Broker{ID: 1, DirectoryID: idOf(1), Incarnation: 5, Endpoints: here}})
		for before, want := range map[*Image]errcode.Code{fenced: test.ifFenced, replayOn(fenced, UnfenceBroker{1, 1}): test.live} {
			after, outcome := before.Apply(9, RegisterBroker{Broker: Broker{
				ID: 1, DirectoryID: idOf(test.folder), Incarnation: test.incarnation, Endpoints: test.endpoints,
			}})
			replaced := test.replaces && want == errcode.None
			if firstCode(outcome) != want || (after.Broker(1).Epoch == 9) != replaced || after.Eligible(1, 1) != (before.Active(1) && !replaced) {
				t.Errorf("%s: got %v and %+v", name, outcome.Errors, after.Broker(1))
			}
			if replaced && replayOn(after, UnfenceBroker{1, 1}).Active(1) {
				t.Errorf("%s: the earlier epoch can unfence the broker", name)
			}
		}
	}
}

func TestACleanlyStoppedBrokerMayMoveAtOnce(t *testing.T) {
	first := Broker{ID: 1, DirectoryID: [16]byte{1}, Incarnation: 1, Endpoints: []Endpoint{{Port: 1}}}
	image, _ := new(Image).Apply(1, RegisterBroker{Broker: first, PreviousEpoch: -1})
	image, _ = image.Apply(2, UnfenceBroker{ID: 1, Epoch: 1})
	moved := first
	moved.Incarnation, moved.Endpoints = 2, []Endpoint{{Port: 2}}
	for stop, want := range map[Stop]errcode.Code{StopClean: errcode.None, StopKilled: errcode.DuplicateBrokerRegistration} {
		if _, outcome := image.Apply(3, RegisterBroker{Broker: moved, PreviousEpoch: 1, Stop: stop}); errcode.Of(outcome.Errors[0]) != want {
			t.Errorf("after stop %d: got %v, want code %d", stop, outcome.Errors[0], want)
		}
	}
}
