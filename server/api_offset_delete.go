package server

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/errcode"
	"millrace/internal/group"
)

var offsetDeleteAPI = api{key: kmsg.OffsetDelete, minVersion: 0, maxVersion: 0, start: waiting(answerOffsetDelete)}

func answerOffsetDelete(c *call, request *kmsg.OffsetDeleteRequest) kmsg.Response {
	response, code := callGroup(c, request.Group, func(m *group.Machine) *kmsg.OffsetDeleteResponse { return m.DeleteOffsets(request) })
	if code != errcode.None {
		return &kmsg.OffsetDeleteResponse{ErrorCode: int16(code)}
	}
	return response
}
