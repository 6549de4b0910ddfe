package fetchsession

import (
	"math"
	"math/rand/v2"
	"sync"

	"millrace/engine"
	"millrace/internal/auth/acl"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/wire"
)

const (
	// evictableAfterMs of silence, a session gives way to a new one.
	evictableAfterMs = 120_000
	// maxCachedPartitions bounds the memory of all sessions together.
	maxCachedPartitions = 1_000_000
	// entryBytes covers an Entry, its engine.FetchPart, and their places in a map and in lists.
	entryBytes = 640
)

// Cache holds a broker's sessions. It is safe for concurrent use, and a request that continues its
// connection's session without changing the set of partitions takes no lock. Each method is given the caller's
// pinned thread, by which the handlers are told of a session that ends.
type Cache struct {
	slots, maxPartitions int

	mu         sync.Mutex
	byID       map[int32]*Session
	partitions int
	// No session has been silent since before oldestUseMs. A client that is refused asks again with each Fetch, and this spares the search.
	oldestUseMs int64
}

// NewCache returns a cache for the given number of sessions, in about the given memory.
func NewCache(slots int, memoryBytes int64) *Cache {
	return &Cache{slots: slots, maxPartitions: int(min(maxCachedPartitions, memoryBytes/entryBytes)), byID: make(map[int32]*Session)}
}

// Create starts a session, or returns nil if there is no room.
func (c *Cache) Create(t *engine.Thread, owner acl.Client, usesIDs bool, nowMs int64) *Session {
	c.mu.Lock()
	defer c.mu.Unlock()
	if (len(c.byID) >= c.slots || c.partitions > c.maxPartitions/10*9) && !c.evict(t, nowMs) {
		return nil
	}
	s := &Session{cache: c, owner: owner, usesIDs: usesIDs, byKey: make(map[key]*Entry)}
	for s.id == 0 || c.byID[s.id] != nil {
		s.id = rand.Int32N(math.MaxInt32)
	}
	s.busy.Store(true)
	s.lastUsedMs.Store(nowMs)
	c.byID[s.id] = s
	return s
}

func (c *Cache) evict(t *engine.Thread, nowMs int64) bool {
	if nowMs-c.oldestUseMs <= evictableAfterMs {
		return false
	}
	oldestUseMs := nowMs
	for _, s := range c.byID {
		usedMs := s.lastUsedMs.Load()
		if nowMs-usedMs > evictableAfterMs {
			c.remove(t, s)
			return true
		}
		oldestUseMs = min(oldestUseMs, usedMs)
	}
	c.oldestUseMs = oldestUseMs
	return false
}

// Acquire takes the session for an incremental request. likely, which may be nil, is tried first.
func (c *Cache) Acquire(t *engine.Thread, likely *Session, owner acl.Client, id, epoch int32, usesIDs bool) (*Session, errcode.Code) {
	s := likely
	if s == nil || !c.Made(s) || s.id != id || s.removed.Load() {
		c.mu.Lock()
		s = c.byID[id]
		c.mu.Unlock()
	}
	switch {
	case s == nil || s.owner != owner:
		return nil, errcode.FetchSessionIDNotFound
	case !s.busy.CompareAndSwap(false, true):
		return nil, errcode.InvalidFetchSessionEpoch // the client cannot know the next epoch yet
	}
	var code errcode.Code
	switch {
	case s.removed.Load(): // since the lookup; nothing would suspend it again
		code = errcode.FetchSessionIDNotFound
	case s.epoch != epoch:
		code = errcode.InvalidFetchSessionEpoch
	case s.usesIDs != usesIDs:
		code = errcode.FetchSessionTopicIDError
	default:
		return s, errcode.None
	}
	s.letGo(t)
	return nil, code
}

// Commit accounts for a request's changes to a session. If they leave it empty, or with more than
// there is room for, the session ends, and Commit reports false.
func (c *Cache) Commit(t *engine.Thread, s *Session) bool {
	s.shrink(t)
	unchanged := len(s.byKey) == s.counted && s.counted > 0
	if unchanged || c.recount(t, s) {
		return true
	}
	s.letGo(t)
	return false
}

func (c *Cache) recount(t *engine.Thread, s *Session) (fits bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.removed.Load() {
		return false
	}
	c.partitions += len(s.byKey) - s.counted
	s.counted = len(s.byKey)
	if s.counted == 0 || s.counted > wire.MaxEntries || c.partitions > c.maxPartitions {
		c.remove(t, s)
		return false
	}
	return true
}

// Made reports whether a session came from this cache.
func (c *Cache) Made(s *Session) bool { return s.cache == c }

// Remove ends the session with the given id, if the owner has one.
func (c *Cache) Remove(t *engine.Thread, owner acl.Client, id int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.byID[id]; s != nil && s.owner == owner {
		c.remove(t, s)
	}
}

func (c *Cache) remove(t *engine.Thread, s *Session) {
	delete(c.byID, s.id)
	c.partitions -= s.counted
	s.removed.Store(true)
	s.Suspend(t)
}
