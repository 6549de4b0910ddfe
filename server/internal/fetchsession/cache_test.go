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
