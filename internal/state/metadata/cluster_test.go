package metadata

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"millrace/internal/kafka/errcode"
)

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// cluster has the brokers 1 to 5 and one partition. Each command is also checked for the properties that all share.
type cluster struct {
	t       fataler
	image   *Image
	folders map[int32]Broker // what each broker last registered
}

var thePartition = PartitionID{idOf(1), 0}

func newCluster(t fataler, minISR int, unclean bool, replicas ...int32) *cluster {
	c := &cluster{t, &Image{}, map[int32]Broker{}}
	for id := int32(1); id <= 5; id++ {
		c.folders[id] = Broker{ID: id}
		c.restart(id, StopClean)
		c.unfence(id)
	}
	c.do(CreateTopics{[]*Topic{{
		Name: "t", ID: thePartition.Topic, Partitions: []Partition{{Replicas: replicas}},
		Config: map[string]string{"min.insync.replicas": strconv.Itoa(minISR), "unclean.leader.election.enable": strconv.FormatBool(unclean)},
	}}})
	return c
}

func (c *cluster) partition() Partition { return c.image.Topic("t").Partitions[0] }

func firstCode(outcome Outcome) errcode.Code {
	if len(outcome.Errors) == 0 {
		return errcode.None
	}
	return errcode.Of(outcome.Errors[0])
}

func (c *cluster) do(command Command) errcode.Code {
	c.t.Helper()
	index, stored := c.image.Index()+1, EncodeSnapshot(c.image)
	next, outcome := c.image.Apply(index, command)
	if !bytes.Equal(EncodeSnapshot(c.image), stored) {
		c.t.Fatalf("%+v changed the earlier image", command)
	}
	restored, snapshotErr := DecodeSnapshot(stored)
	decoded, commandErr := DecodeCommand(EncodeCommand(command))
	if snapshotErr != nil || commandErr != nil {
		c.t.Fatalf("%+v: %v, %v", command, snapshotErr, commandErr)
	}
	if copied, _ := restored.Apply(index, decoded); !bytes.Equal(EncodeSnapshot(copied), EncodeSnapshot(next)) {
		c.t.Fatalf("%+v does something else on a node that starts from a snapshot", command)
	}
	repeated, again := next.Apply(index+1, command)
	if repeated.index = index; firstCode(again) != firstCode(outcome) || !bytes.Equal(EncodeSnapshot(repeated), EncodeSnapshot(next)) {
		c.t.Fatalf("the repeat of %+v has an effect: %v", command, again.Errors)
	}
	c.image = next
	return firstCode(outcome)
}

func (c *cluster) epoch(id int32) int64 { return c.folders[id].Epoch }
func (c *cluster) fence(id int32)       { c.do(FenceBroker{id, c.epoch(id)}) }
func (c *cluster) unfence(id int32)     { c.do(UnfenceBroker{id, c.epoch(id)}) }
func (c *cluster) shutDown(id int32)    { c.do(ShutDownBroker{id, c.epoch(id)}) }

func (c *cluster) restart(id int32, stop Stop, synced ...PartitionID) {
	b := c.folders[id]
	b.Incarnation++
	if code := c.do(RegisterBroker{b, b.Epoch, stop, synced}); code != errcode.None {
		c.t.Fatalf("broker %d cannot register: code %d", id, code)
	}
	c.folders[id] = *c.image.Broker(id)
}

// wipe replaces the folder of a broker that is fenced or unregistered.
func (c *cluster) wipe(id int32) {
	c.folders[id] = Broker{ID: id, Epoch: -1, DirectoryID: idOf(int(c.image.Index()))}
	c.restart(id, StopClean)
}

func (c *cluster) loseReplica(id int32, wiped bool) {
	c.do(LoseReplicas{id, c.epoch(id), wiped, []PartitionID{thePartition}})
}

func (c *cluster) comeBack(id int32, stop Stop, synced ...PartitionID) {
	c.restart(id, stop, synced...)
	c.unfence(id)
}

// isrChange returns what the leader would send now.
func (c *cluster) isrChange(isr ...int32) AlterPartitions {
	p := c.partition()
	change := ISRChange{Topic: thePartition.Topic, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch}
	for _, id := range isr {
		change.ISR = append(change.ISR, Member{id, c.epoch(id)})
	}
	return AlterPartitions{p.Leader, c.epoch(p.Leader), []ISRChange{change}}
}

func (c *cluster) setISR(isr ...int32) { c.do(c.isrChange(isr...)) }

func (c *cluster) move(replicas ...int32) errcode.Code {
	return c.do(Reassign{Moves: []Move{{thePartition, replicas}}})
}

func (c *cluster) elect(unclean bool) errcode.Code {
	return c.do(ElectLeaders{unclean, []PartitionID{thePartition}})
}

func summary(p Partition) string {
	text := fmt.Sprint("leader=", p.Leader)
	for i, name := range []string{"isr", "elr", "known", "cached", "failed", "adding", "removing"} {
		if list := *p.lists()[i+1]; len(list) > 0 {
			text += fmt.Sprintf(" %s=%v", name, list)
		}
	}
	return text
}

func (c *cluster) expect(want string) {
	c.t.Helper()
	if got := summary(c.partition()); got != want {
		c.t.Fatalf("the partition has %s, want %s", got, want)
	}
}

func (c *cluster) expectReplicas(want ...int32) {
	c.t.Helper()
	if got := c.partition().Replicas; !slices.Equal(got, want) {
		c.t.Fatalf("the replicas are %v, want %v", got, want)
	}
}

func (c *cluster) expectCode(got, want errcode.Code) {
	c.t.Helper()
	if got != want {
		c.t.Fatalf("got code %d, want %d", got, want)
	}
}

// fenceAll leaves the partition on 1, 2 and 3 with a min ISR of 2 as "leader=-1 elr=[2 1]", last led by 1.
func (c *cluster) fenceAll() {
	c.fence(3)
	c.fence(2)
	c.fence(1)
}
