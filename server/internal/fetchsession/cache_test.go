package fetchsession

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"testing"

	"millrace/engine"
	"millrace/internal/auth/acl"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/wire"
)

func create(t *testing.T, cache *Cache, nowMs int64, partitions ...int32) *Session {
	t.Helper()
	s := cache.Create(nil, acl.Client{}, false, nowMs)
	if s == nil {
		t.Fatal("there was no room for a session")
	}
	for _, index := range partitions {
		s.Want(Topic{Name: "t"}, wire.FetchPartition{Index: index})
	}
	if !cache.Commit(nil, s) {
		t.Fatal("the session ended")
	}
	s.Release(nil, nowMs)
	return s
}

func TestAFullCacheGivesUpOnlyASilentSession(t *testing.T) {
	cache := NewCache(2, 1<<30)
	silent, lively := create(t, cache, 0, 0), create(t, cache, evictableAfterMs, 0)
	if cache.Create(nil, acl.Client{}, false, evictableAfterMs) != nil {
		t.Fatal("a session gave way too early")
	}
	create(t, cache, evictableAfterMs+1, 0)
	if _, code := cache.Acquire(nil, silent, acl.Client{}, silent.ID(), 1, false); code != errcode.FetchSessionIDNotFound {
		t.Errorf("the silent session gives code %d", code)
	}
	if _, code := cache.Acquire(nil, nil, acl.Client{}, lively.ID(), 1, false); code != errcode.None || cache.partitions != 2 {
		t.Errorf("the lively session gives code %d, with %d partitions cached", code, cache.partitions)
	}
	if _, code := cache.Acquire(nil, nil, acl.Client{}, lively.ID(), 1, false); code != errcode.InvalidFetchSessionEpoch {
		t.Errorf("a session in use gives code %d", code)
	}
}

func TestServedPartitionsMoveToTheBackAndTheEpochWraps(t *testing.T) {
	cache := NewCache(1, 1<<30)
	s := create(t, cache, 0, 0, 1, 2, 3)
	s.epoch = math.MaxInt32
	s.Forget(Topic{Name: "t"}, 2)
	cache.Commit(nil, s)
	served := s.Want(Topic{Name: "t"}, wire.FetchPartition{Index: 0})
	served.Part = new(engine.FetchPart)
	s.Report(served, &wire.FetchResult{RecordBytes: 1}, true)
	s.Release(nil, 0)
	var order []int32
	for _, entry := range slices.SortedFunc(maps.Values(s.byKey), func(a, b *Entry) int { return cmp.Compare(a.rank, b.rank) }) {
		order = append(order, entry.Index)
	}
	if !slices.Equal(order, []int32{1, 3, 0}) || s.epoch != 1 {
		t.Errorf("the order is %v and the epoch %d", order, s.epoch)
	}
}

// Nothing would end the watches of a session that is routed after its removal.
func TestASessionThatEndsDuringItsLookupIsNotAcquired(t *testing.T) {
	cache := NewCache(1, 1<<30)
	s := create(t, cache, 0, 0)
	s.removed.Store(true) // as another thread may do just after the lookup
	if _, code := cache.Acquire(nil, nil, acl.Client{}, s.ID(), 1, false); code != errcode.FetchSessionIDNotFound {
		t.Errorf("it gives code %d", code)
	}
}

// A follower that has moved on to a new epoch drops the answer to what it asked under the old one.
func TestAFollowerHearsTheWatermarkAgainInANewEpoch(t *testing.T) {
	for who, ownStart := range map[string]int64{"follower": 0, "consumer": -1} {
		s := create(t, NewCache(1, 1<<30), 0, 0)
		isNewsIn := func(leaderEpoch int32) bool {
			entry := s.Want(Topic{Name: "t"}, wire.FetchPartition{CurrentLeaderEpoch: leaderEpoch, Offset: 5, LogStartOffset: ownStart})
			entry.Part = new(engine.FetchPart)
			return s.Report(entry, &wire.FetchResult{HighWatermark: 5, LastStableOffset: 5, DivergingEpoch: -1, PreferredReplica: -1}, true)
		}
		got := []bool{isNewsIn(0), isNewsIn(0), isNewsIn(1), isNewsIn(1)}
		if want := []bool{true, false, who == "follower", false}; !slices.Equal(got, want) {
			t.Errorf("a %s is told %v, want %v", who, got, want)
		}
	}
}

// A client that is refused a session asks for one with each Fetch.
func BenchmarkRefusingASession(b *testing.B) {
	cache := NewCache(1000, 1<<30)
	const nowMs = 10 * evictableAfterMs
	for range cache.slots {
		cache.Create(nil, acl.Client{}, false, nowMs)
	}
	for b.Loop() {
		cache.Create(nil, acl.Client{}, false, nowMs)
	}
}
