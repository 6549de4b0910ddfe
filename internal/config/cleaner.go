package config

import (
	"math"
	"time"
)

// Cleaner holds the settings of log compaction.
type Cleaner struct {
	Enabled           bool
	Threads           int
	DedupeBufferBytes int64 // for all threads together
	Backoff           time.Duration
	MaxBytesPerSecond float64 // math.MaxFloat64 for no limit
}

var cleanerSettings = []setting{
	{
		name: "log.cleaner.enable", kind: boolean, byDefault: "true",
		doc:   "Whether logs are compacted. Without it, the internal topics grow for ever.",
		store: func(b *Broker, v value) { b.Cleaner.Enabled = v.isTrue() },
	},
	{
		name: "log.cleaner.threads", kind: integer{max: 1024}, byDefault: "1",
		doc:   "How many partitions are compacted at a time.",
		store: func(b *Broker, v value) { b.Cleaner.Threads = int(v.number) },
	},
	{
		name: "log.cleaner.dedupe.buffer.size", kind: int64From(1, "bytes"), byDefault: "134217728",
		doc:   "The most memory for the keys of the partitions being compacted. It is taken only while needed.",
		store: func(b *Broker, v value) { b.Cleaner.DedupeBufferBytes = v.number },
	},
	{
		name: "log.cleaner.backoff.ms", kind: int64From(0, "ms"), byDefault: "15000",
		doc:   "How long the cleaner sleeps when there is nothing to compact.",
		store: func(b *Broker, v value) { b.Cleaner.Backoff = v.duration() },
	},
	{
		name: "log.cleaner.io.max.bytes.per.second", kind: decimal{min: 1, max: math.MaxFloat64}, byDefault: unlimitedDecimal,
		doc:   "How fast compaction may read and write, together.",
		store: func(b *Broker, v value) { b.Cleaner.MaxBytesPerSecond = v.decimal },
	},
}
