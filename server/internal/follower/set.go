// Package follower copies partitions from their leaders by Fetch.
//
// Each pinned thread has a Set for the partitions that it owns, with one connection to each leader.
// So records go from the socket to the log on one thread. Everything here belongs to that thread.
package follower

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"millrace/engine"
	"millrace/internal/config"
	"millrace/internal/state/metadata"
	"millrace/internal/sys/throttle"
	"millrace/internal/transport"
	"millrace/netpoll"
)

const never = math.MaxInt64

// Target is a partition to copy.
type Target struct {
	Partition *engine.Partition
	Name      string // of its topic
	Topic     metadata.TopicID
	Index     int32
	Throttled bool
}

// Set is one thread's fetchers.
type Set struct {
	loop     *netpoll.Loop
	dialling netpoll.DialOptions
	pinned   *engine.Thread
	settings *config.Broker
	rate     *throttle.Rate
	logger   *slog.Logger

	self     metadata.Member
	fetchers []*fetcher
	scratch  []byte
}

// NewSet returns a set that follows nobody. Throttled targets are held to the given rate.
func NewSet(loop *netpoll.Loop, dialer transport.Dialer, pinned *engine.Thread, settings *config.Broker, rate *throttle.Rate, logger *slog.Logger) *Set {
	dialling := netpoll.DialOptions{ReceiveBufferBytes: settings.ReplicaSocketReceiveBufferBytes, Prepare: dialer.Prepare}
	return &Set{loop: loop, dialling: dialling, pinned: pinned, settings: settings, rate: rate, logger: logger}
}

// Follow changes what is being copied. It must be given the changes of every snapshot, in order.
func (s *Set) Follow(self metadata.Member, changes *Changes) {
	s.self = self
	for _, ended := range changes.ended {
		s.fetcherFor(ended.source).remove(ended.Topic, ended.Index)
	}
	for _, begun := range changes.begun {
		s.fetcherFor(begun.source).add(begun.Target)
	}
	s.fetchers = slices.DeleteFunc(s.fetchers, func(f *fetcher) bool {
		if f.isEmpty() {
			f.stop()
		}
		return f.isEmpty()
	})
}

// fetcherFor makes one if there is none yet.
func (s *Set) fetcherFor(from source) *fetcher {
	for _, f := range s.fetchers {
		if f.leader == from.leader && f.address == from.address {
			return f
		}
	}
	f := &fetcher{set: s, leader: from.leader, address: from.address}
	s.fetchers = append(s.fetchers, f)
	return f
}

// Patience returns how long the thread may sleep before Tick has work.
func (s *Set) Patience() time.Duration {
	patienceMs := time.Hour.Milliseconds()
	for _, f := range s.fetchers {
		patienceMs = min(patienceMs, f.dueMs-s.pinned.SteadyMs())
	}
	return time.Duration(patienceMs) * time.Millisecond
}

// Tick lets the fetchers act whose time has come.
func (s *Set) Tick() {
	for _, f := range s.fetchers {
		if f.dueMs <= s.pinned.SteadyMs() {
			f.step()
		}
	}
}

// backoff spaces out the tries after failures in a row.
type backoff struct{ failures int }

const maxBackoffMs = 1000

func (b *backoff) nextMs(first time.Duration) int64 {
	b.failures++
	firstMs := max(first.Milliseconds(), 1)
	return min(firstMs<<min(b.failures-1, 10), max(firstMs, maxBackoffMs))
}
