package metadata

import (
	"maps"
	"slices"

	"millrace/internal/kafka/errcode"
	"millrace/internal/sys/invariants"
)

// AllBrokers stands for the cluster's defaults, which hold on every broker that has no value of its own.
const AllBrokers = -1

// The settings that bear on elections. They have the same names on a topic and on a broker.
const (
	minISRSetting  = "min.insync.replicas"
	uncleanSetting = "unclean.leader.election.enable"
)

// configs holds the settings of brokers or of groups. Nobody in it has none.
type configs[Owner comparable] map[Owner]map[string]string

func (c configs[Owner]) clone() configs[Owner] {
	copied := make(configs[Owner], len(c))
	maps.Copy(copied, c)
	return copied
}

func (c configs[Owner]) put(owner Owner, config map[string]string) {
	c[owner] = config
	if len(config) == 0 {
		delete(c, owner)
	}
}

// BrokerConfig returns what has been set at run time for a broker, or for AllBrokers.
func (im *Image) BrokerConfig(id int32) map[string]string { return im.brokerConfigs[id] }

// GroupConfig returns a group's own settings, in their canonical spelling. The group need not exist.
func (im *Image) GroupConfig(id string) map[string]string { return im.groupConfigs[id] }

// ConfiguredGroups returns the ids of the groups that have settings of their own, in order.
func (im *Image) ConfiguredGroups() []string { return slices.Sorted(maps.Keys(im.groupConfigs)) }

// firstSet returns a setting from the first of the configs that has it.
func firstSet(name string, levels ...map[string]string) (text string, set bool) {
	for _, config := range levels {
		text, set = config[name]
		if set {
			break
		}
	}
	return text, set
}

// allowsUnclean lets no single broker's default decide that records may be lost.
func (im *Image) allowsUnclean(t *Topic) bool {
	forbids := func(b Broker) bool {
		if text, set := firstSet(uncleanSetting, t.Config, im.BrokerConfig(b.ID), im.BrokerConfig(AllBrokers)); set {
			return text != "true"
		}
		return !b.UncleanElection
	}
	return len(im.brokers) > 0 && !slices.ContainsFunc(im.brokers, forbids)
}

// Scope is the kind of thing that has settings.
type Scope int8

// The scopes. These numbers are stored.
const (
	TopicScope Scope = iota
	BrokerScope
	GroupScope
)

// ConfigChange replaces all the settings of one topic, broker or group.
type ConfigChange struct {
	Scope  Scope
	Topic  TopicID
	Broker int32 // or AllBrokers
	Group  string

	Before, After map[string]string
	// Beside holds the settings of brokers, or of AllBrokers, that After has been checked against.
	Beside map[int32]map[string]string
}

// Configure changes settings, and holds the elections that follow. Each change succeeds or fails by itself.
//
// Only a proposer knows which settings are valid. So a change is refused with InvalidUpdateVersion
// unless the settings are still those from which it was planned, and is then to be planned again.
type Configure struct{ Changes []ConfigChange }

func (c Configure) apply(next *Image) Outcome {
	errs := make([]error, len(c.Changes))
	next.topics, next.brokerConfigs = next.topics.clone(), next.brokerConfigs.clone()
	if c.touches(GroupScope) {
		next.groupConfigs = next.groupConfigs.clone()
	}
	for i, change := range c.Changes {
		errs[i] = change.apply(next)
	}
	next.topics.seal()
	if c.touches(BrokerScope) {
		next.settleAll(func(*Partition) {})
	} else {
		c.settleTopics(next)
	}
	return Outcome{Errors: errs}
}

func (c Configure) touches(scope Scope) bool {
	return slices.ContainsFunc(c.Changes, func(change ConfigChange) bool { return change.Scope == scope })
}

// settleTopics settles the topics that the command names. The first release settles all, which
// comes to the same, because every command leaves every partition settled.
func (c Configure) settleTopics(next *Image) {
	d, settled := newDraft(next), map[*Topic]bool{}
	for _, change := range c.Changes {
		if t := next.TopicByID(change.Topic); t != nil && !settled[t] {
			settled[t] = true
			d.settle(t, func(PartitionID, *Partition) {})
		}
	}
	d.commit()
	if invariants.Enabled {
		next.checkSettled()
	}
}

func (c ConfigChange) apply(next *Image) error {
	var current map[string]string
	switch c.Scope {
	case TopicScope:
		topic := next.TopicByID(c.Topic)
		if topic == nil {
			return errcode.Errorf(errcode.UnknownTopicOrPartition, "the topic has been deleted")
		}
		current = topic.Config
	case BrokerScope:
		current = next.BrokerConfig(c.Broker)
	case GroupScope:
		current = next.GroupConfig(c.Group)
	}
	switch {
	case maps.Equal(current, c.After):
		return nil
	case !maps.Equal(current, c.Before) || !next.hasBrokerConfigs(c.Beside):
		return errcode.Errorf(errcode.InvalidUpdateVersion, "another request has meanwhile changed these settings")
	}
	return c.store(next)
}

func (im *Image) hasBrokerConfigs(expected map[int32]map[string]string) bool {
	for id, config := range expected {
		if !maps.Equal(im.BrokerConfig(id), config) {
			return false
		}
	}
	return true
}

func (c ConfigChange) store(next *Image) error {
	switch c.Scope {
	case TopicScope:
		if err := next.topics.checkConfigRoom(configBytes(c.After) - configBytes(c.Before)); err != nil {
			return err
		}
		topic := *next.TopicByID(c.Topic)
		topic.configure(c.After)
		next.topics.put(&topic)
	case BrokerScope:
		next.brokerConfigs.put(c.Broker, c.After)
	case GroupScope:
		if len(c.Before) == 0 && len(next.groupConfigs) >= MaxConfiguredGroups {
			return errcode.Errorf(errcode.PolicyViolation, "at most %d groups can have settings of their own; delete those of another group", MaxConfiguredGroups)
		}
		next.groupConfigs.put(c.Group, c.After)
	}
	return nil
}
