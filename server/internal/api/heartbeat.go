package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/coordinator/group"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
)

// Version 3 brings static members.
var heartbeatAPI = api{key: kmsg.Heartbeat, minVersion: 0, maxVersion: 4, start: direct(beginHeartbeat, nil), rule: needs(authz.ReadGroup)}

func beginHeartbeat(c *call, request *kmsg.HeartbeatRequest, respond func(kmsg.Response)) {
	answer := func(refusal, code errcode.Code) {
		if code == errcode.CoordinatorLoadInProgress { // the member carries on, and its session starts anew after the load
			code = errcode.None
		}
		respond(&kmsg.HeartbeatResponse{Version: request.Version, ErrorCode: int16(cmp.Or(code, refusal))})
	}
	if refusal := c.admitToGroup(authz.ReadGroup, request.Group); refusal != errcode.None {
		answer(refusal, errcode.None)
		return
	}
	isBrief := func(m *group.Machine) bool { return m.IsHeartbeatBrief(request.Group) }
	startGroup(c, request.Group, isBrief, func(m *group.Machine) errcode.Code { return m.Heartbeat(request) }, answer)
}
