package admin

import (
	"math/bits"
	"time"
)

// The buckets' upper bounds double from 4 µs to 34 s. The last has none.
const (
	firstBound     = 4 * time.Microsecond
	boundedBuckets = 24
)

// Latencies is a histogram. It is not safe for concurrent use.
type Latencies struct {
	Buckets [boundedBuckets + 1]uint64 `json:"buckets"`
	// Seconds is a float because parked requests, together, can outlast a Duration's 292 years.
	Seconds float64 `json:"-"`
}

// Observe counts one latency.
func (l *Latencies) Observe(latency time.Duration) {
	l.Buckets[min(bits.Len64(uint64(max(latency-1, 0))/uint64(firstBound)), boundedBuckets)]++
	l.Seconds += float64(latency) * 1e-9
}

// Add counts all of another histogram.
func (l *Latencies) Add(other *Latencies) {
	for i, count := range other.Buckets {
		l.Buckets[i] += count
	}
	l.Seconds += other.Seconds
}

// Count returns how many latencies there are.
func (l *Latencies) Count() (count uint64) {
	for _, in := range l.Buckets {
		count += in
	}
	return count
}

// cumulative returns the buckets as Prometheus wants them, by their bounds in seconds.
func (l *Latencies) cumulative() map[float64]uint64 {
	buckets, count := make(map[float64]uint64, boundedBuckets), uint64(0)
	for i, in := range l.Buckets[:boundedBuckets] {
		count += in
		buckets[float64(firstBound<<i)/1e9] = count
	}
	return buckets
}
