package metadata

import (
	"errors"
	"maps"
	"testing"

	"pgregory.net/rapid"
)

func TestSyncedReplicasStayEligible(t *testing.T) {
	runScenarios(t, map[string]func(*cluster){
		"the first eligible replica to come back leads": func(c *cluster) {
			c.fenceAll()
			c.comeBack(3, StopUnknown, thePartition)
			c.expect("leader=-1 elr=[2 1]")
			c.comeBack(2, StopUnknown, thePartition)
			c.expect("leader=2 isr=[2] elr=[1]")
		},
		"a leader that restarts unnoticed leads in a new epoch": func(c *cluster) {
			c.fence(3)
			c.fence(2)
			before := c.partition().LeaderEpoch
			c.comeBack(1, StopUnknown, thePartition)
			c.expect("leader=1 isr=[1] elr=[2]")
			if c.partition().LeaderEpoch == before {
				c.t.Fatalf("followers cannot tell its new records from the unsynced ones that it lost")
			}
		},
		"a killed broker's synced replica does not wait for the others": func(c *cluster) {
			c.fenceAll()
			c.comeBack(2, StopKilled, thePartition)
			c.expect("leader=2 isr=[2] elr=[1]")
		},
		"a replica that is not listed is distrusted": func(c *cluster) {
			c.fenceAll()
			c.comeBack(2, StopUnknown, PartitionID{thePartition.Topic, 1}, PartitionID{idOf(2), 0})
			c.expect("leader=-1 elr=[1] known=[2]")
		},
		"a replica that may have lost records earlier stays distrusted": func(c *cluster) {
			c.fenceAll()
			c.restart(2, StopUnknown)
			c.comeBack(2, StopUnknown, thePartition)
			c.expect("leader=-1 elr=[1] known=[2]")
		},
		"the list of some other run counts for nothing": func(c *cluster) {
			c.fenceAll()
			b := c.folders[2]
			b.Epoch--
			c.folders[2] = b
			c.comeBack(2, StopUnknown, thePartition)
			c.expect("leader=-1 elr=[1] known=[2]")
		},
		"the list of another folder counts for nothing": func(c *cluster) {
			c.fenceAll()
			b := c.folders[2]
			b.DirectoryID = idOf(9)
			c.folders[2] = b
			c.comeBack(2, StopUnknown, thePartition)
			c.expect("leader=-1 elr=[1]")
		},
	})
}

func TestAnySyncedReplicasSurviveEncoding(t *testing.T) {
	ids := rapid.Custom(func(t *rapid.T) PartitionID {
		return PartitionID{idOf(rapid.IntRange(1, 4).Draw(t, "topic")), rapid.Int32Min(0).Draw(t, "index")}
	})
	rapid.Check(t, func(t *rapid.T) {
		synced := rapid.SliceOf(ids).Draw(t, "synced")
		stored := EncodeCommand(RegisterBroker{Synced: synced})
		if needsLevel2 := LevelNeeded(stored) == Level2; needsLevel2 != (len(synced) > 0) {
			t.Fatalf("the command needs level %d", LevelNeeded(stored))
		}
		command, err := DecodeCommand(stored)
		if err != nil || !maps.Equal(setOf(command.(RegisterBroker).Synced), setOf(synced)) {
			t.Fatalf("got %+v, %v", command, err)
		}
	})
}

func TestSyncedReplicasTakeAboutAByteEach(t *testing.T) {
	synced := make([]PartitionID, 200_000)
	for i := range synced {
		synced[i] = PartitionID{idOf(i % 200), int32(i / 200 * 3)}
	}
	if size := len(EncodeCommand(RegisterBroker{Synced: synced})); size > 205_000 {
		t.Errorf("%d replicas take %d bytes", len(synced), size)
	}
}

func TestStepsOutOfRangeAreDamage(t *testing.T) {
	for _, steps := range []string{"02 01", "04 feffffff0f 02", "06 00"} {
		if _, err := DecodeCommand(envelope(t, "02 37"+storedBroker+"02 04 02"+storedID+steps)); !errors.Is(err, ErrDamaged) {
			t.Errorf("steps %s: got %v", steps, err)
		}
	}
}
