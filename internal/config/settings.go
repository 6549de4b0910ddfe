package config

import (
	"math"
	"slices"
	"time"
)

// setting declares a broker setting that is honoured.
type setting struct {
	name      string
	synonyms  []synonym // consulted in order when name is not given
	kind      kind
	byDefault string
	// defaultDoc, if not empty, describes a default that follows from the cluster. byDefault is then that of a lone broker.
	defaultDoc string
	notAbove   string // the name of an integer setting that this one may not exceed
	doc        string
	scope      scope
	// live lets a setting change at run time, as the defaults for topics all can. Its users read it from Broker.With.
	live  bool
	store func(*Broker, value) // nil if the value is only used together with others

	// A default for topics also has the name under which a topic overrides it.
	topicName  string
	storeTopic func(*Topic, value) // nil if only the controller acts on it
}

// synonym is another name for a setting. Its values are multiplied by factor, if it has one.
type synonym struct {
	name   string
	factor int64
}

func (s setting) names() []synonym { return append([]synonym{{name: s.name}}, s.synonyms...) }

func (s setting) isLive() bool { return s.live || s.topicName != "" }

// findSetting returns the setting that has a name as its own or as a synonym.
func findSetting(name string) (setting, bool) {
	for _, s := range settings {
		if s.name == name || slices.ContainsFunc(s.synonyms, func(other synonym) bool { return other.name == name }) {
			return s, true
		}
	}
	return setting{}, false
}

// findTopicDefault returns the setting that topics override under a name.
func findTopicDefault(topicName string) (setting, bool) {
	for _, s := range settings {
		if s.topicName != "" && s.topicName == topicName {
			return s, true
		}
	}
	return setting{}, false
}

const (
	unlimited        = "9223372036854775807"
	unlimitedDecimal = "1.7976931348623157E308"
	minuteMs         = 60 * 1000
	hourMs           = 60 * minuteMs

	rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
)

var settings = slices.Concat(brokerSettings, tlsSettings, cleanerSettings, scrubSettings, topicSettings, groupSettings, transactionSettings,
	saslSettings, limitSettings, authorizerSettings, quotaSettings)

