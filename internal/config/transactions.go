package config

import (
	"math"
	"time"
)

// Transactions holds the settings of the transaction coordinator.
type Transactions struct {
	Topic InternalTopic
	// VerifyPartitions has a leader ask the coordinator before a producer of the older protocol opens a transaction.
	VerifyPartitions bool
	MaxTimeout       time.Duration
	// MarkerWait is the longest that a request waits for the markers of the transaction before.
	MarkerWait         time.Duration
	IDExpiration       time.Duration
	ExpirationInterval time.Duration
	MaxIDs             int
}

var transactionSettings = []setting{
	{
		name: "transaction.state.log.num.partitions", kind: int32From(1, ""), byDefault: "50",
		doc:   "The partition count with which `__transaction_state` is created.",
		store: func(b *Broker, v value) { b.Transactions.Topic.Partitions = int32(v.number) },
	},
	{
		name: transactionsReplicasSetting, kind: integer{min: 1, max: math.MaxInt16}, byDefault: "1", defaultDoc: replicasByDefault,
		doc:   "The replica count with which `__transaction_state` is created." + boundedByDefaultReplicas,
		store: func(b *Broker, v value) { b.Transactions.Topic.ReplicationFactor = int16(v.givenNumber()) },
	},
	{
		name: "transaction.state.log.min.isr", kind: int32From(1, ""), byDefault: "2",
		doc:   "The `min.insync.replicas` with which `__transaction_state` is created. With fewer replicas than this, all of them must be in sync.",
		store: func(b *Broker, v value) { b.Transactions.Topic.MinInsyncReplicas = int(v.number) },
	},
	{
		name: "transaction.state.log.segment.bytes", kind: int32From(1<<20, "bytes"), byDefault: "104857600",
		doc:   "The `segment.bytes` with which `__transaction_state` is created.",
		store: func(b *Broker, v value) { b.Transactions.Topic.SegmentBytes = int(v.number) },
	},
	{
		name: "transaction.partition.verification.enable", kind: boolean, byDefault: "true",
		doc:   "Whether a leader checks with the coordinator that a producer of the older protocol has added the partition to its transaction.",
		store: func(b *Broker, v value) { b.Transactions.VerifyPartitions = v.isTrue() },
	},
	{
		name: "transaction.max.timeout.ms", kind: int32From(1, "ms"), byDefault: "900000",
		doc:   "The longest `transaction.timeout.ms` that a producer may ask for.",
		store: func(b *Broker, v value) { b.Transactions.MaxTimeout = v.duration() },
	},
	{
		name: "add.partitions.to.txn.retry.backoff.max.ms", kind: int32From(0, "ms"), byDefault: "100",
		doc:   "How long a request waits for the markers of its producer's previous transaction, before it gets CONCURRENT_TRANSACTIONS.",
		store: func(b *Broker, v value) { b.Transactions.MarkerWait = v.duration() },
	},
	{
		name: "transactional.id.expiration.ms", kind: int32From(1, "ms"), byDefault: "604800000",
		doc:   "How long a coordinator remembers an unused transactional id.",
		store: func(b *Broker, v value) { b.Transactions.IDExpiration = v.duration() },
	},
	{
		name: "transaction.remove.expired.transaction.cleanup.interval.ms", kind: int32From(1, "ms"), byDefault: "3600000",
		doc:   "How often expired transactional ids are removed.",
		store: func(b *Broker, v value) { b.Transactions.ExpirationInterval = v.duration() },
	},
	{
		name: "max.transactional.ids.per.broker", kind: int32From(1, ""), byDefault: "5000000",
		doc:   "How many transactional ids a broker coordinates. Beyond that it refuses new ones. Not a Kafka setting.",
		store: func(b *Broker, v value) { b.Transactions.MaxIDs = int(v.number) },
	},
}
