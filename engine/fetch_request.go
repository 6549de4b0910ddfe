package engine

import (
	"sync"
	"sync/atomic"

	"millrace/engine/internal/wheel"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
	"millrace/internal/sys/tally"
	"millrace/segment"
)

// This file has what the caller of a Fetch fills in and gets back. fetch.go has the way of the request.

// Fetch is a request to read from some partitions, which may wait for records to come.
// From Thread.Fetch until Done it is the engine's; after that it can be used again.
type Fetch struct {
	// Parts are served in order until MaxBytes is spent. The first with records gets a whole batch,
	// whatever the limits. A standing fetch has none here; it gets its parts from Include.
	Parts              []FetchPart
	MinBytes, MaxBytes int
	MaxWaitMs          int64
	// Follower, unless it is nil, is the broker that fetches. It may read past the high watermark.
	Follower *metadata.Member
	// AnyReplica lets a consumer read where this broker is a follower.
	AnyReplica bool
	// ReadCommitted stops a consumer at the last stable offset, and lists the aborted transactions.
	ReadCommitted bool
	// Done runs on the thread that made the request.
	Done func()

	standing *standing // nil unless the parts stay from one request to the next

	origin    *Handler
	timer     wheel.Timer
	mayWait   bool
	hurried   bool
	hurries   int          // that are not yet confirmed
	available atomic.Int64 // bytes found by all tasks together

	// Until it is hurried, a standing fetch is open: handlers join it and leave it. mu is for that.
	mu       sync.Mutex
	open     bool
	tasks    fetchTasks
	outTasks int // those that have yet to come home
}

// fetchTasks split a request into one message for each handler. They are kept with the request and used again.
type fetchTasks struct {
	byHandler []*fetchTask
	active    []*fetchTask // those that have parts to read
}

// taskFor returns the task toward a handler, making it the first time.
func (request *Fetch) taskFor(owner *Handler) *fetchTask {
	set := &request.tasks
	if set.byHandler == nil {
		set.byHandler = make([]*fetchTask, len(owner.engine.handlers))
	}
	if set.byHandler[owner.number] == nil {
		set.byHandler[owner.number] = &fetchTask{request: request, owner: owner}
	}
	return set.byHandler[owner.number]
}

func (request *Fetch) lock() {
	request.mu.Lock()
	tally.Wrote(&request.mu)
}

// FetchPart is one partition's share of a Fetch.
type FetchPart struct {
	// Partition is nil for a part that the engine is to leave alone.
	Partition *Partition
	// Urgent, in a part without a partition, says that the client has to hear of it without waiting.
	Urgent bool
	// Rank orders the parts of a standing fetch, the lowest first. Entry is the caller's way back from such a part.
	Rank  uint64
	Entry any

	Offset   int64
	MaxBytes int
	// The leader epoch that the client knows, and that of the last batch it has; each may be -1.
	CurrentLeaderEpoch, LastFetchedEpoch int32
	// What a follower was last told of our log, and where its own starts.
	KnownWatermark, KnownStart, FollowerStart int64
	// Unsynced is how many offsets below Offset a follower has yet to sync.
	Unsynced int64
	// FollowerIsFull says that its disk has no room for records.
	FollowerIsFull bool
	// NearbyReplica, unless it is -1, is where a consumer should read.
	NearbyReplica int32

	Code errcode.Code
	// Redirected says that the NearbyReplica is ready to serve the offset, and so there are no records.
	Redirected bool
	// For a follower that is out of range, LogStartOffset is where it can begin.
	HighWatermark, LastStableOffset, LogStartOffset int64
	Aborted                                         []producers.Aborted
	Divergence                                      replica.Divergence
	// Purge is the log's, for a follower whose offset lies below that. Otherwise it is the zero value.
	Purge replica.Purge
	// Forgotten is the log's, for a follower that is catching up. Otherwise it is the zero value.
	Forgotten producers.Forgotten
	// Records are the caller's to release.
	Records segment.Slice

	task     *fetchTask
	isListed bool // among its task's parts
	isGone   bool // from its standing fetch
	// isQuiet says that another read would find nothing new, for as long as the partition does not wake the part.
	isQuiet bool
	watch   watch
}

// Refuse makes an error the part's only result.
func (part *FetchPart) Refuse(code errcode.Code) {
	part.Records.Release()
	part.Code, part.HighWatermark, part.LastStableOffset, part.LogStartOffset = code, -1, -1, -1
	part.Redirected, part.Divergence, part.Aborted = false, replica.NoDivergence(), nil
	part.Purge, part.Forgotten = replica.Purge{}, producers.Forgotten{}
}

// byteBudget holds the tasks together to the limit that each kept alone.
type byteBudget struct {
	remaining int
	isUnspent bool
}

func (request *Fetch) byteBudget() byteBudget {
	return byteBudget{remaining: request.MaxBytes, isUnspent: true}
}

// spend may leave the last batch cut short, like Kafka; clients drop that.
func (b *byteBudget) spend(part *FetchPart) {
	records := &part.Records
	if records.Length == 0 {
		return
	}
	allowed := min(part.MaxBytes, b.remaining)
	if b.isUnspent {
		allowed, b.isUnspent = max(allowed, records.FirstBatchBytes), false
	}
	if allowed < records.FirstBatchBytes {
		records.Release()
		part.Aborted = nil
	}
	records.Length = min(records.Length, max(allowed, 0))
	b.remaining -= records.Length
}