var brokerSettings = []setting{
	// The node.
	{
		name: "node.id", synonyms: []synonym{{name: "broker.id"}}, kind: int32From(0, ""), byDefault: "1",
		doc:   "The id of this node. A data folder belongs to one id for good.",
		store: func(b *Broker, v value) { b.NodeID = int32(v.number) },
	},
	{
		name: "process.roles", kind: freeText("list of roles"), byDefault: "broker,controller",
		doc: "`broker` stores partitions, `controller` keeps the metadata log. One or both.",
	},
	{
		name: "broker.rack", kind: freeText("text"),
		doc:   "The rack of this broker. A partition's replicas are spread over racks.",
		store: func(b *Broker, v value) { b.Rack = v.text },
	},
	{
		name: "controller.quorum.voters", kind: freeText("list of id@host:port"),
		doc: "The controllers. When all of them have started with empty folders, they found a cluster.",
	},
	{
		name: "controller.quorum.bootstrap.servers", kind: freeText("list of host:port"),
		doc: "The same without ids, used if `controller.quorum.voters` is empty. A new controller joins the cluster that it finds there as an observer.",
	},
	{
		name: "engine.cpus", kind: freeText("CPU list, such as 0,2-3"),
		doc: "The CPUs that get a pinned thread. Empty means all that the process may use. Not a Kafka setting.",
	},

	// The cluster.
	{
		name: "feature.level.limit", kind: integer{1, math.MaxInt16, ""}, byDefault: "32767",
		doc:   "The highest [feature level](operations.md#keeping-a-way-back) that this node announces, if its release has it. The cluster's level rises no higher. Not a Kafka setting.",
		store: func(b *Broker, v value) { b.FeatureLevelLimit = int16(v.number) },
	},
	{
		name: "controller.quorum.fetch.timeout.ms", kind: int32From(100, "ms"), byDefault: "2000",
		doc:   "How long the quorum's leader may be silent before another is elected. One whose port refuses connections is replaced at once.",
		store: func(b *Broker, v value) { b.QuorumTimeout = v.duration() },
	},
	{
		name: "broker.heartbeat.interval.ms", kind: int32From(1, "ms"), byDefault: "250",
		doc:   "How often a broker reports to the active controller. Kafka's default is 2000.",
		store: func(b *Broker, v value) { b.HeartbeatInterval = v.duration() },
	},
	{
		name: "broker.session.timeout.ms", kind: int32From(1, "ms"), byDefault: "2000",
		doc:   "How long the active controller lets a broker be silent before fencing it. One whose port refuses connections is fenced sooner. Kafka's default is 9000.",
		store: func(b *Broker, v value) { b.SessionTimeout = v.duration() },
	},
	{
		name: "controlled.shutdown.enable", kind: boolean, byDefault: "true",
		doc:   "Whether a stopping broker first hands its partitions to other leaders.",
		store: func(b *Broker, v value) { b.ControlledShutdown = v.isTrue() },
	},
	{
		name: "auto.leader.rebalance.enable", kind: boolean, byDefault: "true",
		doc:   "Whether leadership returns by itself to each partition's first replica.",
		store: func(b *Broker, v value) { b.AutoLeaderRebalance = v.isTrue() },
	},
	{
		name: "leader.imbalance.check.interval.seconds", kind: int32From(1, "seconds"), byDefault: "300",
		doc:   "How often the active controller looks for leadership to return.",
		store: func(b *Broker, v value) { b.LeaderRebalanceInterval = time.Duration(v.number) * time.Second },
	},

	// Replication.
	{
		name: "inter.broker.listener.name", kind: freeText("name"),
		doc: "The listener on which followers reach leaders. Empty means PLAINTEXT, or the first listener if none has that name.",
	},
	{
		name: "security.inter.broker.protocol", kind: protocolNames, byDefault: "PLAINTEXT",
		doc: "Another way to give `inter.broker.listener.name`, for a listener that is named after its protocol.",
	},
	{
		name: "replica.lag.time.max.ms", kind: int64From(1, "ms"), byDefault: "30000",
		doc:   "How long a follower may stay behind before it leaves the ISR.",
		store: func(b *Broker, v value) { b.ReplicaLagTimeMax = v.duration() },
	},
	{
		name: "replica.fetch.wait.max.ms", kind: int32From(0, "ms"), byDefault: "500",
		doc:   "How long a follower's fetch waits for records.",
		store: func(b *Broker, v value) { b.ReplicaFetchWaitMax = v.duration() },
	},
	{
		name: "replica.fetch.backoff.ms", kind: int32From(0, "ms"), byDefault: "50",
		doc:   "How long a follower waits after a failed fetch. Kafka's default is 1000.",
		store: func(b *Broker, v value) { b.ReplicaFetchBackoff = v.duration() },
	},
	{
		name: "replica.fetch.min.bytes", kind: int32From(0, "bytes"), byDefault: "1",
		doc:   "How much a follower's fetch waits for.",
		store: func(b *Broker, v value) { b.ReplicaFetchMinBytes = int32(v.number) },
	},
	{
		name: "replica.fetch.max.bytes", kind: int32From(0, "bytes"), byDefault: "1048576",
		doc:   "The most that a follower fetches of one partition at a time. A larger first batch is still sent whole.",
		store: func(b *Broker, v value) { b.ReplicaFetchMaxBytes = int32(v.number) },
	},
	{
		name: "replica.fetch.response.max.bytes", kind: int32From(0, "bytes"), byDefault: "10485760",
		doc:   "The most that a follower fetches in one request.",
		store: func(b *Broker, v value) { b.ReplicaFetchResponseMaxBytes = int32(v.number) },
	},
	{
		name: "replica.socket.timeout.ms", kind: int32From(1, "ms"), byDefault: "30000",
		doc:   "How long a follower waits for a reply before it connects again.",
		store: func(b *Broker, v value) { b.ReplicaSocketTimeout = v.duration() },
	},
	{
		name: "replica.socket.receive.buffer.bytes", kind: int32From(-1, "bytes"), byDefault: "65536",
		doc:   "SO_RCVBUF of a follower's sockets. -1 leaves it to the kernel.",
		store: func(b *Broker, v value) { b.ReplicaSocketReceiveBufferBytes = int(v.number) },
	},
	{
		name: "replica.high.watermark.checkpoint.interval.ms", kind: int64From(1, "ms"), byDefault: "5000",
		doc:   "How often high watermarks are written to disk.",
		store: func(b *Broker, v value) { b.WatermarkCheckpointInterval = v.duration() },
	},
	{
		name: "replica.selector.class", kind: choice{rackAwareSelector, ""},
		doc:   "If set, a consumer that names its rack is sent to a replica in that rack.",
		store: func(b *Broker, v value) { b.RackAwareFetch = v.text != "" },
	},
	{
		name: "cordoned.log.dirs", kind: fixed{choice{"", "*"}, TypeList, "only all of a broker's folders can be cordoned"}, live: true,
		doc: "With `*`, the broker gets no new replicas. It is set at run time, for one broker: see [`cluster cordon`](cli.md#the-cluster).",
	},
	{
		name: "leader.replication.throttled.rate", kind: int64From(0, "bytes per second"), byDefault: unlimited, live: true,
		doc:   "How fast a leader sends throttled replicas to followers outside the ISR.",
		store: func(b *Broker, v value) { b.LeaderThrottleRate = v.rate() },
	},
	{
		name: "follower.replication.throttled.rate", kind: int64From(0, "bytes per second"), byDefault: unlimited, live: true,
		doc:   "How fast a follower outside the ISR fetches throttled replicas.",
		store: func(b *Broker, v value) { b.FollowerThrottleRate = v.rate() },
	},

	// Storage.
	{
		name: "log.dirs", synonyms: []synonym{{name: "log.dir"}}, kind: paths("folders, with commas between"), byDefault: "./millrace-data",
		doc: "Where partitions are stored: one folder for each [disk](storage.md#several-disks). Created if missing.",
	},
	{
		name: "metadata.log.dir", kind: paths("folder"),
		doc: "Where a controller stores the metadata log. Empty means in the first of `log.dirs`.",
	},
	{
		name: "log.flush.offset.checkpoint.interval.ms", kind: int32From(1, "ms"), byDefault: "60000",
		doc:   "How often logs are synced in the background. Recovery starts at the last sync.",
		store: func(b *Broker, v value) { b.CheckpointInterval = v.duration() },
	},
	{
		name: "log.journal.bytes", kind: int64From(1<<20, "bytes"), byDefault: "268435456",
		doc:   "How large each data folder's [journal](storage.md#the-journal) may grow. It bounds the work of a recovery. Not a Kafka setting.",
		store: func(b *Broker, v value) { b.JournalBytes = v.number },
	},
	{
		name: "disk.timeout.ms", kind: int32From(1000, "ms"), byDefault: "3000",
		doc:   "How long a data folder's disk may complete no write before it [counts as hung](disks.md#a-disk-that-hangs). Not a Kafka setting.",
		store: func(b *Broker, v value) { b.DiskTimeout = v.duration() },
	},
	{
		name: "producer.id.expiration.ms", kind: int32From(1, "ms"), byDefault: "86400000",
		doc:   "How long a partition remembers an idempotent producer that has stopped writing.",
		store: func(b *Broker, v value) { b.ProducerIDExpiration = v.duration() },
	},
	{
		name: "max.producers.per.partition", kind: int32From(1, ""), byDefault: "500000",
		doc:   "How many producers a partition remembers. Beyond that a new one waits until another has been silent for ten minutes. Not a Kafka setting.",
		store: func(b *Broker, v value) { b.MaxProducersPerPartition = int(v.number) },
	},
	{
		name: "log.retention.check.interval.ms", kind: int64From(1, "ms"), byDefault: "300000",
		doc:   "How often logs are searched for segments to delete.",
		store: func(b *Broker, v value) { b.RetentionCheckInterval = v.duration() },
	},

	// The network.
	{
		name: "listeners", kind: freeText("list of NAME://host:port"), byDefault: "PLAINTEXT://127.0.0.1:9092",
		doc: "Where to listen. An empty host means every interface, and port 0 any free port.",
	},
	{
		name: "advertised.listeners", kind: freeText("list of NAME://host:port"),
		doc: "The addresses given to clients. A listener not named here advertises its own. An empty host means the machine's name.",
	},
	{
		name: "listener.security.protocol.map", kind: freeText("list of NAME:PROTOCOL"),
		byDefault: "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
		doc:       "The protocol of each listener.",
	},
	{
		name: "controller.listener.names", kind: freeText("list of names"),
		doc: "The listeners that are not for clients. A controller opens the first of them that is in `listeners`.",
	},
	{
		name: "admin.listener", kind: freeText("host:port"), byDefault: "127.0.0.1:9644",
		doc: "Where to serve [metrics, probes and the status page](monitoring.md). Empty turns them off. Not a Kafka setting.",
	},
	{
		name: "admin.token", kind: secret("password"),
		doc: "What the admin listener demands of its callers: at least 16 characters. Needed beyond loopback. Not a Kafka setting.",
	},
	{
		name: "network.backend", kind: choice{"auto", "io_uring", "epoll"}, byDefault: "auto",
		doc:   "`auto` takes io_uring where the kernel allows it, and epoll elsewhere. Not a Kafka setting.",
		store: func(b *Broker, v value) { b.NetworkBackend = v.text },
	},
	{
		name: "socket.request.max.bytes", kind: int32From(1, "bytes"), byDefault: "104857600",
		doc:   "The largest request. A larger one closes its connection.",
		store: func(b *Broker, v value) { b.SocketRequestMaxBytes = int(v.number) },
	},
	{
		name: "socket.send.buffer.bytes", kind: int32From(-1, "bytes"), byDefault: "102400",
		doc:   "SO_SNDBUF of client sockets. -1 leaves it to the kernel.",
		store: func(b *Broker, v value) { b.SocketSendBufferBytes = int(v.number) },
	},
	{
		name: "socket.receive.buffer.bytes", kind: int32From(-1, "bytes"), byDefault: "102400",
		doc:   "SO_RCVBUF of client sockets. -1 leaves it to the kernel.",
		store: func(b *Broker, v value) { b.SocketReceiveBufferBytes = int(v.number) },
	},
	{
		name: "socket.listen.backlog.size", kind: int32From(1, ""), byDefault: "50",
		doc:   "How many connections may wait to be accepted on each listener.",
		store: func(b *Broker, v value) { b.SocketListenBacklog = int(v.number) },
	},
	{
		name: "queued.max.request.bytes", kind: int64From(-1, "bytes"), byDefault: "-1",
		doc: "The memory for requests in progress; when it is spent, reading pauses. " +
			"-1 or 0 means 256 MiB or an eighth of the memory, whichever is less, but at least `socket.request.max.bytes`.",
	},
	{
		name: "connections.max.idle.ms", kind: int64From(-1, "ms"), byDefault: "600000",
		doc:   "How long a silent connection stays open. -1 or 0 means for ever.",
		store: func(b *Broker, v value) { b.ConnectionsMaxIdle = v.duration() },
	},
	{
		name: "fetch.max.bytes", kind: int32From(1024, "bytes"), byDefault: "57671680",
		doc:   "The most record data in one Fetch reply. A larger first batch is still sent whole.",
		store: func(b *Broker, v value) { b.FetchMaxBytes = int32(v.number) },
	},
	{
		name: "max.incremental.fetch.session.cache.slots", kind: int32From(0, ""), byDefault: "1000",
		doc:   "How many fetch sessions of consumers are kept. Those of followers do not count.",
		store: func(b *Broker, v value) { b.FetchSessionSlots = int(v.number) },
	},

	// Creating and deleting topics.
	{
		name: "auto.create.topics.enable", kind: boolean, byDefault: "true",
		doc:   "Whether a Metadata request may create the topics that it names.",
		store: func(b *Broker, v value) { b.AutoCreateTopics = v.isTrue() },
	},
	{
		name: "delete.topic.enable", kind: boolean, byDefault: "true",
		doc:   "Whether topics can be deleted.",
		store: func(b *Broker, v value) { b.DeleteTopicEnable = v.isTrue() },
	},
	{
		name: "num.partitions", kind: int32From(1, ""), byDefault: "1",
		doc:   "The partition count of a topic created without one.",
		store: func(b *Broker, v value) { b.NumPartitions = int32(v.number) },
	},
	{
		name: replicasSetting, kind: integer{min: 1, max: math.MaxInt16}, byDefault: "1", defaultDoc: replicasByDefault,
		doc:   "The replica count of a topic created without one.",
		store: func(b *Broker, v value) { b.DefaultReplicationFactor = int16(v.givenNumber()) },
	},
	{
		name: "new.broker.wait.ms", kind: int32From(0, "ms"), byDefault: "10000",
		doc: "How long after a new broker has joined the active controller [expects more](cluster.md#while-brokers-are-starting), " +
			"before it lets a topic have fewer than three replicas by default. It waits as long at most for that broker to begin serving. Not a Kafka setting.",
		store: func(b *Broker, v value) { b.NewBrokerWait = v.duration() },
	},
}
