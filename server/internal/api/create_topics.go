package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/auth/acl"
	"millrace/internal/controller"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/server/internal/authz"
	"millrace/server/internal/coordinators"
)

// Version 5 returns the new topic's settings, and 7 its id.
var createTopicsAPI = api{
	key: kmsg.CreateTopics, minVersion: 0, maxVersion: 7, start: control(answerCreateTopics),
	rule: needs(authz.CreateTopic).noting("Or Create on the cluster. The answer has the settings only with DescribeConfigs."),
}

func answerCreateTopics(c *call, request *kmsg.CreateTopicsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.CreateTopicsResponse)
	unique, repeated := splitRepeats(request.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	for _, asked := range repeated {
		response.Topics = append(response.Topics, c.createdTopic(asked.Topic, nil, namedTwice("topic")))
	}
	var specs []controller.TopicSpec
	for _, asked := range unique {
		spec, err := topicSpec(asked)
		if !c.mayCreate(asked.Topic) {
			err = denial(authz.CreateTopic)
		}
		if err != nil {
			response.Topics = append(response.Topics, c.createdTopic(asked.Topic, nil, err))
		} else {
			specs = append(specs, coordinators.WithTopicDefaults(c.Settings, spec))
		}
	}
	c.changeWithin(request.TimeoutMillis, func(ctx context.Context) {
		for i, result := range c.Admin.CreateTopicsPatiently(ctx, specs, request.ValidateOnly) {
			response.Topics = append(response.Topics, c.createdTopic(specs[i].Name, result.Topic, result.Err))
		}
	})
	return response
}

func (c *call) mayCreate(topic string) bool {
	return c.holds(authz.CreateInCluster, acl.ClusterName) || c.may(authz.CreateTopic, topic)
}

func topicSpec(asked kmsg.CreateTopicsRequestTopic) (controller.TopicSpec, error) {
	spec := controller.TopicSpec{Name: asked.Topic, Partitions: asked.NumPartitions, ReplicationFactor: asked.ReplicationFactor}
	for _, assignment := range asked.ReplicaAssignment {
		spec.Assignments = append(spec.Assignments, controller.Assignment{Partition: assignment.Partition, Replicas: assignment.Replicas})
	}
	if len(asked.Configs) > 0 {
		spec.Config = make(map[string]string)
	}
	for _, setting := range asked.Configs {
		if setting.Value == nil {
			return spec, errcode.Errorf(errcode.InvalidConfig, "the setting %.200q is null: give it a value, or leave it out", setting.Name)
		}
		spec.Config[setting.Name] = *setting.Value
	}
	return spec, nil
}

func (c *call) createdTopic(name string, created *metadata.Topic, err error) kmsg.CreateTopicsResponseTopic {
	result := kmsg.NewCreateTopicsResponseTopic()
	result.Topic, result.Configs = name, []kmsg.CreateTopicsResponseTopicConfig{}
	result.ErrorCode, result.ErrorMessage = describe(err)
	if err != nil {
		return result
	}
	result.TopicID = created.ID
	if !c.holds(authz.DescribeTopicConfigs, name) {
		result.ConfigErrorCode = int16(errcode.TopicAuthorizationFailed)
		return result
	}
	result.NumPartitions, result.ReplicationFactor = int32(len(created.Partitions)), int16(len(created.Partitions[0].Replicas))
	for _, setting := range settingsOfTopic(c.Catalog.Current(), created) {
		result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: setting.Name, Value: new(setting.Value), Source: int8(setting.Source())})
	}
	return result
}
