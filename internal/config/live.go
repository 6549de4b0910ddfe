package config

import (
	"maps"

	"millrace/internal/kafka/errcode"
)

// With returns the settings in force on a broker that started with b, given what has since been set for the
// whole cluster and for that broker. The maps are kept, and must not change.
func (b *Broker) With(forCluster, forBroker map[string]string) *Broker {
	live := *b
	live.values, live.forCluster, live.forBroker = maps.Clone(b.values), forCluster, forBroker
	live.loaded = b
	for _, stored := range [...]map[string]string{forCluster, forBroker} {
		for name, text := range stored {
			// What only a newer release knows is left to the nodes that run it.
			if s, found := findSetting(name); found && s.isLive() {
				if v, err := s.kind.parse(text); err == nil {
					live.keep(s, v)
				}
			}
		}
	}
	return &live
}

// AlterCluster returns the cluster's defaults after the changes, in their canonical spelling. They must suit
// what each broker has of its own. b is as loaded. A refusal is an *errcode.Error.
func (b *Broker) AlterCluster(forCluster map[string]string, forBrokers map[int32]map[string]string, changes []Change) (map[string]string, error) {
	altered, err := edit(forCluster, changes, b.With(forCluster, nil).outcome)
	if err != nil {
		return nil, err
	}
	if err := b.With(altered, nil).checkLiveOrder(); err != nil {
		return nil, err
	}
	for id, forBroker := range forBrokers {
		if err := b.With(altered, forBroker).checkLiveOrder(); err != nil {
			return nil, invalidConfig("on broker %d, %v", id, err)
		}
	}
	return altered, nil
}

// AlterBroker is AlterCluster for the settings of one broker.
func (b *Broker) AlterBroker(forCluster, forBroker map[string]string, changes []Change) (map[string]string, error) {
	altered, err := edit(forBroker, changes, b.With(forCluster, forBroker).outcome)
	if err != nil {
		return nil, err
	}
	// All must agree on when a record is committed, or the ELR could name a replica that lacks one.
	if _, set := altered[minISRSetting]; set {
		return nil, invalidConfig("min.insync.replicas cannot be set for one broker; set it for a topic, or as the cluster's default")
	}
	return altered, b.With(forCluster, altered).checkLiveOrder()
}

// outcome gives most refusals InvalidRequest, as Kafka does for a broker's settings.
func (b *Broker) outcome(change Change) (string, error) {
	refuse := func(format string, args ...any) (string, error) {
		return "", errcode.Errorf(errcode.InvalidRequest, format, args...)
	}
	s, found := findSetting(change.Name)
	switch {
	case !found && isKnown(change.Name):
		return refuse("%s is a setting of Kafka's that has no effect here", quote(change.Name))
	case !found:
		return "", invalidConfig("%s is not a broker setting%s", quote(change.Name), brokerSuggestion(change.Name))
	case !s.isLive():
		return refuse("%s cannot change while the broker runs; change it in the broker's configuration, and restart", change.Name)
	case s.name != change.Name:
		return refuse("%s cannot change while the broker runs; set %s instead", change.Name, s.name)
	default:
		return change.of(b.values[s.name].text, s.kind, errcode.InvalidRequest)
	}
}

func (b *Broker) checkLiveOrder() error {
	for _, s := range settings {
		if low, high := b.values[s.name], b.values[s.notAbove]; s.notAbove != "" && low.number > high.number {
			return invalidConfig("%s (%d) would be above %s (%d)", s.name, low.number, s.notAbove, high.number)
		}
	}
	return nil
}
