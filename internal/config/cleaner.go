package config

import "time"

// Cleaner holds the settings of log compaction.
type Cleaner struct {
	Enabled           bool
	Threads           int
	DedupeBufferBytes int64 // for all threads together
	Backoff           time.Duration
	MaxBytesPerSecond float64 // math.MaxFloat64 for no limit
}
