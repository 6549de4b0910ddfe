package engine

import (
	"math"
	"sync/atomic"

	"millrace/engine/internal/wheel"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
	"millrace/segment"
)

// This file is the engine's part of a Fetch, in the order in which it happens:
//
//  1. The thread that has read the request hands its parts to the handlers that own their partitions.
//  2. Each of those reads.
//  3. If there is too little, it parks the request until records come or the time is up, and reads again.
//  4. The results come home to the first thread.
//
// What only a follower's fetch needs is in fetch_follower.go. Refusals and cold pages are in fetch_failures.go,
// and what a shortage of open segments changes is in fetch_crowded.go.

// Fetch is a request to read from some partitions, which may wait for records to come.
// From Thread.Fetch until Done it is the engine's; after that it can be used again.
type Fetch struct {
	// Parts are served in order until MaxBytes is spent. The first with records gets a whole batch,
	// whatever the limits.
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

	origin    *Handler
	tasks     tasks[fetchTask]
	inFlight  int // messages that have yet to come home
	hurried   bool
	available atomic.Int64 // bytes found by all tasks together
}

// FetchPart is one partition's share of a Fetch.
type FetchPart struct {
	// Partition is nil for a part that the engine is to leave alone.
	Partition *Partition
	Offset    int64
	MaxBytes  int
	// The leader epoch that the client knows, and that of the last batch it has; each may be -1.
	CurrentLeaderEpoch, LastFetchedEpoch int32
	// What a follower was last told of our log, and where its own starts.
	KnownWatermark, KnownStart, FollowerStart int64
	// Unsynced is how many offsets below Offset a follower has yet to sync.
	Unsynced int64
	// FollowerIsFull says that its disk has no room for records.
	FollowerIsFull bool
	// NearbyReplica, unless it is -1, is where a consumer should read. The engine sets it to -1 if that
	// broker is not ready to serve the offset, and otherwise returns no records.
	NearbyReplica int32

	Code errcode.Code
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

	task                         *fetchTask
	previousWatcher, nextWatcher *FetchPart
}

// The messages of a task, besides the task itself.
type (
	fetchDone    fetchTask
	fetchHurry   fetchTask
	fetchHurried fetchTask
)

// fetchTask is the parts of a Fetch that belong to one handler, which reads them in order.
//
// If they do not satisfy the request, the task parks: it becomes a watcher of each partition and
// takes a timer, and holds nothing else. It also parks while cold pages are brought in. Whatever
// happens to a parked task only queues it; it is read again, and sent home, at the end of the turn.
type fetchTask struct {
	request *Fetch
	owner   *Handler
	parts   []*FetchPart
	home    bool // the origin's; every field below is the owner's

	timer   wheel.Timer
	parked  bool
	queued  bool
	expired bool // no more waiting for records
	stale   bool // a partition changed after this pass began
	warmth  warmth
	warmErr error
	warmUps int // tells the end of this one from that of one which was given up
	counted int // this task's share of request.available

	pass readPass
}

type warmth uint8

const (
	warmthUnknown warmth = iota
	warming              // the pass is held up at its next part
	warmed
)

// readPass is one run through a task's parts.
type readPass struct {
	next      int
	taken     int  // bytes in slices
	available int  // bytes that count toward MinBytes
	urgent    bool // the client has something to hear, however few the bytes

	beganMs    int64
	copied     int // of the bytes that are taken
	isCutShort bool
}

func newFetchTask(request *Fetch, owner *Handler) *fetchTask {
	task := &fetchTask{request: request, owner: owner}
	task.timer.Expire = task.expire
	return task
}

// Step 1: the hand-over, on the thread that has read the request.

// Fetch starts a request. If no part names a partition, Done is called before it returns.
func (t *Thread) Fetch(request *Fetch) {
	t.checkOwner()
	request.origin, request.hurried = t.handler, false
	request.available.Store(0)
	set := &request.tasks
	for i := range request.Parts {
		part := &request.Parts[i]
		if part.Partition == nil {
			continue
		}
		owner := part.Partition.handler
		part.task = set.forHandler(owner, func() *fetchTask { return newFetchTask(request, owner) })
		if len(part.task.parts) == 0 {
			set.active = append(set.active, part.task)
		}
		part.task.parts = append(part.task.parts, part)
	}
	request.inFlight = len(set.active)
	for _, task := range set.active {
		task.home = false
		t.request(task.owner, task)
	}
	if request.inFlight == 0 {
		request.Done()
	}
}

