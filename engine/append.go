package engine

import (
	"errors"

	"millrace/engine/internal/commitlog"
	"millrace/engine/internal/wheel"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/internal/sys/tally"
)

// This file is the engine's part of a Produce, in the order in which it happens:
//
//  1. The thread that has read the request hands its parts to the handlers that own their partitions.
//  2. Each of those stores its batches.
//  3. A batch waits until the ISR has it, or the disk, if the request or the topic asks for that. See also durability.go.
//  4. The results come home to the first thread.
//
// Refusals, timeouts and waits for room are in append_failures.go.

// leastLoneTimeoutMs gives a sole replica time for its sync. In Kafka a write to one succeeds whatever its timeout is.
const leastLoneTimeoutMs = 5000

// Append is a request to store one batch in each of some partitions.
// From Thread.Append until Done it is the engine's; after that it can be used again.
type Append struct {
	Parts []AppendPart
	// AcksAll holds the results until the whole ISR has the batches, or for TimeoutMs at most.
	AcksAll   bool
	TimeoutMs int64
	// Stored is called when the batches' memory is no longer needed, and Done when the parts have
	// their results. Both run on the thread that made the request.
	Stored, Done func()
	// StoredMayWait lets Stored come only just before Done, which saves a message and a wake-up for each other handler.
	StoredMayWait bool

	leaderLog                      *LeaderLog // set for a coordinator, which writes under one epoch and outlasts a small ISR
	origin                         *Handler
	tasks                          []*appendTask // kept for its next use, for whichever handlers that goes to
	unstoredTasks, unansweredTasks int
}

// AppendPart is one partition's share of an Append.
type AppendPart struct {
	// Partition is nil for a part that the engine is to leave alone.
	Partition *Partition
	// Batch has been validated. The engine writes its offset and leader epoch into it.
	Batch []byte
	// Info holds only while the leader has VerifiedInEpoch, unless that is -1. If a batch would open a transaction that the
	// info does not cover, the engine refuses it and sets Unverified. It also fills in where the log
	// stands: once the transaction's coordinator has agreed, only Info.Verified is left to set.
	Info            producers.BatchInfo
	VerifiedInEpoch int32
	Unverified      bool

	Code                                      errcode.Code
	Message                                   string
	BaseOffset, LogAppendTime, LogStartOffset int64

	task           *appendTask
	queue          *appendQueue // one of the partition's, or nil
	previous, next *AppendPart
	nextOffset     int64
}

// appendTask is the parts of an Append that belong to one handler. Its counts are that handler's.
type appendTask struct {
	request *Append
	owner   *Handler
	parts   []*AppendPart

	unstored, unanswered int
	reportedStored       bool
	timer                wheel.Timer
}

// task returns the request's task with that number, and makes it if it is the first to need so many.
func (request *Append) task(number int) *appendTask {
	if number == len(request.tasks) {
		task := &appendTask{request: request}
		task.timer.Expire = task.timeOut
		request.tasks = append(request.tasks, task)
	}
	return request.tasks[number]
}

// The messages that a task sends home.
type (
	appendStored appendTask
	appendDone   appendTask
)

// Records returns how many offsets a stored batch has taken.
func (part *AppendPart) Records() int64 { return part.nextOffset - part.BaseOffset }

// Step 1: the hand-over, on the thread that has read the request.

// Append starts a request. One thread's requests reach each partition in the order they were made.
// If no part names a partition, Stored and Done are called before it returns.
func (t *Thread) Append(request *Append) {
	t.checkOwner()
	request.origin = t.handler
	taskCount := 0
	for i := range request.Parts {
		part := &request.Parts[i]
		if part.Partition == nil {
			continue
		}
		owner := part.Partition.handler
		way := &t.links[owner.number]
		if way.gathering == nil {
			way.gathering = request.task(taskCount)
			way.gathering.owner = owner
			taskCount++
		}
		tally.Wrote(part)
		part.task = way.gathering
		part.task.parts = append(part.task.parts, part)
	}
	request.unstoredTasks, request.unansweredTasks = taskCount, taskCount
	for _, task := range request.tasks[:taskCount] {
		t.links[task.owner.number].gathering = nil
		t.request(task.owner, task)
	}
	if request.unansweredTasks == 0 {
		request.Stored()
		request.Done()
	}
}

