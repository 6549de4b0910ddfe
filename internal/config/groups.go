package config

import (
	"math"
	"time"
)

// Groups holds the settings of the group coordinator.
type Groups struct {
	Topic                  InternalTopic
	CommitTimeout          time.Duration
	OffsetRetention        time.Duration
	RetentionCheckInterval time.Duration
	MaxOffsetMetadataBytes int

	Classic  ClassicGroups
	Consumer ConsumerGroups

	// These count what one broker coordinates.
	MaxGroups, MaxMemberBytes, MaxOffsetBytes int64
}

// ClassicGroups holds the settings of the classic group protocol.
type ClassicGroups struct {
	MinSessionTimeout, MaxSessionTimeout time.Duration
	InitialRebalanceDelay                time.Duration
	MaxSize                              int
}

// ConsumerGroups holds the settings of the consumer group protocol.
type ConsumerGroups struct {
	SessionTimeout, MinSessionTimeout, MaxSessionTimeout          time.Duration
	HeartbeatInterval, MinHeartbeatInterval, MaxHeartbeatInterval time.Duration
	MaxSize                                                       int
	Assignors                                                     []string // the first is the default
	// Upgrade and Downgrade let a group with members change from the classic protocol, and to it.
	Upgrade, Downgrade bool
}

// assignorList is a list of at least one assignor.
type assignorList struct{ subset }

func (k assignorList) parse(text string) (value, error) {
	if len(splitList(text)) == 0 {
		return choice(k.subset).parse(text)
	}
	return k.subset.parse(text)
}