// Step 2: reading, on the thread that owns the partitions.

func (task *fetchTask) deliver() {
	task.expired, task.counted = task.request.MaxWaitMs <= 0, 0
	if follower := task.request.Follower; follower != nil {
		for _, part := range task.parts {
			part.Partition.onThread().asLeader().followerFetched(follower, part)
		}
	}
	if t := task.owner.onThread(); t.clock.SteadyMs < t.rotatesUntilMs {
		task.rotate()
	}
	task.resume()
}

// resume starts a pass, or goes on with the one that cold pages held up.
func (task *fetchTask) resume() {
	switch task.warmth {
	case warming:
		gaveUp := task.giveUpWarming()
		if !gaveUp {
			return
		}
	case warmthUnknown:
		task.pass, task.stale = readPass{beganMs: task.owner.onThread().clock.SteadyMs}, false
	case warmed:
	}
	for pass := &task.pass; pass.next < len(task.parts); pass.next++ {
		cold := task.read(task.parts[pass.next])
		if cold {
			return
		}
		task.warmth, task.warmErr = warmthUnknown, nil
	}
	available := task.request.available.Add(int64(task.pass.available - task.counted))
	task.counted = task.pass.available
	hasEnough := available >= int64(task.request.MinBytes)
	if hasEnough || task.expired || task.pass.urgent {
		task.unpark()
		task.owner.onThread().respond(task.request.origin, (*fetchDone)(task))
		return
	}
	for _, part := range task.parts {
		part.Records.Release()
	}
	task.park()
	if task.stale {
		task.enqueue()
	}
}

// read fills in a part's results, unless its pages are cold and have to be brought in first.
func (task *fetchTask) read(part *FetchPart) (cold bool) {
	p, pass := part.Partition.onThread(), &task.pass
	limit, throttled := task.locate(p, part)
	read := segment.Read{
		Offset: part.Offset, Limit: limit, MaxBytes: max(min(part.MaxBytes, task.request.MaxBytes-pass.taken), 0),
		WholeFirst: pass.taken == 0, Prefetched: task.warmth == warmed,
	}
	hasRoom := read.MaxBytes > 0 || read.WholeFirst
	if read.Offset >= read.Limit || !hasRoom || pass.isCutShort {
		return false
	}
	read.MaxCopiedBytes = task.copyRoom()
	moreLater, err := false, task.warmErr
	if err == nil {
		part.Records, moreLater, err = p.log.Slice(read)
	}
	if err != nil {
		return task.readFailed(p, part, read, err)
	}
	if task.request.ReadCommitted && part.Records.Length > 0 {
		part.Aborted, err = p.log.FindAborted(read.Offset, part.Records.NextOffset)
		if err != nil {
			p.log.WarmAborted(read.Offset, part.Records.NextOffset, task.awaitWarmth())
			part.Records.Release()
			return true
		}
	}
	if part.Records.Full {
		pass.available += max(part.Records.Length, read.MaxBytes)
	} else {
		pass.available += part.Records.Length
	}
	if throttled {
		p.thread.engine.throttle.Spend(part.Records.Length, p.thread.clock.SteadyMs)
	}
	if part.Records.Copy != nil {
		task.noteCopy(part.Records.Length)
	}
	pass.taken += part.Records.Length
	pass.urgent = pass.urgent || moreLater || throttled
	return false
}

// noRecords is a limit below every offset.
const noRecords = math.MinInt64

// locate fills in all of a part's results but its records. It returns the offset up to which records
// may be read, and whether they count against the throttle.
func (task *fetchTask) locate(p *ownedPartition, part *FetchPart) (limit int64, throttled bool) {
	follower := task.request.Follower
	part.Divergence, part.Aborted, part.Purge = replica.NoDivergence(), nil, replica.Purge{}
	part.Forgotten = producers.Forgotten{}
	code := p.admit(part.CurrentLeaderEpoch, !task.request.AnyReplica)
	switch {
	case code != errcode.None:
	case follower != nil:
		code = p.asLeader().locateFollower(follower.ID, part)
	default:
		part.Divergence, code = replica.Locate(p.log, part.Offset, part.LastFetchedEpoch)
	}
	if code != errcode.None {
		task.refuse(part, code)
		if follower != nil && code == errcode.OffsetOutOfRange {
			part.LogStartOffset = p.log.First()
		}
		return noRecords, false
	}
	part.Code, part.HighWatermark, part.LogStartOffset = errcode.None, p.replica.HighWatermark(), p.log.Start()
	part.LastStableOffset = p.log.StableEnd(part.HighWatermark)
	if part.NearbyReplica != -1 && !p.replica.Holds(part.NearbyReplica, part.Offset) {
		part.NearbyReplica = -1
	}
	switch {
	case part.Divergence.Exists() || part.NearbyReplica != -1:
		task.pass.urgent = true
		return noRecords, false
	case follower != nil:
		return p.asLeader().limitForFollower(follower.ID, part, &task.pass)
	case task.request.ReadCommitted:
		return part.LastStableOffset, false
	}
	return part.HighWatermark, false
}