// Step 2: storing, on the thread that owns the partitions.

func (task *appendTask) deliver() {
	// Both counts stay above zero until every part is handed out, as zero sends the task home.
	task.unstored, task.unanswered, task.reportedStored = len(task.parts)+1, len(task.parts)+1, false
	t := task.owner.onThread()
	t.waitingAppends++
	for _, part := range task.parts {
		t.lookahead.advance()
		tally.Wrote(part)
		p := part.Partition.onThread().asLeader()
		mustWait := p.unstored.first != nil // it may not overtake those that wait for room
		if !mustWait {
			mustWait = p.store(part)
		}
		if mustWait {
			p.unstored.push(part)
		}
	}
	task.count(1, 1)
}

// store appends the part's batch or refuses it, unless the log has to make room first.
func (p leader) store(part *AppendPart) (mustWait bool) {
	if code := p.admitWrite(part); code != errcode.None {
		p.refuse(part, code)
		return false
	}
	appended, err := p.appendBatch(part)
	if err != nil {
		if errors.Is(err, commitlog.ErrNotYet) {
			return true
		}
		p.storeFailed(part, err)
		return false
	}
	part.Code, part.Message, part.LogStartOffset = errcode.None, "", p.log.Start()
	part.BaseOffset, part.nextOffset, part.LogAppendTime = appended.BaseOffset, appended.NextOffset, appended.Timestamp
	p.logGrew()

	task := part.task
	if !task.request.AcksAll {
		p.earlyEnd = p.log.End()
	}
	awaitsISR := task.request.AcksAll && part.nextOffset > p.replica.HighWatermark()
	awaitsSync := !task.request.AcksAll && part.nextOffset > p.storedEnd
	switch {
	case awaitsISR:
		p.uncommitted.push(part)
		timeoutMs := task.request.TimeoutMs
		if !p.replicated() {
			timeoutMs = max(timeoutMs, leastLoneTimeoutMs)
		}
		p.startTimer(&task.timer, timeoutMs)
		task.count(1, 0)
	case awaitsSync:
		p.unsynced.push(part)
		task.count(1, 0)
	default:
		task.count(1, 1)
	}
	return false
}

func (p leader) admitWrite(part *AppendPart) errcode.Code {
	if code := p.unavailable(); code != errcode.None {
		return code
	}
	request, epoch := part.task.request, p.replica.State().LeaderEpoch
	if request.leaderLog == nil {
		verifiedInThisEpoch := part.VerifiedInEpoch == epoch || part.VerifiedInEpoch == -1
		part.Info.Verified = part.Info.Verified && verifiedInThisEpoch
		return p.replica.AdmitWrite(request.AcksAll)
	}
	if request.leaderLog.LeaderEpoch != epoch {
		return errcode.NotLeaderOrFollower
	}
	return p.replica.AdmitWrite(false)
}

func (p leader) appendBatch(part *AppendPart) (commitlog.Appended, error) {
	if len(part.Batch) == 0 {
		return commitlog.Appended{BaseOffset: p.log.End(), NextOffset: p.log.End()}, nil
	}
	nothingWasRefused := p.firstBatches.Quiet(p.thread.clock.SteadyMs) && !part.Info.FollowsRefusal
	if !nothingWasRefused {
		return p.appendAfterRefusal(part)
	}
	return p.log.Append(part.Batch, part.Info)
}

// logGrew applies the settings on syncing to new records, and passes them on as far as they may go.
func (p *ownedPartition) logGrew() {
	end, settings := p.log.End(), &p.spec.Config
	if end-max(p.syncOwed, p.syncAsked, p.log.Secured()) >= settings.FlushMessages {
		p.syncOwed = end
		p.markChanged()
	}
	if p.durable {
		p.markChanged()
	} else if end > p.syncAsked {
		p.startTimer(&p.flushTimer, settings.FlushMs)
	}
	if !p.checkpointTimer.IsSet() && p.log.NeedsCheckpoint() {
		p.startCheckpointTimer()
	}
	p.advance()
}

// Step 3: waiting. A follower's fetch or the end of a sync calls advance again, and the turn's end answers.

