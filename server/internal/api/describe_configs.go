package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/config"
	"millrace/internal/controller"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
)

// Version 1 adds sources and synonyms, and 3 types and documentation.
var describeConfigsAPI = api{
	key: kmsg.DescribeConfigs, minVersion: 0, maxVersion: 4, start: control(answerDescribeConfigs),
	rule: needs(authz.DescribeTopicConfigs, authz.DescribeGroupConfigs, authz.DescribeClusterConfigs).noting("Whichever the resource is; a broker counts as the cluster."),
}

type describedResource = kmsg.DescribeConfigsRequestResource

func answerDescribeConfigs(c *call, request *kmsg.DescribeConfigsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeConfigsResponse)
	snapshot := c.Catalog.Current()
	for _, resource := range mergeRepeats(request.Resources) {
		result := kmsg.DescribeConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		var entries []config.Entry
		err := c.requireOnSettings(kmsg.ACLOperationDescribeConfigs, resourceName{resource.ResourceType, resource.ResourceName})
		if err == nil {
			entries, err = settingsOf(snapshot, resource.ResourceType, resource.ResourceName)
		}
		result.ErrorCode, result.ErrorMessage = describe(err)
		for _, entry := range entries {
			if len(resource.ConfigNames) == 0 || slices.Contains(resource.ConfigNames, entry.Name) {
				result.Configs = append(result.Configs, describedSetting(entry, resource.ResourceType, request))
			}
		}
		response.Resources = append(response.Resources, result)
	}
	return response
}

// mergeRepeats leaves one entry for each resource, so that a few bytes, repeated, cannot ask for a vast response.
func mergeRepeats(resources []describedResource) (merged []describedResource) {
	places := make(map[resourceName]int)
	for _, resource := range resources {
		name := resourceName{resource.ResourceType, resource.ResourceName}
		switch i, seen := places[name]; {
		case !seen:
			places[name], merged = len(merged), append(merged, resource)
		case len(resource.ConfigNames) == 0 || len(merged[i].ConfigNames) == 0:
			merged[i].ConfigNames = nil
		default:
			merged[i].ConfigNames = append(merged[i].ConfigNames, resource.ConfigNames...)
		}
	}
	return merged
}

func settingsOf(s *catalog.Snapshot, kind kmsg.ConfigResourceType, name string) ([]config.Entry, error) {
	switch scope, err := scopeOf(kind); {
	case err != nil:
		return nil, err
	case scope == metadata.BrokerScope:
		return settingsOfBroker(s, name)
	case scope == metadata.GroupScope && name == "":
		return nil, errcode.Errorf(errcode.InvalidRequest, "the request names no group")
	case scope == metadata.GroupScope:
		return s.Settings.DescribeGroup(s.Image.GroupConfig(name)), nil
	}
	if t := s.ByName(name); t != nil {
		return settingsOfTopic(s, t.Topic), nil
	}
	if err := metadata.ValidateTopicName(name); err != nil {
		return nil, err
	}
	return nil, errcode.Errorf(errcode.UnknownTopicOrPartition, "there is no topic %q", name)
}

func settingsOfTopic(s *catalog.Snapshot, topic *metadata.Topic) []config.Entry {
	return config.Storable(s.Settings.DescribeTopicIn(s.Image, topic), s.Image.Level())
}

func settingsOfBroker(s *catalog.Snapshot, name string) ([]config.Entry, error) {
	switch id, err := controller.BrokerNamed(name); {
	case err != nil:
		return nil, err
	case id == metadata.AllBrokers:
		return s.Settings.DescribeCluster(), nil
	case id != s.Self:
		return nil, errcode.Errorf(errcode.InvalidRequest, "this is broker %d; ask broker %d for its own settings", s.Self, id)
	}
	return s.Settings.DescribeIn(s.Image), nil
}

func describedSetting(entry config.Entry, kind kmsg.ConfigResourceType, request *kmsg.DescribeConfigsRequest) kmsg.DescribeConfigsResponseResourceConfig {
	source := entry.Source()
	described := kmsg.DescribeConfigsResponseResourceConfig{
		Name: entry.Name, Value: new(entry.Value), ReadOnly: entry.ReadOnly,
		Source: kmsg.ConfigSource(source), ConfigType: kmsg.ConfigType(entry.Type),
		// Clients of version 0 take whatever is not a default for the topic's own, and write it back as such.
		IsDefault: source == config.SourceDefault || kind == kmsg.ConfigResourceTypeTopic && source != config.SourceTopic,
	}
	if entry.Type == config.TypeString && entry.Value == "" && source == config.SourceDefault {
		described.Value = nil // as for a broker without a rack
	}
	if request.IncludeDocumentation {
		described.Documentation = new(entry.Doc)
	}
	if request.IncludeSynonyms {
		for _, origin := range entry.Origins {
			described.ConfigSynonyms = append(described.ConfigSynonyms, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
				Name: origin.Name, Value: new(origin.Value), Source: kmsg.ConfigSource(origin.Source),
			})
		}
	}
	if entry.Type == config.TypePassword {
		described.IsSensitive, described.Value = true, nil
		for i := range described.ConfigSynonyms {
			described.ConfigSynonyms[i].Value = nil
		}
	}
	return described
}
