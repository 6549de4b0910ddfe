package config

import (
	"cmp"
	"slices"
)

// Topic holds the settings in force for one topic. A limit that is off is math.MaxInt64.
type Topic struct {
	SegmentBytes         int
	SegmentIndexBytes    int
	IndexIntervalBytes   int
	MaxMessageBytes      int
	MaxDecompressedBytes int // of one record; 0 for no limit
	SegmentMs            int64
	WriteCaching         bool
	FlushMessages        int64
	FlushMs              int64
	TimestampBeforeMaxMs int64
	TimestampAfterMaxMs  int64
	LogAppendTime        bool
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

// Topic returns the broker's defaults with a topic's overrides applied.
// A refusal is an *errcode.Error with the code InvalidConfig.
func (b *Broker) Topic(overrides map[string]string) (Topic, error) {
	values, err := topicResource.resolve(b, overrides)
	if err != nil {
		return Topic{}, err
	}
	var topic Topic
	for _, s := range settings {
		if s.storeTopic != nil {
			s.storeTopic(&topic, values[s.topicName])
		}
	}
	// A default may have moved past an override since that was checked. The promise to keep records wins.
	topic.MaxCompactionLagMs = max(topic.MaxCompactionLagMs, topic.MinCompactionLagMs)
	return topic, nil
}

// AlterTopic returns a topic's overrides after the changes, in their canonical spelling.
// A refusal is an *errcode.Error with the code InvalidConfig.
func (b *Broker) AlterTopic(overrides map[string]string, changes []Change) (map[string]string, error) {
	return topicResource.alter(b, overrides, changes)
}

// DescribeTopic lists, by name, the settings of a topic with those overrides.
func (b *Broker) DescribeTopic(overrides map[string]string) []Entry {
	return topicResource.describe(b, overrides)
}

var topicResource = resource{source: SourceTopic, options: topicOptions(), unknown: unknownToTopics, check: checkTopic}

func topicOptions() []option {
	options := slices.Clone(topicOnlyOptions)
	for _, s := range settings {
		if s.topicName != "" {
			options = append(options, s.as(s.topicName))
		}
	}
	return options
}

func checkTopic(_ *Broker, values map[string]value) error {
	return cmp.Or(checkCompactionLags(values), checkLocalRetention(values))
}

func checkCompactionLags(values map[string]value) error {
	least, most := values["min.compaction.lag.ms"], values["max.compaction.lag.ms"]
	topicSetsEither := least.overrides || most.overrides
	if least.number > most.number && topicSetsEither {
		return invalidConfig("min.compaction.lag.ms (%d) is above max.compaction.lag.ms (%d)", least.number, most.number)
	}
	return nil
}

func unknownToTopics(name string, known []string) error {
	hint := suggestion(name, known)
	if s, found := findSetting(name); found && s.topicName != "" {
		hint = "; on a topic it is called " + s.topicName
	}
	return invalidConfig("%s is not a topic setting%s", quote(name), hint)
}
