package group

// This file says which requests take only microseconds, and so may run on a pinned thread. Those are the ones that
// a settled group sends all day. Whatever might run the assignor, or go through all groups, is not among them.

// These bound the assignment and the subscription of a member whose heartbeats are brief, as each of them goes through both.
const (
	maxBriefPartitions = 256
	maxBriefTopicNames = 256
)

// IsCommitBrief is for a small Commit outside a transaction.
func (m *Machine) IsCommitBrief(c *Commit) bool { return m.knowsTopicsOf(c) }

// IsHeartbeatBrief is for a classic member's Heartbeat.
func (m *Machine) IsHeartbeatBrief(groupID string) bool {
	g := m.groups[groupID]
	if g == nil {
		return true
	}
	_, isClassic := g.members.(*classicGroup)
	return isClassic
}

// IsConsumerHeartbeatBrief reports whether a heartbeat does no more than keep its member alive.
func (m *Machine) IsConsumerHeartbeatBrief(h *ConsumerHeartbeat) bool {
	g, err := m.consumerGroup(h.request.Group)
	if err != nil {
		return false
	}
	member := g.members[h.who.memberID]
	if member == nil || len(member.assigned) > maxBriefPartitions || len(member.names) > maxBriefTopicNames {
		return false
	}
	epoch := h.request.MemberEpoch
	isSettled := epoch > 0 && epoch == member.epoch && epoch == g.targetEpoch && epoch == g.epoch && member.state == memberStable
	profile := h.applyTo(member.profile)
	return isSettled && profile.equal(&member.profile)
}
