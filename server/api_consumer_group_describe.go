package server

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/errcode"
	"millrace/internal/group"
)

// Version 1 says which protocol each member speaks.
var consumerGroupDescribeAPI = api{key: kmsg.ConsumerGroupDescribe, minVersion: 0, maxVersion: 1, start: waiting(answerConsumerGroupDescribe)}

func answerConsumerGroupDescribe(c *call, request *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	response := &kmsg.ConsumerGroupDescribeResponse{Version: request.Version}
	for _, o := range callEachGroup(c, request.Groups, (*group.Machine).DescribeConsumer) {
		if o.id == "" {
			o.err = groupRefusal(errcode.InvalidGroupID)
		}
		described := o.result
		described.Group, described.AuthorizedOperations = o.id, groupOperations(request.IncludeAuthorizedOperations && o.err == nil)
		described.ErrorCode, described.ErrorMessage = describe(o.err)
		response.Groups = append(response.Groups, described)
	}
	return response
}
