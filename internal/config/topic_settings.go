package config

import (
	"math"
	"slices"

	"millrace/internal/state/metadata"
)

// topicSettings are the defaults for topics.
var topicSettings = []setting{
	{
		name: "log.cleanup.policy", topicName: "cleanup.policy", kind: subset{"compact", "delete"}, byDefault: "delete",
		doc: "`delete` removes old segments, and `compact` keeps each key's latest record. With neither, all is kept.",
		storeTopic: func(t *Topic, v value) {
			t.Deletes, t.Compacts = slices.Contains(v.items(), "delete"), slices.Contains(v.items(), "compact")
		},
	},
	{
		name: "log.retention.ms", synonyms: []synonym{{"log.retention.minutes", minuteMs}, {"log.retention.hours", hourMs}},
		topicName: "retention.ms", kind: int64From(-1, "ms"), byDefault: "604800000",
		doc:        "How old a segment's newest record gets before the segment is deleted. -1 means no limit.",
		storeTopic: func(t *Topic, v value) { t.RetentionMs = v.limit() },
	},
	{
		name: "log.retention.bytes", topicName: "retention.bytes", kind: int64From(math.MinInt64, "bytes"), byDefault: "-1",
		doc:        "The size down to which a partition's oldest segments are deleted. A negative value means no limit.",
		storeTopic: func(t *Topic, v value) { t.RetentionBytes = v.limit() },
	},
	{
		name: "log.segment.delete.delay.ms", topicName: "file.delete.delay.ms", kind: int64From(0, "ms"), byDefault: "60000",
		doc:        "How long a deleted segment's files stay on disk.",
		storeTopic: func(t *Topic, v value) { t.FileDeleteDelayMs = v.number },
	},
	{
		name: "log.cleaner.delete.retention.ms", topicName: "delete.retention.ms", kind: int64From(0, "ms"), byDefault: "86400000",
		doc:        "How long a tombstone stays after compaction has first reached it.",
		storeTopic: func(t *Topic, v value) { t.DeleteRetentionMs = v.number },
	},
	{
		name: "log.cleaner.min.compaction.lag.ms", topicName: "min.compaction.lag.ms", kind: int64From(0, "ms"), byDefault: "0",
		notAbove:   "log.cleaner.max.compaction.lag.ms",
		doc:        "How long a record is safe from compaction.",
		storeTopic: func(t *Topic, v value) { t.MinCompactionLagMs = v.number },
	},
	{
		name: "log.cleaner.max.compaction.lag.ms", topicName: "max.compaction.lag.ms", kind: int64From(1, "ms"), byDefault: unlimited,
		doc:        "How old a record gets before its partition is compacted, whatever the dirty ratio.",
		storeTopic: func(t *Topic, v value) { t.MaxCompactionLagMs = v.number },
	},
	{
		name: "log.cleaner.min.cleanable.ratio", topicName: "min.cleanable.dirty.ratio", kind: decimal{max: 1}, byDefault: "0.5",
		doc:        "The share of a partition's bytes that must be uncompacted before it is compacted.",
		storeTopic: func(t *Topic, v value) { t.MinCleanableDirtyRatio = v.decimal },
	},
	{
		name: "compression.type", topicName: "compression.type",
		kind: choice{"producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"}, byDefault: "producer",
		doc:        "The codec of stored batches. `producer` stores each as it was sent.",
		storeTopic: func(t *Topic, v value) { t.Compression = v.text },
	},
	{
		name: "compression.gzip.level", topicName: "compression.gzip.level", kind: gzipLevel{integer{min: -1, max: 9}}, byDefault: "-1",
		doc:        "The level at which the broker compresses with gzip. -1 is the codec's default.",
		storeTopic: func(t *Topic, v value) { t.GzipLevel = int(v.number) },
	},
	{
		name: "compression.lz4.level", topicName: "compression.lz4.level", kind: integer{min: 1, max: 17}, byDefault: "9",
		doc:        "The level at which the broker compresses with lz4.",
		storeTopic: func(t *Topic, v value) { t.LZ4Level = int(v.number) },
	},
	{
		name: "compression.zstd.level", topicName: "compression.zstd.level", kind: integer{min: -1 << 17, max: 22}, byDefault: "3",
		doc:        "The level at which the broker compresses with zstd.",
		storeTopic: func(t *Topic, v value) { t.ZstdLevel = int(v.number) },
	},
	{
		name: "log.segment.bytes", topicName: "segment.bytes", kind: int32From(1<<20, "bytes"), byDefault: "1073741824",
		doc:        "The size at which a segment rolls.",
		storeTopic: func(t *Topic, v value) { t.SegmentBytes = int(v.number) },
	},
	{
		name: "log.roll.ms", synonyms: []synonym{{"log.roll.hours", hourMs}}, topicName: "segment.ms",
		kind: int64From(1, "ms"), byDefault: "604800000",
		doc:        "The age at which an append rolls a segment.",
		storeTopic: func(t *Topic, v value) { t.SegmentMs = v.number },
	},
	{
		name: "log.roll.jitter.ms", synonyms: []synonym{{"log.roll.jitter.hours", hourMs}}, topicName: "segment.jitter.ms",
		kind: int64From(0, "ms"), byDefault: "0",
		doc:        "The most that is taken at random off `segment.ms`, so that partitions do not roll together.",
		storeTopic: func(t *Topic, v value) { t.SegmentJitterMs = v.number },
	},
	{
		name: "log.index.size.max.bytes", topicName: "segment.index.bytes", kind: int32From(4, "bytes"), byDefault: "10485760",
		doc:        "The largest index file. A full index rolls its segment.",
		storeTopic: func(t *Topic, v value) { t.SegmentIndexBytes = int(v.number) },
	},
	{
		name: "log.index.interval.bytes", topicName: "index.interval.bytes", kind: int32From(0, "bytes"), byDefault: "4096",
		doc:        "How much log lies between two index entries.",
		storeTopic: func(t *Topic, v value) { t.IndexIntervalBytes = int(v.number) },
	},
	{
		name: "message.max.bytes", topicName: "max.message.bytes", kind: int32From(0, "bytes"), byDefault: "1048588",
		doc:        "The largest record batch, as sent. The limits on requests [follow it](limits.md#large-records).",
		storeTopic: func(t *Topic, v value) { t.MaxMessageBytes = int(v.number) },
	},
	{
		name: "max.decompressed.message.bytes", topicName: "max.decompressed.message.bytes",
		kind: integer{1, longestJavaArray, "bytes"}, byDefault: "2147483639",
		doc: "The largest record in a compressed batch, once decompressed. The [limit on the whole batch](limits.md#large-records) holds too.",
		storeTopic: func(t *Topic, v value) {
			if v.number < longestJavaArray {
				t.MaxDecompressedBytes = int(v.number)
			}
		},
	},
	{
		name: "log.write.caching", topicName: "write.caching", kind: boolean, byDefault: "false",
		doc: "Whether acks=all is answered, and records are shown, before they are [on disk](storage.md#durability). " +
			"That is how Kafka works, and a power cut can then lose them. If the topic has no value, each replica follows its own broker's default, " +
			"and DescribeConfigs shows that of the broker that answers. Not a Kafka setting.",
		storeTopic: func(t *Topic, v value) { t.WriteCaching = v.isTrue() },
	},
	{
		name: "log.flush.interval.messages", topicName: "flush.messages", kind: int64From(1, "records"), byDefault: unlimited,
		doc:        "How many unsynced records force a sync. 1 syncs before every acknowledgement, even with acks=1 or `write.caching`.",
		storeTopic: func(t *Topic, v value) { t.FlushMessages = v.number },
	},
	{
		name: "log.flush.interval.ms", synonyms: []synonym{{name: "log.flush.scheduler.interval.ms"}}, topicName: "flush.ms",
		kind: int64From(0, "ms"), byDefault: unlimited,
		doc:        "How long a record may stay unsynced under `write.caching`.",
		storeTopic: func(t *Topic, v value) { t.FlushMs = v.number },
	},
	{
		name: "log.message.timestamp.type", topicName: "message.timestamp.type",
		kind: choice{"CreateTime", "LogAppendTime"}, byDefault: "CreateTime",
		doc:        "Whether records carry the producer's time or the broker's.",
		storeTopic: func(t *Topic, v value) { t.LogAppendTime = v.text == "LogAppendTime" },
	},
	{
		name: "log.message.timestamp.before.max.ms", topicName: "message.timestamp.before.max.ms",
		kind: int64From(0, "ms"), byDefault: unlimited,
		doc:        "How far a producer's timestamp may lie behind the broker's clock.",
		storeTopic: func(t *Topic, v value) { t.TimestampBeforeMaxMs = v.number },
	},
	{
		name: "log.message.timestamp.after.max.ms", topicName: "message.timestamp.after.max.ms",
		kind: int64From(0, "ms"), byDefault: "3600000",
		doc:        "How far a producer's timestamp may lie ahead of the broker's clock.",
		storeTopic: func(t *Topic, v value) { t.TimestampAfterMaxMs = v.number },
	},
	{
		name: minISRSetting, topicName: minISRSetting, kind: int32From(1, ""), byDefault: "1",
		defaultDoc: "`2` with [three replicas or more](cluster.md#replicas-by-default), else `1`",
		doc:        "The in-sync replicas that acks=all needs. As in Kafka, never more than the partition's replica count.",
		store:      func(b *Broker, v value) { b.MinInsyncReplicas = int32(v.givenNumber()) },
	},
	{
		name: "unclean.leader.election.enable", topicName: "unclean.leader.election.enable", kind: boolean, byDefault: "false",
		doc:   "Whether a replica that may lack acknowledged records leads when no other can.",
		store: func(b *Broker, v value) { b.UncleanElection = v.isTrue() },
	},
}

// longestJavaArray is how Kafka says that a size has no limit.
const longestJavaArray = math.MaxInt32 - 8

// topicOnlyOptions have no default among the broker's settings.
var topicOnlyOptions = append([]option{
	{name: metadata.LeaderThrottledReplicas, kind: replicaList{}, doc: "The replicas that `leader.replication.throttled.rate` holds back when they lead."},
	{name: metadata.FollowerThrottledReplicas, kind: replicaList{}, doc: "The replicas that `follower.replication.throttled.rate` holds back when they follow."},
	fixedOption("errors.deadletterqueue.group.enable", TypeBoolean, "there are no share groups", "false"),
	{name: "preallocate", kind: boolean, byDefault: "true", doc: "Either is taken. Segments get their space in steps as they grow, and give back what is left when they roll."},
}, tieringOptions...)

func fixedOption(name string, typ Type, reason string, accepted ...string) option {
	return option{name: name, kind: fixed{accepted, typ, reason}, byDefault: accepted[0], doc: "Fixed, as " + reason + "."}
}
