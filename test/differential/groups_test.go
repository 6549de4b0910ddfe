//go:build interop

package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// These settings spare each scenario some seconds of waiting. Only Kafka has the second.
const noRebalanceDelay, noAssignmentDelay = "group.initial.rebalance.delay.ms=0", "group.consumer.assignment.interval.ms=0"

// join asks for an id first where the version needs that.
func (p *probe) join(label string, request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	p.t.Helper()
	if request.Version >= 4 && request.MemberID == "" && request.InstanceID == nil {
		request.MemberID = p.ask(label+" for an id", request).(*kmsg.JoinGroupResponse).MemberID
	}
	return p.ask(label, request).(*kmsg.JoinGroupResponse)
}

func syncRequest(version int16, group string, member *kmsg.JoinGroupResponse) *kmsg.SyncGroupRequest {
	return &kmsg.SyncGroupRequest{
		Version: version, Group: group, MemberID: member.MemberID, Generation: member.Generation, ProtocolType: new("consumer"), Protocol: new("range"),
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: member.MemberID, MemberAssignment: (&kmsg.ConsumerMemberAssignment{}).AppendTo(nil)}},
	}
}

func heartbeatRequest(version int16, group string, member *kmsg.JoinGroupResponse) *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Version: version, Group: group, MemberID: member.MemberID, Generation: member.Generation}
}

func leaveRequest(version int16, group, memberID string) *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Version: version, Group: group, MemberID: memberID, Members: []kmsg.LeaveGroupRequestMember{{MemberID: memberID}}}
}

func memberCommit(version int16, group string, topic kafkatest.Topic, memberID string, generation int32) *kmsg.OffsetCommitRequest {
	request := kafkatest.OffsetCommitRequest(version, group, topic, 0, 1)
	request.MemberID, request.Generation = memberID, generation
	return request
}

// showGroup writes down what each API for operators says of a group.
func (p *probe) showGroup(label, group string) {
	p.t.Helper()
	p.ask(label+" listed", &kmsg.ListGroupsRequest{Version: 5})
	p.ask(label+" described v5", &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{group}, IncludeAuthorizedOperations: true})
	p.ask(label+" described v6", &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{group}})
	p.ask(label+" described as consumers", &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{group}, IncludeAuthorizedOperations: true})
}

func classicGroupScenarios() []scenario {
	scenarios := []scenario{{"strangers", askAsStrangers}, {"a static member", askAsStaticMember}, {"a second member", askDuringRebalance}}
	for label, version := range versions(0, 9) {
		scenarios = append(scenarios, scenario{"a member's life at " + label, func(p *probe) { liveAsMember(p, version) }})
	}
	type request = kmsg.JoinGroupRequest
	for _, odd := range []oddity[request]{
		{"empty group id", func(r *request) { r.Group = "" }},
		{"short session", func(r *request) { r.SessionTimeoutMillis = 5999 }},
		{"long session", func(r *request) { r.SessionTimeoutMillis = 1_800_001 }},
		{"unknown member", func(r *request) { r.MemberID = "who" }},
		{"no protocols", func(r *request) { r.Protocols = nil }},
		{"no protocol type", func(r *request) { r.ProtocolType = "" }},
	} {
		scenarios = append(scenarios, scenario{odd.name, func(p *probe) {
			for label, version := range versions(0, 9) {
				p.ask(label, with(kafkatest.JoinGroupRequest(version, p.group("g"), "", "t"), odd.edit))
			}
		}})
	}
	return scenarios
}

func liveAsMember(p *probe, version int16) {
	topic, group := p.topic(1), p.group("g")
	member := p.join("join", kafkatest.JoinGroupRequest(version, group, "", topic.Name))
	p.showGroup("joined", group)
	p.ask("early heartbeat", heartbeatRequest(min(version, 4), group, member))
	p.ask("early commit", memberCommit(max(version, 2), group, topic, member.MemberID, 1))
	p.ask("sync", syncRequest(min(version, 5), group, member))
	p.ask("commit", memberCommit(max(version, 2), group, topic, member.MemberID, 1))
	p.showGroup("stable", group)
	p.ask("early deletion", &kmsg.DeleteGroupsRequest{Version: min(version, 3), Groups: []string{group}})
	p.ask("leave", leaveRequest(min(version, 5), group, member.MemberID))
	p.ask("leave again", leaveRequest(min(version, 5), group, member.MemberID))
	p.showGroup("empty", group)
	p.ask("deletion", &kmsg.DeleteGroupsRequest{Version: min(version, 3), Groups: []string{group}})
	p.ask("deletion again", &kmsg.DeleteGroupsRequest{Version: min(version, 3), Groups: []string{group}})
	p.showGroup("deleted", group)
	p.showOffsets("offsets", group)
}

