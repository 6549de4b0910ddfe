package coordinators

import (
	"cmp"
	"maps"
	"strconv"

	"millrace/internal/config"
	"millrace/internal/controller"
)

// TopicSpec returns how a coordinator's topic is to be created. It reports false for a name that is not such a topic's.
func TopicSpec(broker *config.Broker, name string) (controller.TopicSpec, bool) {
	settings, overrides := broker.Groups.Topic, map[string]string{"cleanup.policy": "compact", "compression.type": "producer"}
	if name == controller.TransactionsTopic {
		settings = broker.Transactions.Topic
		overrides["compression.type"], overrides["unclean.leader.election.enable"] = "uncompressed", "false"
	}
	overrides["segment.bytes"] = strconv.Itoa(settings.SegmentBytes)
	if settings.MinInsyncReplicas > 0 {
		overrides["min.insync.replicas"] = strconv.Itoa(settings.MinInsyncReplicas)
	}
	spec := controller.TopicSpec{
		Name: name, Partitions: settings.Partitions, ReplicationFactor: cmp.Or(settings.ReplicationFactor, -1),
		FewestReplicas: broker.FewestCoordinatorReplicas(), Config: overrides,
	}
	return spec, controller.IsCoordinatorTopic(name)
}

// WithTopicDefaults fills in what a request for a coordinator's topic leaves open, as its first use would.
func WithTopicDefaults(broker *config.Broker, spec controller.TopicSpec) controller.TopicSpec {
	defaults, isCoordinators := TopicSpec(broker, spec.Name)
	if !isCoordinators {
		return spec
	}
	maps.Copy(defaults.Config, spec.Config)
	spec.Config = defaults.Config
	if len(spec.Assignments) > 0 {
		return spec
	}
	if spec.Partitions == -1 {
		spec.Partitions = defaults.Partitions
	}
	if spec.ReplicationFactor == -1 {
		spec.ReplicationFactor, spec.FewestReplicas = defaults.ReplicationFactor, defaults.FewestReplicas
	}
	return spec
}
