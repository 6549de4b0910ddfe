package server

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/controller"
	"millrace/internal/errcode"
	"millrace/internal/metadata"
)

// Version 1 tells no topics from all, 4 makes auto-creation optional, 10 returns topic ids and 12
// accepts them.
var metadataAPI = api{key: kmsg.Metadata, minVersion: 0, maxVersion: 13, start: control(answerMetadata)}

// With no authorizer, a client may do everything that can be done to a resource.
var (
	topicOperations = operations(kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete,
		kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs)
	clusterOperations = operations(kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationClusterAction,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationIdempotentWrite)
)

func operations(allowed ...kmsg.ACLOperation) (bits int32) {
	for _, operation := range allowed {
		bits |= 1 << operation
	}
	return bits
}

func answerMetadata(c *call, request *kmsg.MetadataRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.MetadataResponse)
	if request.Version < 12 && slices.ContainsFunc(request.Topics, lacksPlainName) {
		return refuseMetadata(request, response)
	}
	image := c.broker.catalog.current.Load().image
	response.ClusterID, response.ControllerID = &c.broker.clusterID, c.broker.settings.NodeID
	response.Brokers = describeBrokers(image, c.listener)
	switch {
	case request.Topics == nil || request.Version == 0 && len(request.Topics) == 0:
		for _, t := range image.Topics() {
			response.Topics = append(response.Topics, describeTopic(t))
		}
	case slices.ContainsFunc(request.Topics, hasID):
		response.Topics = describeByID(image, request.Topics)
	default:
		response.Topics = c.describeByName(image, request)
	}
	if request.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = clusterOperations
	}
	for i := range response.Topics {
		if t := &response.Topics[i]; request.IncludeTopicAuthorizedOperations && t.Topic != nil {
			t.AuthorizedOperations = topicOperations
		}
	}
	return response
}

func hasID(t kmsg.MetadataRequestTopic) bool          { return t.TopicID != [16]byte{} }
func lacksPlainName(t kmsg.MetadataRequestTopic) bool { return t.Topic == nil || hasID(t) }

func refuseMetadata(request *kmsg.MetadataRequest, response *kmsg.MetadataResponse) kmsg.Response {
	for _, asked := range request.Topics {
		refused := missingTopic(new(valueOr(asked.Topic, "")), errcode.InvalidRequest)
		refused.TopicID = asked.TopicID
		response.Topics = append(response.Topics, refused)
	}
	return response
}

func valueOr[T any](pointer *T, fallback T) T {
	if pointer == nil {
		return fallback
	}
	return *pointer
}

func describeBrokers(image *metadata.Image, listener string) (described []kmsg.MetadataResponseBroker) {
	for _, broker := range image.Brokers() {
		for _, endpoint := range broker.Endpoints {
			if endpoint.Listener != listener {
				continue
			}
			entry := kmsg.MetadataResponseBroker{NodeID: broker.ID, Host: endpoint.Host, Port: endpoint.Port}
			if broker.Rack != "" {
				entry.Rack = &broker.Rack
			}
			described = append(described, entry)
		}
	}
	return described
}

func describeTopic(t *metadata.Topic) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic, described.TopicID, described.IsInternal = &t.Name, t.ID, isInternal(t.Name)
	described.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for index, p := range t.Partitions {
		described.Partitions[index] = kmsg.MetadataResponseTopicPartition{
			Partition: int32(index), Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
		}
	}
	return described
}

func missingTopic(name *string, code errcode.Code) kmsg.MetadataResponseTopic {
	missing := kmsg.NewMetadataResponseTopic()
	missing.Topic, missing.ErrorCode = name, int16(code)
	return missing
}

// describeByID passes over the names in a request that has ids, as Kafka does.
func describeByID(image *metadata.Image, asked []kmsg.MetadataRequestTopic) (described []kmsg.MetadataResponseTopic) {
	seen := map[metadata.TopicID]bool{{}: true}
	for _, entry := range asked {
		if seen[entry.TopicID] {
			continue
		}
		seen[entry.TopicID] = true
		if t := image.TopicByID(entry.TopicID); t != nil {
			described = append(described, describeTopic(t))
		} else {
			missing := missingTopic(nil, errcode.UnknownTopicID)
			missing.TopicID = entry.TopicID
			described = append(described, missing)
		}
	}
	return described
}

// describeByName creates missing topics if it may. Like Kafka, it reports them as unknown this once.
func (c *call) describeByName(image *metadata.Image, request *kmsg.MetadataRequest) (described []kmsg.MetadataResponseTopic) {
	var creatable []controller.TopicSpec
	seen := make(map[string]bool)
	for _, entry := range request.Topics {
		name := valueOr(entry.Topic, "")
		if seen[name] {
			continue
		}
		seen[name] = true
		if t := image.Topic(name); t != nil {
			described = append(described, describeTopic(t))
			continue
		}
		missing := missingTopic(&name, errcode.UnknownTopicOrPartition)
		if missing.IsInternal = isInternal(name); metadata.ValidateTopicName(name) != nil {
			missing.ErrorCode = int16(errcode.InvalidTopic)
		} else if !missing.IsInternal {
			creatable = append(creatable, controller.TopicSpec{Name: name, Partitions: -1, ReplicationFactor: -1})
		}
		described = append(described, missing)
	}
	if len(creatable) > 0 && c.broker.settings.AutoCreateTopics && (request.AllowAutoTopicCreation || request.Version < 4) {
		c.changeMetadata(func(ctx context.Context) { c.broker.controller.CreateTopics(ctx, creatable, false) })
	}
	return described
}
