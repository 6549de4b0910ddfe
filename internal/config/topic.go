package config

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"millrace/internal/errcode"
)

// Topic holds the settings in force for one topic. A limit that is off is math.MaxInt64.
type Topic struct {
	SegmentBytes         int
	SegmentIndexBytes    int
	IndexIntervalBytes   int
	MaxMessageBytes      int
	SegmentMs            int64
	FlushMessages        int64
	FlushMs              int64
	TimestampBeforeMaxMs int64
	TimestampAfterMaxMs  int64
	LogAppendTime        bool
	MinInsyncReplicas    int
	SegmentJitterMs      int64

	Deletes, Compacts      bool // the parts of cleanup.policy
	RetentionMs            int64
	RetentionBytes         int64
	FileDeleteDelayMs      int64
	DeleteRetentionMs      int64
	MinCompactionLagMs     int64
	MaxCompactionLagMs     int64
	MinCleanableDirtyRatio float64

	Compression                    string // producer, uncompressed, gzip, snappy, lz4 or zstd
	GzipLevel, LZ4Level, ZstdLevel int
}

// Entry describes one setting of a topic.
type Entry struct {
	Name   string
	Value  string
	Source int8
}

// The sources of an Entry, numbered as on the wire.
const (
	SourceTopic   int8 = 1
	SourceBroker  int8 = 4
	SourceDefault int8 = 5
)

// fixedSetting is a Kafka topic setting whose behaviour cannot be chosen here.
type fixedSetting struct {
	name string
	// accepted holds the values that describe what the broker does, the one that it reports first.
	// If there are none, the setting is always refused.
	accepted choice
	reason   string
}

const (
	noTiering      = "there is no tiered storage"
	throttledLater = "throttles are set on an existing topic, with IncrementalAlterConfigs"
)

var fixedSettings = []fixedSetting{
	{"local.retention.bytes", choice{"-2", "-1"}, noTiering},
	{"local.retention.ms", choice{"-2", "-1"}, noTiering},
	{"preallocate", choice{"true"}, "segments are always preallocated"},
	{"remote.storage.enable", choice{"false"}, noTiering},
	{"follower.replication.throttled.replicas", choice{""}, throttledLater},
	{"leader.replication.throttled.replicas", choice{""}, throttledLater},
	{"errors.deadletterqueue.group.enable", choice{"false"}, "there are no share groups"},
	{"max.decompressed.message.bytes", nil, "the limit cannot be set for a topic"},
	{"remote.copy.lag.bytes", nil, noTiering},
	{"remote.copy.lag.ms", nil, noTiering},
	{"remote.log.copy.disable", nil, noTiering},
	{"remote.log.delete.on.disable", nil, noTiering},
}

// Topic returns the broker's defaults with a topic's overrides applied.
// A refusal is an *errcode.Error with the code InvalidConfig.
func (b *Broker) Topic(overrides map[string]string) (Topic, error) {
	parsed := make(map[string]value, len(overrides))
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		v, err := parseOverride(name, overrides[name])
		if err != nil {
			return Topic{}, err
		}
		parsed[name] = v
	}
	var topic Topic
	for _, s := range settings {
		if s.storeTopic == nil {
			continue
		}
		v, overridden := parsed[s.topicName]
		if !overridden {
			v = b.values[s.name]
		}
		s.storeTopic(&topic, v)
	}
	return topic, nil
}

// DescribeTopic lists, by name, the supported topic settings with the values in force under overrides that Topic accepts.
func (b *Broker) DescribeTopic(overrides map[string]string) []Entry {
	var entries []Entry
	for _, s := range settings {
		if s.topicName == "" {
			continue
		}
		v, source := b.values[s.name], SourceDefault
		if v.isGiven() {
			source = SourceBroker
		}
		entries = append(entries, Entry{s.topicName, v.text, source})
	}
	for _, s := range fixedSettings {
		if len(s.accepted) > 0 {
			entries = append(entries, Entry{s.name, s.accepted[0], SourceDefault})
		}
	}
	for i, entry := range entries {
		if text, ok := overrides[entry.Name]; ok {
			if v, err := parseOverride(entry.Name, text); err == nil {
				entries[i] = Entry{entry.Name, v.text, SourceTopic}
			}
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return entries
}

func parseOverride(name, text string) (value, error) {
	// Overrides are stored as given, padding and all.
	if len(text) > math.MaxInt16 {
		return value{}, errcode.Errorf(errcode.InvalidConfig, "the value of %s is longer than %d bytes", quote(name), math.MaxInt16)
	}
	text = trim(text)
	for _, s := range settings {
		if s.topicName == "" || s.topicName != name {
			continue
		}
		v, err := s.kind.parse(text)
		if err != nil {
			return value{}, errcode.Errorf(errcode.InvalidConfig, "%s: %v", name, err)
		}
		return v, nil
	}
	for _, s := range fixedSettings {
		if s.name == name {
			return s.parse(text)
		}
	}
	return value{}, errcode.Errorf(errcode.InvalidConfig, "%s is not a topic setting%s", quote(name), topicSuggestion(name))
}

func (s fixedSetting) parse(text string) (value, error) {
	if len(s.accepted) == 0 {
		return value{}, errcode.Errorf(errcode.InvalidConfig, "%s is not supported: %s; leave it out", s.name, s.reason)
	}
	v, err := s.accepted.parse(text)
	if err != nil {
		return value{}, errcode.Errorf(errcode.InvalidConfig,
			"%s=%s is not supported: %s; leave it out, or write %s", s.name, quote(text), s.reason, s.accepted)
	}
	return v, nil
}

func topicSuggestion(name string) string {
	var names []string
	for _, s := range settings {
		if s.topicName == "" {
			continue
		}
		if s.name == name {
			return "; on a topic it is called " + s.topicName
		}
		names = append(names, s.topicName)
	}
	for _, s := range fixedSettings {
		names = append(names, s.name)
	}
	return suggestion(name, names)
}