var groupSettings = []setting{
	// Offsets.
	{
		name: "offsets.topic.num.partitions", kind: int32From(1, ""), byDefault: "50",
		doc:   "The partition count with which `__consumer_offsets` is created.",
		store: func(b *Broker, v value) { b.Groups.Topic.Partitions = int32(v.number) },
	},
	{
		name: offsetsReplicasSetting, kind: integer{min: 1, max: math.MaxInt16}, byDefault: "1", defaultDoc: replicasByDefault,
		doc:   "The replica count with which `__consumer_offsets` is created." + boundedByDefaultReplicas,
		store: func(b *Broker, v value) { b.Groups.Topic.ReplicationFactor = int16(v.givenNumber()) },
	},
	{
		name: "offsets.topic.segment.bytes", kind: int32From(1<<20, "bytes"), byDefault: "104857600",
		doc:   "The `segment.bytes` with which `__consumer_offsets` is created.",
		store: func(b *Broker, v value) { b.Groups.Topic.SegmentBytes = int(v.number) },
	},
	{
		name: "offsets.commit.timeout.ms", kind: int32From(1, "ms"), byDefault: "5000",
		doc:   "How long a group request waits for the replicas of `__consumer_offsets`.",
		store: func(b *Broker, v value) { b.Groups.CommitTimeout = v.duration() },
	},
	{
		name: "offsets.retention.minutes", kind: int32From(1, "minutes"), byDefault: "10080",
		doc:   "How long a committed offset is kept once no member of its group reads the topic.",
		store: func(b *Broker, v value) { b.Groups.OffsetRetention = v.times(minuteMs).duration() },
	},
	{
		name: "offsets.retention.check.interval.ms", kind: int64From(1, "ms"), byDefault: "600000",
		doc:   "How often expired offsets and unused groups are removed.",
		store: func(b *Broker, v value) { b.Groups.RetentionCheckInterval = v.duration() },
	},
	{
		name: "offset.metadata.max.bytes", kind: int32From(0, "bytes"), byDefault: "4096",
		doc:   "The longest text that may be committed with an offset.",
		store: func(b *Broker, v value) { b.Groups.MaxOffsetMetadataBytes = int(v.number) },
	},

	// The classic protocol.
	{
		name: "group.min.session.timeout.ms", kind: int32From(0, "ms"), byDefault: "6000", notAbove: "group.max.session.timeout.ms",
		doc:   "The shortest session timeout that a classic member may ask for.",
		store: func(b *Broker, v value) { b.Groups.Classic.MinSessionTimeout = v.duration() },
	},
	{
		name: "group.max.session.timeout.ms", kind: int32From(0, "ms"), byDefault: "1800000",
		doc:   "The longest session timeout that a classic member may ask for.",
		store: func(b *Broker, v value) { b.Groups.Classic.MaxSessionTimeout = v.duration() },
	},
	{
		name: "group.initial.rebalance.delay.ms", kind: int32From(0, "ms"), byDefault: "3000",
		doc:   "How long an empty classic group waits for further members before its first rebalance.",
		store: func(b *Broker, v value) { b.Groups.Classic.InitialRebalanceDelay = v.duration() },
	},
	{
		name: "group.max.size", kind: int32From(1, ""), byDefault: "2147483647",
		doc:   "The most members of a classic group.",
		store: func(b *Broker, v value) { b.Groups.Classic.MaxSize = int(v.number) },
	},

	// The consumer protocol.
	{
		name: "group.consumer.session.timeout.ms", kind: int32From(1, "ms"), byDefault: "45000", notAbove: "group.consumer.max.session.timeout.ms",
		doc:   "How long a member of the consumer protocol may be silent.",
		store: func(b *Broker, v value) { b.Groups.Consumer.SessionTimeout = v.duration() },
	},
	{
		name: "group.consumer.min.session.timeout.ms", kind: int32From(1, "ms"), byDefault: "45000", notAbove: "group.consumer.session.timeout.ms",
		doc:   "The least `consumer.session.timeout.ms` that a group may be given.",
		store: func(b *Broker, v value) { b.Groups.Consumer.MinSessionTimeout = v.duration() },
	},
	{
		name: "group.consumer.max.session.timeout.ms", kind: int32From(1, "ms"), byDefault: "60000",
		doc:   "The most `consumer.session.timeout.ms` that a group may be given.",
		store: func(b *Broker, v value) { b.Groups.Consumer.MaxSessionTimeout = v.duration() },
	},
	{
		name: "group.consumer.heartbeat.interval.ms", kind: int32From(1, "ms"), byDefault: "5000", notAbove: "group.consumer.max.heartbeat.interval.ms",
		doc:   "How often a member of the consumer protocol is told to send a heartbeat.",
		store: func(b *Broker, v value) { b.Groups.Consumer.HeartbeatInterval = v.duration() },
	},
	{
		name: "group.consumer.min.heartbeat.interval.ms", kind: int32From(1, "ms"), byDefault: "5000", notAbove: "group.consumer.heartbeat.interval.ms",
		doc:   "The least `consumer.heartbeat.interval.ms` that a group may be given.",
		store: func(b *Broker, v value) { b.Groups.Consumer.MinHeartbeatInterval = v.duration() },
	},
	{
		name: "group.consumer.max.heartbeat.interval.ms", kind: int32From(1, "ms"), byDefault: "15000",
		doc:   "The most `consumer.heartbeat.interval.ms` that a group may be given.",
		store: func(b *Broker, v value) { b.Groups.Consumer.MaxHeartbeatInterval = v.duration() },
	},
	{
		name: "group.consumer.max.size", kind: int32From(1, ""), byDefault: "2147483647",
		doc:   "The most members of a group of the consumer protocol.",
		store: func(b *Broker, v value) { b.Groups.Consumer.MaxSize = int(v.number) },
	},
	{
		name: "group.consumer.assignors", kind: assignorList{subset{"uniform", "range"}}, byDefault: "uniform,range",
		doc:   "The assignors that members may ask for. The first is the default.",
		store: func(b *Broker, v value) { b.Groups.Consumer.Assignors = v.items() },
	},
	{
		name: "group.consumer.migration.policy", kind: choice{"bidirectional", "upgrade", "downgrade", "disabled"}, byDefault: "bidirectional",
		doc: "Which way a group with members may change its protocol. `upgrade` is from classic to consumer.",
		store: func(b *Broker, v value) {
			b.Groups.Consumer.Upgrade = v.text == "bidirectional" || v.text == "upgrade"
			b.Groups.Consumer.Downgrade = v.text == "bidirectional" || v.text == "downgrade"
		},
	},

	// Memory.
	{
		name: "max.groups.per.broker", kind: int32From(1, ""), byDefault: "100000",
		doc:   "How many groups a broker coordinates before it refuses new ones. Not a Kafka setting.",
		store: func(b *Broker, v value) { b.Groups.MaxGroups = v.number },
	},
	{
		name: "max.group.member.bytes.per.broker", kind: int64From(1, "bytes"), byDefault: "268435456",
		doc:   "The memory for the members of those groups, with their subscriptions and assignments. Not a Kafka setting.",
		store: func(b *Broker, v value) { b.Groups.MaxMemberBytes = v.number },
	},
	{
		name: "max.group.offset.bytes.per.broker", kind: int64From(1, "bytes"), byDefault: "1073741824",
		doc:   "The memory for the committed offsets of those groups. Not a Kafka setting.",
		store: func(b *Broker, v value) { b.Groups.MaxOffsetBytes = v.number },
	},
}
