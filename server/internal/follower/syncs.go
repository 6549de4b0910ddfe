package follower

// A follower fetches on while its syncs are under way, and each request says how much is still unsynced. But most syncs take
// less time than is worth a request that has nothing new to tell. So after a small response the fetcher gives its sync a moment.
const (
	syncPatienceMs = 2
	// largeResponseBytes suggests that the leader has more, which can travel while the disk works.
	largeResponseBytes = 128 << 10
)

// syncs is what a fetcher has seen of its partitions' syncs since its last request.
type syncs struct {
	owed  bool // some records are stored and not synced
	ended bool // the leader has yet to hear of a sync

	recordBytes int
	cached      bool // records of a topic with write.caching are stored, and producers wait for the leader to hear that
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
