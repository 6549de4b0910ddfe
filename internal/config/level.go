package config

import (
	"maps"
	"slices"

	"millrace/internal/state/metadata"
)

// levelOneValues has the settings of which nodes of feature level 1 know only some values, or none.
// Such a node stops applying metadata at a topic with any other.
var levelOneValues = map[string][]string{
	"local.retention.bytes":          {"-2", "-1"},
	"local.retention.ms":             {"-2", "-1"},
	"log.write.caching":              nil,
	"max.decompressed.message.bytes": nil,
	"preallocate":                    {"true"},
	"remote.copy.lag.bytes":          nil,
	"remote.copy.lag.ms":             nil,
	"remote.log.copy.disable":        {"false"},
	"remote.log.delete.on.disable":   {"false"},
	"write.caching":                  nil,
}

// levelOf returns the feature level from which a topic's or a broker's setting may be stored with that canonical value.
func levelOf(name, text string) metadata.Level {
	if known, isRestricted := levelOneValues[name]; isRestricted && !slices.Contains(known, text) {
		return metadata.Level2
	}
	return metadata.Level1
}

// CheckLevel returns an *errcode.Error if the cluster's feature level is too low to store a topic's or a broker's settings.
func CheckLevel(image *metadata.Image, stored map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		if err := image.Require(levelOf(name, stored[name]), name+"="+stored[name]); err != nil {
			return err
		}
	}
	return nil
}

// Storable drops the entries that cannot be stored at a feature level. Tools copy a topic by sending back its description.
func Storable(entries []Entry, level metadata.Level) []Entry {
	return slices.DeleteFunc(entries, func(e Entry) bool { return levelOf(e.Name, e.Value) > level })
}
