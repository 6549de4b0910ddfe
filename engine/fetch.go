package engine

import (
	"math"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
	"millrace/internal/sys/tally"
	"millrace/segment"
)

// This file is the engine's part of a Fetch, in the order in which it happens:
//
//  1. The thread that has read the request hands its parts to the handlers that own their partitions.
//  2. Each of those reads.
//  3. If there is too little, it parks the request until records come or the time is up, and reads again.
//  4. The results come home to the first thread.
//
// The request and its parts are in fetch_request.go.
// What a fetch session adds is in fetch_standing.go, and what only a follower's fetch needs is in fetch_follower.go.
// Refusals and cold pages are in fetch_failures.go, and what a shortage of open segments changes is in fetch_crowded.go.

// The messages of a fetch, besides its tasks.
type (
	fetchDone    fetchTask
	fetchHurry   fetchTask
	fetchHurried Fetch
)

// fetchTask is the parts of a Fetch that belong to one handler, which reads them in order.
//
// If they do not satisfy the request, the task parks: each part watches its partition, and the task
// holds nothing else. It also parks while cold pages are brought in. Whatever happens to a parked
// task only queues it; it is read again, and sent home, at the end of the turn.
type fetchTask struct {
	request *Fetch
	owner   *Handler
	// parts are the origin's until the task goes out, and again once it is home.
	parts []*FetchPart

	// These are under the request's lock while that is open, and otherwise the origin's.
	isActive, isOut bool
	sharers         int  // how many tasks were active when it went out
	isCalledFor     bool // by the next request; always under the lock

	// The rest is the owner's.
	isAtWork bool // from its arrival until it goes home
	queued   bool
	expired  bool         // no more waiting for records
	woken    []*FetchPart // whose partitions have changed since they were read
	warmth   warmth
	warmErr  error
	warmUps  int // tells the end of this one from that of one which was given up
	counted  int // this task's share of request.available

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

// Step 1: the hand-over, on the thread that has read the request.

// Fetch starts a request. If there is nothing to read and no reason to wait, Done is called before it returns.
func (t *Thread) Fetch(request *Fetch) {
	t.checkOwner()
	request.origin, request.hurried = t.handler, false
	request.available.Store(0)
	var worthWaiting bool
	if request.standing != nil {
		worthWaiting = request.standing.begin(t.clock.SteadyMs)
	} else {
		worthWaiting = request.listParts()
	}
	request.mayWait = worthWaiting && request.MaxWaitMs > 0 && request.MinBytes > 0
	t.waitingFetches++

	request.lock()
	if request.standing != nil {
		request.activateWoken()
		request.open = request.mayWait
	}
	for _, task := range request.tasks.active {
		task.goOut()
		t.request(task.owner, task)
	}
	request.mu.Unlock()

	if !request.mayWait {
		request.hurried = true // No task will wait.
		request.finishIfHome()
		return
	}
	if request.timer.Expire == nil {
		request.timer.Expire = request.Hurry
	}
	// The clock is rounded down, so one more tick keeps the wait from ending early.
	t.timers.Set(&request.timer, t.clock.SteadyMs+request.MaxWaitMs+1)
}

// listParts shares out the parts of a fetch that is not a standing one.
func (request *Fetch) listParts() (worthWaiting bool) {
	urgent := false
	for i := range request.Parts {
		part := &request.Parts[i]
		if part.Partition != nil {
			request.list(part)
		} else {
			urgent = urgent || part.Urgent
		}
	}
	return len(request.tasks.active) > 0 && !urgent
}

// list has a part read in the next request. None may be under way.
func (request *Fetch) list(part *FetchPart) {
	tally.Wrote(part)
	task := request.taskFor(part.Partition.handler)
	if part.task != task { // The owner of a part that watches may be reading this.
		part.task = task
	}
	task.activate()
	task.list(part)
}

func (task *fetchTask) list(part *FetchPart) {
	if !part.isListed {
		part.isListed = true
		task.parts = append(task.parts, part)
	}
}

func (task *fetchTask) activate() {
	if set := &task.request.tasks; !task.isActive {
		task.isActive = true
		set.active = append(set.active, task)
	}
}

func (task *fetchTask) goOut() {
	task.isOut, task.sharers = true, len(task.request.tasks.active)
	task.request.outTasks++
}

// Step 2: reading, on the thread that owns the partitions.

func (task *fetchTask) deliver() {
	request, t := task.request, task.owner.onThread()
	task.isAtWork, task.expired, task.counted = true, !request.mayWait, 0
	if request.standing != nil {
		task.beginStandingRequest()
	} else if t.clock.SteadyMs < t.rotatesUntilMs {
		task.rotate()
	}
	for _, part := range task.parts {
		part.isQuiet = false
		if request.Follower != nil {
			part.Partition.onThread().asLeader().followerFetched(request.Follower, part)
		}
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
		task.pass = readPass{beganMs: task.owner.onThread().clock.SteadyMs}
		task.takeWoken()
	case warmed:
	}
	for pass := &task.pass; pass.next < len(task.parts); pass.next++ {
		part := task.parts[pass.next]
		if part.isQuiet {
			continue
		}
		cold := task.read(part)
		if cold {
			return
		}
		task.warmth, task.warmErr = warmthUnknown, nil
	}
	tally.Wrote(&task.request.available)
	available := task.request.available.Add(int64(task.pass.available - task.counted))
	task.counted = task.pass.available
	hasEnough := available >= int64(task.request.MinBytes)
	if hasEnough || task.expired || task.pass.urgent {
		task.goHome()
		return
	}
	for _, part := range task.parts {
		part.Records.Release()
	}
	task.park()
	switch {
	case len(task.woken) > 0: // while cold pages held up the pass
		task.enqueue()
	case task.request.standing != nil && task.counted == 0:
		task.leave()
	}
}

// read fills in a part's results, unless its pages are cold and have to be brought in first.
func (task *fetchTask) read(part *FetchPart) (cold bool) {
	tally.Wrote(part)
	p, pass := part.Partition.onThread(), &task.pass
	limit, throttled := task.locate(p, part)
	if task.isAtEnd(p, part, limit) {
		part.isQuiet = true
		return false
	}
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

// isAtEnd reports whether a part that has been located lacks nothing, and so can be left alone until its partition changes.
func (task *fetchTask) isAtEnd(p *ownedPartition, part *FetchPart, limit int64) bool {
	hasReadAll := limit != noRecords && part.Offset >= limit
	owesStart := 0 <= part.FollowerStart && part.FollowerStart < part.LogStartOffset
	if !hasReadAll || owesStart || part.NearbyReplica != -1 {
		return false
	}
	follower := task.request.Follower
	return follower == nil || p.asLeader().needsNoNewsOf(follower, part)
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
	part.Redirected = part.NearbyReplica != -1 && p.replica.Holds(part.NearbyReplica, part.Offset)
	switch {
	case part.Divergence.Exists() || part.Redirected:
		task.pass.urgent = true
		return noRecords, false
	case follower != nil:
		return p.asLeader().limitForFollower(follower.ID, part, &task.pass)
	case task.request.ReadCommitted:
		return part.LastStableOffset, false
	}
	return part.HighWatermark, false
}

// Step 3: waiting. A partition that has news wakes its watchers, and the turn's end resumes their tasks.

func (task *fetchTask) park() {
	for _, part := range task.parts {
		part.startWatching()
	}
}

// wake is called for a part whose partition has changed, and which no longer watches it.
func (task *fetchTask) wake(part *FetchPart) {
	if !part.watch.isWoken {
		part.watch.isWoken = true
		task.woken = append(task.woken, part)
	}
	if task.isAtWork || task.join() {
		task.enqueue()
	}
}

// takeWoken has the coming pass read the parts that were woken.
func (task *fetchTask) takeWoken() {
	listed := len(task.parts)
	for i, part := range task.woken {
		task.woken[i], part.watch.isWoken = nil, false
		if !part.isGone {
			part.isQuiet = false
			task.list(part)
		}
	}
	task.woken = task.woken[:0]
	if len(task.parts) > listed {
		sortByRank(task.parts)
	}
}

func (task *fetchTask) enqueue() {
	if !task.queued {
		t := task.owner.onThread()
		task.queued = true
		t.recheck = append(t.recheck, task)
	}
}

// Step 4: coming home.

func (task *fetchTask) goHome() {
	if task.request.standing != nil {
		task.keepWatching()
	} else {
		for _, part := range task.parts {
			part.stopWatching()
		}
		task.takeWoken()
	}
	task.isAtWork = false
	task.owner.onThread().respond(task.request.origin, (*fetchDone)(task))
}

// Hurry makes a started request stop waiting. It is for the thread that made the request, and does
// nothing after Done. Done comes later in the turn at the earliest.
func (request *Fetch) Hurry() {
	t := request.origin.onThread()
	if request.hurried {
		return
	}
	request.lock()
	request.open = false
	request.mu.Unlock()
	request.callBack()
	if request.outTasks == 0 {
		request.hurries++
		t.respond(t.handler, (*fetchHurried)(request))
	}
}

// callBack sends for the tasks that are out, once. The request is no longer open.
func (request *Fetch) callBack() {
	if request.hurried {
		return
	}
	request.hurried = true
	for _, task := range request.tasks.active {
		if task.isOut {
			// This message is awaited too, so that it can never meet the task in a later request.
			request.hurries++
			request.origin.onThread().request(task.owner, (*fetchHurry)(task))
		}
	}
}

func (m *fetchHurry) deliver() {
	task := (*fetchTask)(m)
	if task.isAtWork {
		task.expired = true
		task.enqueue()
	}
	task.owner.onThread().respond(task.request.origin, (*fetchHurried)(task.request))
}

func (m *fetchHurried) deliver() {
	m.hurries--
	(*Fetch)(m).finishIfHome()
}

// A task comes home only when the whole request is due, so the first one calls back the rest.
func (task *fetchDone) deliver() {
	request := task.request
	request.lock()
	request.open, task.isOut = false, false
	request.outTasks--
	request.mu.Unlock()
	request.callBack()
	request.finishIfHome()
}

// finishIfHome is for a request that is no longer open.
func (request *Fetch) finishIfHome() {
	if request.outTasks > 0 || request.hurries > 0 {
		return
	}
	t := request.origin.onThread()
	t.waitingFetches--
	t.timers.Stop(&request.timer)
	if request.standing != nil {
		request.finishStandingRequest()
	} else {
		request.unlistParts()
	}
	request.Done()
}

func (request *Fetch) unlistParts() {
	set := &request.tasks
	if len(set.active) > 1 {
		budget := request.byteBudget()
		for i := range request.Parts {
			budget.spend(&request.Parts[i])
		}
	}
	for _, task := range set.active {
		for _, part := range task.parts {
			part.isListed = false
		}
		task.parts, task.isActive = task.parts[:0], false
	}
	set.active = set.active[:0]
}