// advance moves storedEnd and, on a leader, the high watermark.
func (p *ownedPartition) advance() {
	if p.disk.health.Hung() {
		return
	}
	written := p.log.Written()
	if written != p.writtenEnd {
		p.writtenEnd = written
		p.followers.wake()
	}
	reached := p.log.Secured()
	if reached >= p.syncOwed {
		reached = written
	}
	p.storedEnd = max(p.storedEnd, reached)
	moved := p.replica.Advance(p.answeredEnd(), p.thread.clock.SteadyMs)
	if moved {
		p.watermarkMoved()
	}
	if p.replicated() {
		p.updateInventory()
	} else {
		p.updateInventorySoon()
	}
	p.checkOffsets()
}

func (p *ownedPartition) watermarkMoved() {
	watermark := p.replica.HighWatermark()
	p.log.SetCommitted(watermark)
	if p.replicated() {
		p.published.watermarkToSave.Store(watermark)
	}
	p.wakeWatchers()
	if p.uncommitted.first != nil {
		p.markChanged()
	}
}

// settle runs at the end of a turn in which the partition changed. Each step follows all that could
// give it more to do, so one run is enough.
func (p *ownedPartition) settle() {
	p.asLeader().storeWaiting()
	if p.unavailable() == errcode.None {
		p.advance()
	}
	p.asFollower().continueCopy()
	code := p.unavailable()
	switch {
	case code == errcode.None:
		p.asStorage().secureOwed()
		p.asStorage().purgeDeleted()
		if p.log.SyncStalled() {
			p.startTimer(&p.stallTimer, stallRetryMs)
		}
	case code == errcode.KafkaStorageError && p.isBroken():
		p.suspectDisk()
		p.replica.Resign()
		p.asLeader().propose()
	}
	p.asLeader().acknowledgeWaiting()
	p.announceSyncs()
	if code != errcode.None {
		p.wakeWatchers()
	}
	p.asFollower().announceChange()
	if p.detached != nil || p.truncation.state == truncationDue {
		p.asStorage().releaseLogIfIdle()
	}
	p.checkOffsets()
}

// acknowledgeWaiting answers the appends whose outcome is decided. If the partition is unavailable, the others fail.
func (p leader) acknowledgeWaiting() {
	trouble := p.unavailable()
	for part := p.unsynced.first; part != nil && part.nextOffset <= p.storedEnd; part = p.unsynced.first {
		p.unsynced.answer(part, errcode.None)
	}
	if trouble != errcode.None {
		p.unsynced.failWaiting(trouble)
	}
	for part := p.uncommitted.first; part != nil; part = p.uncommitted.first {
		code, decided := p.replica.WriteOutcome(part.nextOffset)
		outlastsSmallISR := code == errcode.NotEnoughReplicasAfterAppend && part.task.request.leaderLog != nil
		switch {
		case decided && !outlastsSmallISR:
			p.uncommitted.answer(part, code)
		case trouble != errcode.None:
			p.uncommitted.answer(part, trouble)
		default:
			return
		}
	}
}

// answer ends a part's wait.
func (q *appendQueue) answer(part *AppendPart, code errcode.Code) {
	q.remove(part)
	if code != errcode.None {
		part.fail(code)
	}
	part.task.count(0, 1)
}

// Step 4: coming home.

// count notes parts as stored and as answered, and reports home when either is true of all.
func (task *appendTask) count(stored, answered int) {
	t := task.owner.onThread()
	task.unstored -= stored
	task.unanswered -= answered
	storedWaits := task.request.StoredMayWait && task.owner != task.request.origin
	switch {
	case task.unanswered == 0:
		t.waitingAppends--
		t.timers.Stop(&task.timer)
		t.respond(task.request.origin, (*appendDone)(task))
	case task.unstored == 0 && !task.reportedStored && !storedWaits:
		task.reportedStored = true
		t.respond(task.request.origin, (*appendStored)(task))
	}
}

func (task *appendStored) deliver() {
	task.request.unstoredTasks--
	if task.request.unstoredTasks == 0 {
		task.request.Stored()
	}
}

func (task *appendDone) deliver() {
	if !task.reportedStored {
		(*appendStored)(task).deliver()
	}
	task.parts = task.parts[:0]
	task.request.unansweredTasks--
	if task.request.unansweredTasks == 0 {
		task.request.Done()
	}
}
