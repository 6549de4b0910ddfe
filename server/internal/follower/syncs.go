package follower

import "math"

// A follower fetches on while its syncs are under way, and each request says how much is still unsynced. But most syncs take
// less time than is worth a request that has nothing new to tell. So after a small response the fetcher gives its sync a moment.
const (
	syncPatienceMs = 2
	// largeResponseBytes suggests that the leader has more, which can travel while the disk works.
	largeResponseBytes = 128 << 10
	// A sync that takes longer than slowSyncMs is no longer polled for.
	slowSyncMs = 20
)

// syncs is what a fetcher has seen of its partitions' syncs since its last request.
type syncs struct {
	owed  bool // some records are stored and not synced
	ended bool // the leader has yet to hear of a sync

	toldOfUnsynced bool
	owedSinceMs    int64 // since then every request has told of unsynced records, and no sync has ended

	recordBytes int
	cached      bool // records of a topic with write.caching are stored, and producers wait for the leader to hear that
}

func (s *syncs) beginRequest(nowMs int64) {
	if s.ended || !s.toldOfUnsynced {
		s.owedSinceMs = nowMs
	}
	*s = syncs{owedSinceMs: s.owedSinceMs}
}

// longestWaitMs bounds the request's wait at the leader, since only the next one can say that a sync has ended.
func (s *syncs) longestWaitMs(nowMs int64) int64 {
	s.toldOfUnsynced = s.owed
	switch ageMs := nowMs - s.owedSinceMs; {
	case !s.owed:
		return math.MaxInt64
	case ageMs < slowSyncMs:
		return 0
	default:
		return ageMs / 4
	}
}

func (s *syncs) noteRecords(bytes int, durable bool) {
	if bytes > 0 {
		s.recordBytes += bytes
		s.owed, s.cached = s.owed || durable, s.cached || !durable
	}
}

func (s *syncs) worthWaitingFor() bool {
	return s.owed && !s.ended && !s.cached && s.recordBytes < largeResponseBytes
}

// syncEnded is called for each partition. The request goes out in the next turn, when all have been heard.
func (f *fetcher) syncEnded() {
	f.syncs.ended = true
	if f.phase == syncing {
		f.dueMs = 0
	}
}
