package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/coordinator/group"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
)

// In version 1 members choose their own ids, and may subscribe by regular expression.
var consumerGroupHeartbeatAPI = api{
	key: kmsg.ConsumerGroupHeartbeat, minVersion: 0, maxVersion: 1, start: direct(beginConsumerGroupHeartbeat, hasExpression),
	rule: needs(authz.ReadGroup, authz.DescribeTopic).noting("A regular expression matches only topics that the member may describe."),
}

// hasExpression reports whether a request brings a regular expression, which is matched against every topic.
func hasExpression(request *kmsg.ConsumerGroupHeartbeatRequest) bool {
	return valueOr(request.SubscribedTopicRegex, "") != ""
}

func beginConsumerGroupHeartbeat(c *call, request *kmsg.ConsumerGroupHeartbeatRequest, respond func(kmsg.Response)) {
	type heartbeatOutcome = outcome[*kmsg.ConsumerGroupHeartbeatResponse]
	answer := func(o heartbeatOutcome, code errcode.Code) {
		if code != errcode.None {
			o.err = groupRefusal(code)
		}
		if o.err != nil {
			o.result = &kmsg.ConsumerGroupHeartbeatResponse{}
			o.result.ErrorCode, o.result.ErrorMessage = describe(o.err)
		}
		o.result.Version = request.Version
		respond(o.result)
	}
	heartbeat, err := c.readConsumerHeartbeat(request)
	if err != nil {
		answer(heartbeatOutcome{err: err}, errcode.None)
		return
	}
	isBrief := func(m *group.Machine) bool { return m.IsConsumerHeartbeatBrief(heartbeat) }
	handle := func(m *group.Machine) (o heartbeatOutcome) {
		o.result, o.err = m.ConsumerHeartbeat(heartbeat)
		return o
	}
	startGroup(c, request.Group, isBrief, handle, answer)
}

// readConsumerHeartbeat checks the client's rights before the work of matching a regular expression.
func (c *call) readConsumerHeartbeat(request *kmsg.ConsumerGroupHeartbeatRequest) (*group.ConsumerHeartbeat, error) {
	if err := c.require(authz.ReadGroup, request.Group); err != nil {
		return nil, err
	}
	for _, topic := range request.SubscribedTopicNames {
		if err := c.require(authz.DescribeTopic, topic); err != nil {
			return nil, err
		}
	}
	return c.groups().ReadHeartbeat(c.groupClient(), c.identity.Client, request)
}
