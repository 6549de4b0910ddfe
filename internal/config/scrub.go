package config

import "time"

// Scrub holds the settings of scrubbing.
type Scrub struct {
	BytesPerSecond int64
	Interval       time.Duration // negative if passes start only on request
}

var scrubSettings = []setting{
	{
		name: "log.scrub.bytes.per.second", kind: int64From(64<<10, "bytes"), byDefault: "8388608",
		doc:   "How fast each data folder is read for [scrubbing](scrubbing.md), by this broker and for the others together. Repairs are not limited. Not a Kafka setting.",
		store: func(b *Broker, v value) { b.Scrub.BytesPerSecond = v.number },
	},
	{
		name: "log.scrub.interval.ms", kind: int64From(-1, "ms"), byDefault: "604800000",
		doc: "The time from the start of one pass of scrubbing to the next, and at least a second. With -1, passes start only on request. Not a Kafka setting.",
		store: func(b *Broker, v value) {
			if b.Scrub.Interval = -1; v.number >= 0 {
				b.Scrub.Interval = max(v.duration(), time.Second)
			}
		},
	},
}
