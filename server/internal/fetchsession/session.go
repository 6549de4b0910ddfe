// Package fetchsession keeps incremental fetch sessions: the partitions that a consumer or a follower reads, so
// that its requests and our responses need name only those that changed.
package fetchsession

import (
	"maps"
	"math"
	"sync/atomic"

	"millrace/engine"
	"millrace/internal/auth/acl"
	"millrace/server/internal/catalog"
	"millrace/server/internal/wire"
)

// Topic is a topic as the client names it: one of the two fields is zero.
type Topic struct {
	Name string
	ID   [16]byte
}

// Entry is a partition that a client wants, where it is read, and what the client was last told of it.
type Entry struct {
	Topic Topic
	wire.FetchPartition

	// These two are nil until the entry is routed, and Routed also for a topic that does not exist.
	Routed *catalog.Topic
	Part   *engine.FetchPart

	isInSession                                     bool
	rank                                            uint64
	highWatermark, lastStableOffset, logStartOffset int64
}

type key struct {
	topic Topic
	index int32
}

// Session is one client's partitions. Between Acquire (or Create) and Release, it belongs to the
// thread that serves the request.
type Session struct {
	cache    *Cache
	id       int32
	owner    acl.Client // to everyone else, the session does not exist
	usesIDs  bool
	epoch    int32 // that of the next request
	byKey    map[key]*Entry
	largest  int    // the most entries that byKey has had
	lastRank uint64 // partitions are served by rank, the lowest first
	counted  int    // its share of the cache's partitions; changed under the cache's lock

	routing

	busy       atomic.Bool
	removed    atomic.Bool
	suspendDue atomic.Bool
	lastUsedMs atomic.Int64
}

// ID returns the number by which the client knows the session.
func (s *Session) ID() int32 { return s.id }

// Len returns the number of its partitions.
func (s *Session) Len() int { return len(s.byKey) }

// Want adds a partition, or changes what is wanted of it. The caller has to route the entry.
func (s *Session) Want(topic Topic, wanted wire.FetchPartition) *Entry {
	entry := s.byKey[key{topic, wanted.Index}]
	if entry == nil {
		s.lastRank++
		entry = &Entry{Topic: topic, isInSession: true, rank: s.lastRank, highWatermark: -1, lastStableOffset: -1, logStartOffset: -1}
		s.byKey[key{topic, wanted.Index}] = entry
		s.largest = max(s.largest, len(s.byKey))
	}
	isFollower := wanted.LogStartOffset >= 0
	if isFollower && wanted.CurrentLeaderEpoch != entry.CurrentLeaderEpoch {
		entry.highWatermark = -1 // It drops an answer from an earlier epoch, so it may not have heard the last.
	}
	entry.FetchPartition = wanted
	return entry
}

// Forget drops a partition.
func (s *Session) Forget(topic Topic, index int32) {
	if entry := s.byKey[key{topic, index}]; entry != nil {
		s.unroute(entry)
		entry.isInSession = false
		delete(s.byKey, key{topic, index})
	}
}

// IsInSession reports false for an entry that has been forgotten.
func (e *Entry) IsInSession() bool { return e.isInSession }

// shrink gives back the memory of entries that are gone, since the cache counts only the others.
func (s *Session) shrink(t *engine.Thread) {
	if s.largest > 4*len(s.byKey)+64 {
		s.byKey, s.largest = maps.Collect(maps.All(s.byKey)), len(s.byKey)
		s.endWork(t)
	}
}

// Known returns what the client was last told, or -1. Without a session nothing is news to it.
func (e *Entry) Known() (highWatermark, logStartOffset int64) {
	if !e.isInSession {
		return math.MaxInt64, math.MaxInt64
	}
	return e.highWatermark, e.logStartOffset
}

// Report notes a partition's result, and returns whether it is news to the client. In an incremental response, a partition
// that has records moves to the back, so that the others get their turn within the byte limit.
func (s *Session) Report(e *Entry, result *wire.FetchResult, incremental bool) bool {
	news := result.RecordBytes > 0 || result.Code != 0 || result.DivergingEpoch != -1 || result.PreferredReplica != -1 ||
		result.HighWatermark != e.highWatermark || result.LastStableOffset != e.lastStableOffset ||
		result.LogStartOffset != e.logStartOffset || 0 <= e.LogStartOffset && e.LogStartOffset < result.LogStartOffset
	e.highWatermark, e.lastStableOffset, e.logStartOffset = result.HighWatermark, result.LastStableOffset, result.LogStartOffset
	if incremental && result.RecordBytes > 0 {
		s.lastRank++
		e.rank = s.lastRank
	}
	e.Part.KnownWatermark, e.Part.KnownStart, e.Part.Rank = e.highWatermark, e.logStartOffset, e.rank
	return news
}

// Release ends a request.
func (s *Session) Release(t *engine.Thread, nowMs int64) {
	s.epoch = s.epoch%math.MaxInt32 + 1
	s.lastUsedMs.Store(nowMs)
	s.letGo(t)
}

// Suspend makes the session let go of its partitions, at once or when its request ends. A later request routes them anew.
// Any pinned thread may call it.
func (s *Session) Suspend(t *engine.Thread) {
	s.suspendDue.Store(true)
	s.suspendIfDue(t)
}

func (s *Session) letGo(t *engine.Thread) {
	s.busy.Store(false)
	s.suspendIfDue(t)
}

func (s *Session) suspendIfDue(t *engine.Thread) {
	for s.suspendDue.Load() && s.busy.CompareAndSwap(false, true) {
		s.suspendDue.Store(false)
		s.endWork(t)
		s.busy.Store(false)
	}
}
