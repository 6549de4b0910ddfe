package api

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/auth/acl"
	"millrace/internal/controller"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
	"millrace/server/internal/coordinators"
)

// Version 1 brings transactional ids, and 4 many keys at once.
var findCoordinatorAPI = api{
	key: kmsg.FindCoordinator, minVersion: 0, maxVersion: 6, start: control(answerFindCoordinator),
	rule: needs(authz.DescribeGroup, authz.DescribeTransaction).noting("Whichever the key is."),
}

// keyTypes has the topic that coordinates each type of key, and the right that finding one takes.
var keyTypes = map[int8]struct {
	topic string
	right acl.Right
}{0: {controller.OffsetsTopic, authz.DescribeGroup}, 1: {controller.TransactionsTopic, authz.DescribeTransaction}}

func answerFindCoordinator(c *call, request *kmsg.FindCoordinatorRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.FindCoordinatorResponse)
	kind, known := keyTypes[request.CoordinatorType]
	topic, ensureTopic := kind.topic, sync.OnceValue(func() error { return c.ensureInternalTopic(kind.topic) })
	admit := func(key string) error {
		if !known {
			return errcode.Errorf(errcode.InvalidRequest, "only groups and transactional ids have coordinators, not keys of type %d", request.CoordinatorType)
		}
		if err := c.require(kind.right, key); err != nil {
			return err
		}
		return ensureTopic()
	}
	find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		found, err := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}, admit(key)
		view := c.view()
		if id := coordinators.Of(view.Image, topic, key); err == nil && view.reachable(id) {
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

// ensureInternalTopic creates a coordinator's topic when it is first needed.
func (c *call) ensureInternalTopic(name string) error {
	view := c.view()
	if view.Topic(name) != nil {
		return nil
	}
	spec, _ := coordinators.TopicSpec(c.Settings, name)
	needed, settings := spec.ReplicationFactor, "offsets.topic.replication.factor and transaction.state.log.replication.factor"
	if needed == -1 {
		needed, settings = spec.FewestReplicas, "default.replication.factor"
	}
	if brokers := len(view.UncordonedBrokers()); brokers < int(needed) {
		err := errcode.Errorf(errcode.CoordinatorNotAvailable, "%s is to have %d replicas, and the cluster has %d brokers that are not cordoned", name, needed, brokers)
		warnedBefore := c.warnedOfFewBrokers.Swap(true)
		if !warnedBefore {
			c.Logger.Warn(err.Error() + "; add brokers, or lower " + settings)
		}
		return err
	}
	heldBack := c.autoCreate([]controller.TopicSpec{spec})
	if reason := heldBack[name]; reason != nil {
		return errcode.Errorf(errcode.CoordinatorNotAvailable, "%s cannot be created yet: %v", name, reason)
	}
	if c.view().Topic(name) == nil {
		return errcode.Errorf(errcode.CoordinatorNotAvailable, "%s is being created", name)
	}
	return nil
}
