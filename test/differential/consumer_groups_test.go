//go:build interop

package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

type consumerHeartbeat = kmsg.ConsumerGroupHeartbeatRequest

func consumerBeat(group, memberID string, epoch int32) *consumerHeartbeat {
	return &consumerHeartbeat{Version: 1, Group: group, MemberID: memberID, MemberEpoch: epoch, RebalanceTimeoutMillis: -1}
}

// Which partitions the uniform assignor picks is its own affair, so members that share a topic ask for range.
func ranged(r *consumerHeartbeat) { r.ServerAssignor = new("range") }

func instance(id string) func(*consumerHeartbeat) {
	return func(r *consumerHeartbeat) { r.InstanceID = &id }
}

func owning(topic kafkatest.Topic, partitions ...int32) func(*consumerHeartbeat) {
	return func(r *consumerHeartbeat) {
		r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: topic.ID, Partitions: partitions}}
	}
}

// assignable creates a topic, and gives Kafka's coordinator time to hear of it.
func (p *probe) assignable(partitions int32) kafkatest.Topic {
	p.t.Helper()
	topic := p.topic(partitions)
	p.settle()
	return topic
}

// beat returns the member's epoch.
func (p *probe) beat(label string, request *consumerHeartbeat, edits ...func(*consumerHeartbeat)) int32 {
	p.t.Helper()
	return p.ask(label, with(request, edits...)).(*kmsg.ConsumerGroupHeartbeatResponse).MemberEpoch
}

func consumerGroupScenarios() []scenario {
	plain := func(p *probe) *consumerHeartbeat {
		return kafkatest.ConsumerJoinRequest(1, p.group("g"), "m", p.assignable(1).Name)
	}
	return append(oddRequests(plain, func(p *probe) { p.showGroup("afterwards", p.name("g")) }, []oddity[consumerHeartbeat]{
		{"plain", func(*consumerHeartbeat) {}},
		{"with a rack", func(r *consumerHeartbeat) { r.RackID = new("r") }},
		{"an id from the broker", func(r *consumerHeartbeat) { r.Version, r.MemberID = 0, "" }},
		{"no member id", func(r *consumerHeartbeat) { r.MemberID = "" }},
		{"no group id", func(r *consumerHeartbeat) { r.Group = "" }},
		{"empty instance id", instance("")},
		{"empty rack", func(r *consumerHeartbeat) { r.RackID = new("") }},
		{"no rebalance timeout", func(r *consumerHeartbeat) { r.RebalanceTimeoutMillis = -1 }},
		{"null partitions", func(r *consumerHeartbeat) { r.Topics = nil }},
		{"null subscription", func(r *consumerHeartbeat) { r.SubscribedTopicNames = nil }},
		{"missing topic", func(r *consumerHeartbeat) { r.SubscribedTopicNames[0] += "x" }},
		{"bad expression", func(r *consumerHeartbeat) { r.SubscribedTopicRegex = new("(") }},
		{"unknown assignor", func(r *consumerHeartbeat) { r.ServerAssignor = new("sticky") }},
		{"an epoch of no group", func(r *consumerHeartbeat) { r.MemberEpoch = 3 }},
		{"leaving no group", func(r *consumerHeartbeat) { r.MemberEpoch = -1 }},
		{"leaving for now, not static", func(r *consumerHeartbeat) { r.MemberEpoch = -2 }},
		{"epoch -3", func(r *consumerHeartbeat) { r.MemberEpoch = -3 }},
	}), scenario{"handing over", handOver}, scenario{"a static member", returnAsStaticConsumer}, scenario{"migration", migrate})
}

func handOver(p *probe) {
	topic, group := p.assignable(2), p.group("g")
	first := p.beat("first joins", kafkatest.ConsumerJoinRequest(1, group, "1", topic.Name), ranged)
	second := p.beat("second joins", kafkatest.ConsumerJoinRequest(1, group, "2", topic.Name), ranged)
	p.beat("first is to revoke", consumerBeat(group, "1", first))
	p.beat("second waits", consumerBeat(group, "2", second))
	p.showGroup("revoking", group)
	p.beat("first has revoked", consumerBeat(group, "1", first), owning(topic, 0))
	p.beat("second gains", consumerBeat(group, "2", second))
	p.beat("first lies", consumerBeat(group, "1", first), owning(topic, 0, 1))
	p.beat("first is ahead", consumerBeat(group, "1", 99))
	p.beat("a stranger", consumerBeat(group, "who", second))
	p.ask("commit", memberCommit(9, group, topic, "1", second))
	p.ask("commit in the epoch before", memberCommit(9, group, topic, "1", first))
	p.ask("another's partition", memberCommit(9, group, topic, "2", first))
	p.ask("commit ahead", memberCommit(9, group, topic, "1", 99))
	p.ask("commit at v8", memberCommit(8, group, topic, "1", second))
	p.ask("commit from outside", memberCommit(9, group, topic, "", -1))
	fetch := func(memberID string, epoch int32) kmsg.Request {
		return &kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberID: &memberID, MemberEpoch: epoch}}}
	}
	p.ask("fetch", fetch("1", second))
	p.ask("stale fetch", fetch("1", first))
	p.ask("a stranger's fetch", fetch("who", second))
	p.beat("second leaves", consumerBeat(group, "2", -1))
	p.showGroup("after a leave", group)
}

func returnAsStaticConsumer(p *probe) {
	topic, group := p.assignable(1), p.group("g")
	epoch := p.beat("join", kafkatest.ConsumerJoinRequest(1, group, "1", topic.Name), instance("i"))
	p.beat("too early", kafkatest.ConsumerJoinRequest(1, group, "2", topic.Name), instance("i"))
	p.beat("leave for now", consumerBeat(group, "1", -2), instance("i"))
	p.showGroup("away", group)
	p.beat("return", kafkatest.ConsumerJoinRequest(1, group, "2", topic.Name), instance("i"))
	p.beat("the former self", consumerBeat(group, "1", epoch), instance("i"))
	p.ask("removal", &kmsg.LeaveGroupRequest{Version: 5, Group: group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("i")}}})
	p.showGroup("empty", group)
	p.ask("deletion", &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{group}})
}

func migrate(p *probe) {
	topic, other, group := p.topic(1), p.assignable(1), p.group("g")
	classic := p.join("classic joins", kafkatest.JoinGroupRequest(9, group, "", topic.Name))
	p.ask("sync", syncRequest(5, group, classic))
	p.beat("consumer joins", kafkatest.ConsumerJoinRequest(1, group, "m", other.Name))
	p.ask("heartbeat", heartbeatRequest(4, group, classic))
	classic = p.join("classic joins again", kafkatest.JoinGroupRequest(9, group, classic.MemberID, topic.Name))
	p.ask("sync again", syncRequest(5, group, classic))
	p.ask("settled heartbeat", heartbeatRequest(4, group, classic))
	p.ask("commit", memberCommit(7, group, topic, classic.MemberID, classic.Generation))
	p.showGroup("mixed", group)
	p.beat("consumer leaves", consumerBeat(group, "m", -1))
	p.showGroup("classic again", group)
	p.ask("last heartbeat", heartbeatRequest(4, group, classic))
	p.join("classic leads", kafkatest.JoinGroupRequest(9, group, classic.MemberID, topic.Name))
}
