package server

import (
	"strconv"

	"millrace/internal/controller"
	"millrace/internal/errcode"
)

// The topics that only brokers write.
const (
	offsetsTopic      = "__consumer_offsets"
	transactionsTopic = "__transaction_state"
)

func isInternal(name string) bool {
	return name == offsetsTopic || name == transactionsTopic || name == "__share_group_state"
}

// internalTopicSpec reports false for a name that is not that of a coordinator's topic.
func (b *Broker) internalTopicSpec(name string) (controller.TopicSpec, bool) {
	settings, overrides := b.settings.Groups.Topic, map[string]string{"cleanup.policy": "compact", "compression.type": "producer"}
	if name == transactionsTopic {
		settings = b.settings.Transactions.Topic
		overrides["compression.type"], overrides["unclean.leader.election.enable"] = "uncompressed", "false"
	}
	if overrides["segment.bytes"] = strconv.Itoa(settings.SegmentBytes); settings.MinInsyncReplicas > 0 {
		overrides["min.insync.replicas"] = strconv.Itoa(settings.MinInsyncReplicas)
	}
	spec := controller.TopicSpec{Name: name, Partitions: settings.Partitions, ReplicationFactor: settings.ReplicationFactor, Config: overrides}
	return spec, name == offsetsTopic || name == transactionsTopic
}

// ensureInternalTopic creates a coordinator's topic when it is first needed.
func (c *call) ensureInternalTopic(name string) error {
	view := c.view()
	if view.Topic(name) != nil {
		return nil
	}
	spec, _ := c.broker.internalTopicSpec(name)
	if brokers := len(view.Brokers()); brokers < int(spec.ReplicationFactor) {
		err := errcode.Errorf(errcode.CoordinatorNotAvailable, "%s is to have %d replicas, and the cluster has %d brokers", name, spec.ReplicationFactor, brokers)
		if !c.broker.warnedOfFewBrokers.Swap(true) {
			c.broker.logger.Warn(err.Error() + "; add brokers, or lower offsets.topic.replication.factor and transaction.state.log.replication.factor")
		}
		return err
	}
	if c.autoCreate([]controller.TopicSpec{spec}); c.view().Topic(name) == nil {
		return errcode.Errorf(errcode.CoordinatorNotAvailable, "%s is being created", name)
	}
	return nil
}
