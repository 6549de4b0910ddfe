package server

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/errcode"
)

// Version 1 brings transactional ids, and 4 many keys at once.
var findCoordinatorAPI = api{key: kmsg.FindCoordinator, minVersion: 0, maxVersion: 6, start: control(answerFindCoordinator)}

// coordinatedTopics are by the type of key.
var coordinatedTopics = map[int8]string{0: offsetsTopic, 1: transactionsTopic}

func answerFindCoordinator(c *call, request *kmsg.FindCoordinatorRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.FindCoordinatorResponse)
	topic, known := coordinatedTopics[request.CoordinatorType]
	var trouble error = errcode.Errorf(errcode.InvalidRequest, "only groups and transactional ids have coordinators, not keys of type %d", request.CoordinatorType)
	if known {
		trouble = c.ensureInternalTopic(topic)
	}
	view := c.view()
	find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		found, err := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}, trouble
		if id := coordinatorOf(view.Image, topic, key); err == nil && view.reachable(id) {
			endpoint := view.endpoint(view.Broker(id))
			found.NodeID, found.Host, found.Port = id, endpoint.Host, endpoint.Port
		} else if err == nil {
			err = errcode.Errorf(errcode.CoordinatorNotAvailable, "its partition of %s has no leader", topic)
		}
		found.ErrorCode, found.ErrorMessage = describe(err)
		return found
	}
	if request.Version < 4 {
		found := find(request.CoordinatorKey)
		response.ErrorCode, response.ErrorMessage = found.ErrorCode, found.ErrorMessage
		response.NodeID, response.Host, response.Port = found.NodeID, found.Host, found.Port
	}
	for _, key := range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, find(key))
	}
	return response
}