func askAsStrangers(p *probe) {
	topic, group := p.topic(1), p.group("g")
	member := p.join("join", kafkatest.JoinGroupRequest(9, group, "", topic.Name))
	p.ask("sync with another protocol", with(syncRequest(5, group, member), func(r *kmsg.SyncGroupRequest) { r.Protocol = new("sticky") }))
	p.ask("sync", syncRequest(5, group, member))
	p.ask("another type", with(kafkatest.JoinGroupRequest(9, group, "", topic.Name), func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }))
	p.ask("another protocol", with(kafkatest.JoinGroupRequest(9, group, "", topic.Name), func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "x" }))
	for _, stranger := range []struct {
		label, group, memberID string
		generation             int32
	}{
		{"stale", group, member.MemberID, 0}, {"unknown", group, "who", 1}, {"nameless", group, "", -1},
		{"of no group", p.group("missing"), "who", 1}, {"of the empty id", "", "who", 1},
	} {
		who := &kmsg.JoinGroupResponse{MemberID: stranger.memberID, Generation: stranger.generation}
		p.ask(stranger.label+" heartbeat", heartbeatRequest(4, stranger.group, who))
		p.ask(stranger.label+" sync", syncRequest(5, stranger.group, who))
		p.ask(stranger.label+" commit", memberCommit(9, stranger.group, topic, who.MemberID, who.Generation))
		p.ask(stranger.label+" leave", leaveRequest(5, stranger.group, "who"))
	}
	p.ask("filtered by state", &kmsg.ListGroupsRequest{Version: 5, StatesFilter: []string{"STABLE", "odd"}})
	p.ask("filtered by type", &kmsg.ListGroupsRequest{Version: 5, TypesFilter: []string{"Consumer", "odd"}})
}

func askAsStaticMember(p *probe) {
	group := p.group("g")
	static := func(version int16, memberID string) *kmsg.JoinGroupRequest {
		return with(kafkatest.JoinGroupRequest(version, group, memberID, "t"), func(r *kmsg.JoinGroupRequest) { r.InstanceID = new("i") })
	}
	former := p.join("join", static(9, ""))
	p.ask("sync", syncRequest(5, group, former))
	p.join("return at v5", static(5, ""))
	p.ask("sync again", syncRequest(5, group, p.join("return at v9", static(9, ""))))
	p.join("the former self", static(9, former.MemberID))
	p.ask("its heartbeat", with(heartbeatRequest(4, group, former), func(r *kmsg.HeartbeatRequest) { r.InstanceID = new("i") }))
	p.showGroup("stable", group)
	p.ask("removal", &kmsg.LeaveGroupRequest{Version: 5, Group: group, Members: []kmsg.LeaveGroupRequestMember{
		{InstanceID: new("i"), MemberID: former.MemberID}, {InstanceID: new("other")}, {InstanceID: new("i")},
	}})
}

func askDuringRebalance(p *probe) {
	topic, group := p.topic(1), p.group("g")
	first := p.join("join", kafkatest.JoinGroupRequest(3, group, "", topic.Name))
	p.ask("sync", syncRequest(3, group, first))
	kafkatest.Dial(p.t, p.addr).Send(kafkatest.JoinGroupRequest(3, group, "", topic.Name))
	kafkatest.Eventually(p.t, "a rebalance begins", func() bool {
		return p.setup.Do(heartbeatRequest(3, group, first)).(*kmsg.HeartbeatResponse).ErrorCode != 0
	})
	p.ask("heartbeat", heartbeatRequest(3, group, first))
	p.ask("sync again", syncRequest(3, group, first))
	p.ask("commit", memberCommit(7, group, topic, first.MemberID, 1))
	p.ask("listed", &kmsg.ListGroupsRequest{Version: 5})
	p.ask("leave", leaveRequest(3, group, first.MemberID))
	p.ask("listed afterwards", &kmsg.ListGroupsRequest{Version: 5})
}
