package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/controller"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
	"millrace/server/internal/coordinators"
)

// Version 1 tells no topics from all, 4 makes auto-creation optional, 5 lists offline replicas,
// 10 returns topic ids and 12 accepts them.
var metadataAPI = api{
	key: kmsg.Metadata, minVersion: 0, maxVersion: 13, start: control(answerMetadata),
	rule: needs(authz.DescribeTopic, authz.CreateTopic).noting("Create, there or on the cluster, counts only for auto-creation."),
}

const (
	autoCreationWait    = 500 * time.Millisecond
	autoCreationTimeout = 3 * time.Second
)

func answerMetadata(c *call, request *kmsg.MetadataRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.MetadataResponse)
	if request.Version < 12 && slices.ContainsFunc(request.Topics, lacksPlainName) {
		return refuseMetadata(request, response)
	}
	view := metadataView{c.view(), request.Version}
	response.ClusterID, response.ControllerID = &c.ClusterID, view.controllerID(c.Settings.NodeID)
	response.Brokers = view.describeBrokers()
	switch {
	case request.Topics == nil || request.Version == 0 && len(request.Topics) == 0:
		for _, t := range view.Topics() {
			if c.holds(authz.DescribeTopic, t.Name) {
				response.Topics = append(response.Topics, view.describeTopic(t))
			}
		}
	case slices.ContainsFunc(request.Topics, hasID):
		response.Topics = c.describeByID(view, request.Topics)
	default:
		response.Topics = c.describeByName(view, request)
	}
	if request.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = c.clusterOperations()
	}
	for i := range response.Topics {
		if t := &response.Topics[i]; request.IncludeTopicAuthorizedOperations && t.Topic != nil && t.ErrorCode != int16(errcode.TopicAuthorizationFailed) {
			t.AuthorizedOperations = c.operations(authz.TopicRights, *t.Topic)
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

// metadataView describes the cluster in one version of the response.
type metadataView struct {
	clusterView
	version int16
}

func (v metadataView) describeBrokers() (described []kmsg.MetadataResponseBroker) {
	for _, b := range v.Brokers() {
		if endpoint := v.endpoint(&b); endpoint != nil && !b.Fenced {
			described = append(described, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: endpoint.Host, Port: endpoint.Port, Rack: nullableRack(&b)})
		}
	}
	return described
}

func (v metadataView) describeTopic(t *metadata.Topic) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic, described.TopicID, described.IsInternal = &t.Name, t.ID, catalog.IsInternal(t.Name)
	described.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for index := range t.Partitions {
		described.Partitions[index] = v.describePartition(int32(index), &t.Partitions[index])
	}
	return described
}

func (v metadataView) describePartition(index int32, p *metadata.Partition) kmsg.MetadataResponseTopicPartition {
	described := kmsg.MetadataResponseTopicPartition{
		Partition: index, Leader: v.leader(p), LeaderEpoch: p.LeaderEpoch,
		Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: v.offlineReplicas(p),
	}
	if v.version == 0 { // Its clients expect an address for every broker that is mentioned.
		unreachable := func(id int32) bool { return !v.reachable(id) }
		described.Replicas = slices.DeleteFunc(slices.Clone(p.Replicas), unreachable)
		described.ISR = slices.DeleteFunc(slices.Clone(p.ISR), unreachable)
	}
	switch {
	case described.Leader != p.Leader && v.version >= 6:
		described.ErrorCode = int16(errcode.ListenerNotFound)
	case described.Leader == metadata.NoLeader:
		described.ErrorCode = int16(errcode.LeaderNotAvailable)
	case len(described.Replicas) < len(p.Replicas):
		described.ErrorCode = int16(errcode.ReplicaNotAvailable)
	}
	return described
}

func missingTopic(name *string, code errcode.Code) kmsg.MetadataResponseTopic {
	missing := kmsg.NewMetadataResponseTopic()
	missing.Topic, missing.ErrorCode = name, int16(code)
	return missing
}

// describeByID passes over the names in a request that has ids, as Kafka does.
func (c *call) describeByID(view metadataView, asked []kmsg.MetadataRequestTopic) (described []kmsg.MetadataResponseTopic) {
	seen := map[metadata.TopicID]bool{{}: true}
	for _, entry := range asked {
		if seen[entry.TopicID] {
			continue
		}
		seen[entry.TopicID] = true
		result := missingTopic(nil, errcode.UnknownTopicID)
		result.TopicID = entry.TopicID
		if t := view.TopicByID(entry.TopicID); t != nil && c.may(authz.DescribeTopic, t.Name) {
			result = view.describeTopic(t)
		} else if t != nil {
			result.ErrorCode = int16(errcode.TopicAuthorizationFailed)
		}
		described = append(described, result)
	}
	return described
}

// describeByName creates missing topics if it may. Like Kafka, it reports them as unknown this once.
func (c *call) describeByName(view metadataView, request *kmsg.MetadataRequest) (described []kmsg.MetadataResponseTopic) {
	var creatable []controller.TopicSpec
	creates := c.Settings.AutoCreateTopics && (request.AllowAutoTopicCreation || request.Version < 4)
	seen := make(map[string]bool)
	for _, entry := range request.Topics {
		name := valueOr(entry.Topic, "")
		if seen[name] {
			continue
		}
		seen[name] = true
		t := view.Topic(name)
		if !c.may(authz.DescribeTopic, name) || t == nil && creates && !c.mayCreate(name) {
			described = append(described, missingTopic(&name, errcode.TopicAuthorizationFailed))
			continue
		}
		if t != nil {
			described = append(described, view.describeTopic(t))
			continue
		}
		code := whyMissing(name)
		missing := missingTopic(&name, code)
		missing.IsInternal = catalog.IsInternal(name)
		if code == errcode.UnknownTopicOrPartition && !missing.IsInternal {
			creatable = append(creatable, controller.TopicSpec{Name: name, Partitions: -1, ReplicationFactor: -1})
		} else if spec, ok := coordinators.TopicSpec(c.Settings, name); ok {
			creatable = append(creatable, spec)
		}
		described = append(described, missing)
	}
	if len(creatable) == 0 || !creates {
		return described
	}
	heldBack := c.autoCreate(creatable)
	for i := range described {
		if heldBack[*described[i].Topic] != nil {
			described[i].ErrorCode = int16(errcode.LeaderNotAvailable) // Some clients soon give up on a topic that stays unknown.
		}
	}
	return described
}

// autoCreate waits briefly, so that the client's next request usually finds the topics. It does not wait
// for a quorum that is down: the client needs this answer to reach the partitions that still have leaders.
// It returns, by name, why topics have to wait for brokers that are still starting.
func (c *call) autoCreate(specs []controller.TopicSpec) (heldBack map[string]error) {
	c.freeSlot()
	done := make(chan []controller.TopicResult, 1)
	err := c.Tasks.Go(kmsg.CreateTopics.Name(), func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, autoCreationTimeout)
		defer cancel()
		background := *c
		background.ctx = ctx
		var results []controller.TopicResult
		background.changeMetadata(func(ctx context.Context) { results = c.Admin.CreateTopics(ctx, specs, false) })
		done <- results
	})
	if err != nil {
		return nil
	}
	select {
	case results := <-done:
		heldBack = make(map[string]error)
		for i, result := range results {
			if errors.Is(result.Err, controller.ErrBrokersStarting) {
				heldBack[specs[i].Name] = result.Err
			}
		}
	case <-time.After(autoCreationWait):
	}
	return heldBack
}