// Step 3: waiting. A partition that has news pokes its watchers, and the turn's end resumes them.

func (task *fetchTask) park() {
	if task.parked {
		return
	}
	t := task.owner.onThread()
	task.parked = true
	t.waitingFetches++
	if !task.expired {
		// The clock is rounded down, so one more tick keeps the wait from ending early.
		t.timers.Set(&task.timer, t.clock.SteadyMs+task.request.MaxWaitMs+1)
	}
	for _, part := range task.parts {
		task.watchersOf(part).add(part)
		part.Partition.onThread().hurrySync()
	}
}

func (task *fetchTask) unpark() {
	if !task.parked {
		return
	}
	t := task.owner.onThread()
	task.parked = false
	t.waitingFetches--
	t.timers.Stop(&task.timer)
	for _, part := range task.parts {
		task.watchersOf(part).remove(part)
	}
}

func (task *fetchTask) watchersOf(part *FetchPart) *watchers {
	if task.request.Follower != nil {
		return &part.Partition.onThread().followers
	}
	return &part.Partition.onThread().consumers
}

func (task *fetchTask) expire() {
	task.expired = true
	task.poke()
}

// poke has a parked task read again at the end of the turn.
func (task *fetchTask) poke() {
	task.stale = true
	task.enqueue()
}

func (task *fetchTask) enqueue() {
	if !task.queued {
		t := task.owner.onThread()
		task.queued = true
		t.recheck = append(t.recheck, task)
	}
}

// Step 4: coming home.

// Hurry makes a started request stop waiting. It is for the thread that made the request, and does
// nothing after Done.
func (request *Fetch) Hurry() {
	t := request.origin.onThread()
	if request.hurried {
		return
	}
	request.hurried = true
	for _, task := range request.tasks.active {
		if !task.home {
			// This message is counted too, so that it can never meet the task in a later request.
			request.inFlight++
			t.request(task.owner, (*fetchHurry)(task))
		}
	}
}

func (m *fetchHurry) deliver() {
	task := (*fetchTask)(m)
	if task.parked {
		task.expire()
	}
	task.owner.onThread().respond(task.request.origin, (*fetchHurried)(task))
}

func (task *fetchHurried) deliver() { task.request.cameHome() }

// A task comes home only when the whole request is due, so the first one calls back the rest.
func (task *fetchDone) deliver() {
	task.home = true
	if task.request.MaxWaitMs > 0 {
		task.request.Hurry()
	}
	task.request.cameHome()
}

func (request *Fetch) cameHome() {
	request.inFlight--
	if request.inFlight > 0 {
		return
	}
	set := &request.tasks
	if len(set.active) > 1 {
		request.applyMaxBytes()
	}
	for _, task := range set.active {
		task.parts = task.parts[:0]
	}
	set.active = set.active[:0]
	request.Done()
}

// applyMaxBytes holds the tasks together to the limit that each kept alone. Like Kafka, it may leave
// the last batch cut short; clients drop that.
func (request *Fetch) applyMaxBytes() {
	remaining, first := request.MaxBytes, true
	for i := range request.Parts {
		part := &request.Parts[i]
		records := &part.Records
		if records.Length == 0 {
			continue
		}
		allowed := min(part.MaxBytes, remaining)
		if first {
			allowed, first = max(allowed, records.FirstBatchBytes), false
		}
		if allowed < records.FirstBatchBytes {
			records.Release()
			part.Aborted = nil
		}
		records.Length = min(records.Length, max(allowed, 0))
		remaining -= records.Length
	}
}
