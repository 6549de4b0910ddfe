package controller

import (
	"maps"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

// The topics that hold the coordinators' state.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// IsCoordinatorTopic reports whether a topic holds the state of groups or of transactions.
func IsCoordinatorTopic(name string) bool { return name == OffsetsTopic || name == TransactionsTopic }

// warnOfThinCoordinatorTopic is for a new topic. Nobody sees the replica count of one that a client's first use has created.
func (a *Admin) warnOfThinCoordinatorTopic(image *metadata.Image, topic *metadata.Topic) {
	replicas := len(topic.Partitions[0].Replicas)
	if !IsCoordinatorTopic(topic.Name) || replicas >= metadata.SafeReplicas {
		return
	}
	isOnlyController := a.quorum.local != nil && a.quorum.local.member.Alone()
	hasOtherBrokers := len(image.Brokers()) > 1
	if isOnlyController && !hasOtherBrokers {
		return
	}
	a.options.Logger.Warn("created a coordinator's topic with fewer than three replicas, and it gains none by itself; "+
		"with three brokers or more, run millrace cluster replicate --replicas 3", "topic", topic.Name, "replicas", replicas)
}

func checkDeletable(topic string) error {
	if IsCoordinatorTopic(topic) {
		return errcode.Errorf(errcode.InvalidTopic,
			"%s holds the coordinators' state, and cannot be deleted; delete single groups, or reassign its partitions to change its replicas", topic)
	}
	return nil
}

func checkGrowable(topic string) error {
	if IsCoordinatorTopic(topic) {
		return errcode.Errorf(errcode.InvalidTopic,
			"the partition count of %s says where each group or transactional id is stored, and cannot change", topic)
	}
	return nil
}

// keepCompacted returns a topic's own settings as they are to be stored. Those of a coordinator's topic
// always have the policy compact, as retention would delete state that is in use.
func keepCompacted(topic string, settings map[string]string) (map[string]string, error) {
	if !IsCoordinatorTopic(topic) {
		return settings, nil
	}
	kept := map[string]string{"cleanup.policy": "compact"}
	maps.Copy(kept, settings)
	if kept["cleanup.policy"] != "compact" {
		return nil, errcode.Errorf(errcode.InvalidConfig, "%s holds the coordinators' state, so its cleanup.policy must be compact", topic)
	}
	return kept, nil
}
