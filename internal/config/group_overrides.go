package config

const (
	groupSession   = "consumer.session.timeout.ms"
	groupHeartbeat = "consumer.heartbeat.interval.ms"
)

var groupResource = resource{source: SourceGroup, options: groupOptions(), unknown: unknownToGroups, check: checkGroupTimes}

// AlterGroup returns a group's own settings after the changes, in their canonical spelling.
// A refusal is an *errcode.Error with the code InvalidConfig.
func (b *Broker) AlterGroup(overrides map[string]string, changes []Change) (map[string]string, error) {
	return groupResource.alter(b, overrides, changes)
}

// DescribeGroup lists, by name, the settings of a group with those of its own.
func (b *Broker) DescribeGroup(overrides map[string]string) []Entry {
	return groupResource.describe(b, overrides)
}

func groupOptions() (options []option) {
	for _, name := range []string{groupSession, groupHeartbeat} {
		s, _ := findSetting("group." + name)
		options = append(options, s.as(name))
	}
	return options
}

func unknownToGroups(name string, known []string) error {
	return invalidConfig("%s is not a group setting here; there are %s and %s", quote(name), known[0], known[1])
}

func checkGroupTimes(b *Broker, values map[string]value) error {
	for _, bounded := range [...]struct{ name, least, most string }{
		{groupHeartbeat, "group.consumer.min.heartbeat.interval.ms", "group.consumer.max.heartbeat.interval.ms"},
		{groupSession, "group.consumer.min.session.timeout.ms", "group.consumer.max.session.timeout.ms"},
	} {
		if ms, least, most := values[bounded.name].number, b.values[bounded.least].number, b.values[bounded.most].number; ms < least || ms > most {
			return invalidConfig("%s is %d, and must be from %d (%s) to %d (%s)", bounded.name, ms, least, bounded.least, most, bounded.most)
		}
	}
	if session, heartbeat := values[groupSession].number, values[groupHeartbeat].number; session <= heartbeat {
		return invalidConfig("%s (%d) must be above %s (%d)", groupSession, session, groupHeartbeat, heartbeat)
	}
	return nil
}
