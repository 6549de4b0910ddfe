package engine

import (
	"math"

	"millrace/engine/internal/commitlog"
	"millrace/engine/internal/wheel"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
	"millrace/internal/sys/invariants"
)

// stallRetryMs is how soon syncing is tried again after a passing error.
const stallRetryMs = 1000

// ownedPartition is what only a partition's pinned thread may touch: its log, its role and all that waits on it.
// Its own methods keep those in step. The other jobs each have a type below, which is the same pointer under another name.
type ownedPartition struct {
	// An append uses the fields from here to spec. They lie together for the sake of lookahead.go.
	thread    *Thread
	disk      *disk // as the handle's
	log       Log   // nil if it could not be opened, and while it is being truncated
	replica   *replica.Replica
	slot      Slot // nil until the first try to open it
	published published

	durability

	consumers, followers watchers
	isChanged            bool
	inventoryDue         bool          // it is in the thread's list of that name
	retired              errcode.Code  // what it answers once it is leaving its handler
	detached             chan struct{} // closed when a retired partition has no more jobs

	// The leader's.
	unstored, unsynced, uncommitted appendQueue
	firstBatches                    producers.FirstBatches

	// The follower's.
	copying *Copy
	changed func() // or nil

	// The storage's.
	truncation                  truncation
	flushTimer, checkpointTimer wheel.Timer

	spec       PartitionSpec
	logOptions commitlog.Options // as of its opening
	role       Role              // the latest, which the replica may not have yet
	retiredLog DetachedLog       // once detached is closed, for a diskJob to close; nil if it had no log

	// More of the leader's, the storage's and the recovery's.
	isrTimer                            wheel.Timer
	reopening                           reopening
	secureTimer, stallTimer, purgeTimer wheel.Timer
	hadCheckpointTimer                  bool
	loss                                loss
}

// leader takes a partition's appends, serves its followers and keeps its ISR.
type leader struct{ *ownedPartition }

// storage starts the work on a partition's files, which other threads do, and takes its results.
type storage struct{ *ownedPartition }

// recovery brings a partition back from having lost records.
type recovery struct{ *ownedPartition }

// diskJob opens, truncates or closes a partition's log. It waits for the disk, and so never runs on the
// pinned thread, which has let go of the log meanwhile. It has none of that thread's methods.
type diskJob ownedPartition

func (p *ownedPartition) asLeader() leader     { return leader{p} }
func (p *ownedPartition) asFollower() Follower { return Follower{p} }
func (p *ownedPartition) asStorage() storage   { return storage{p} }
func (p *ownedPartition) asRecovery() recovery { return recovery{p} }
func (p *ownedPartition) asDiskJob() *diskJob  { return (*diskJob)(p) }

// logHost is a partition, as its log sees it.
type logHost ownedPartition

func (p *logHost) Offload(lane commitlog.Lane, work, done func()) {
	(*ownedPartition)(p).offload(lane, work, done)
}

func (p *logHost) Progressed() { (*ownedPartition)(p).markChanged() }

func (p *ownedPartition) attach(opened DetachedLog) {
	opened.SetCommitted(p.replica.HighWatermark())
	log := opened.Attach((*logHost)(p), &p.thread.clock)
	p.log = log
	p.published.startOffset.Store(log.Start())
	p.resetDurability()
	p.logGrew()
	p.updateInventory()
}

// unavailable returns why the partition serves nobody, or None.
func (p *ownedPartition) unavailable() errcode.Code {
	p.thread.checkOwner()
	switch {
	case p.retired != errcode.None:
		return p.retired
	case p.truncation.state != notTruncating:
		return errcode.NotLeaderOrFollower
	case p.isBroken() || p.disk.health.Hung():
		return errcode.KafkaStorageError
	}
	return errcode.None
}

// isBroken reports whether the log is missing or has failed. One whose disk hangs is whole, and goes on where it was.
func (p *ownedPartition) isBroken() bool {
	return p.log == nil || p.log.Failure() != nil || p.disk.failed.Load()
}

// hasLog reports whether the partition is available, or would be if its disk did not hang.
func (p *ownedPartition) hasLog() bool {
	return p.retired == errcode.None && p.truncation.state == notTruncating && !p.isBroken()
}

// admit is unavailable for a reader that names the leader epoch it knows, or -1.
func (p *ownedPartition) admit(leaderEpoch int32, leaderOnly bool) errcode.Code {
	if code := p.unavailable(); code != errcode.None {
		return code
	}
	return p.replica.AdmitRead(leaderEpoch, leaderOnly)
}

func (p *ownedPartition) markChanged() {
	p.thread.checkOwner()
	if !p.isChanged {
		p.isChanged = true
		p.thread.changed = append(p.thread.changed, p)
	}
}

func (p *ownedPartition) startTimer(timer *wheel.Timer, delayMs int64) {
	t := p.thread
	if !timer.IsSet() && delayMs < math.MaxInt64-t.clock.SteadyMs {
		t.timers.Set(timer, t.clock.SteadyMs+delayMs)
	}
}

// startCheckpointTimer brings a durable replica's first checkpoint forward by chance. Partitions that were
// first written together would otherwise always sync together, and hold up the journal's syncs.
func (p *ownedPartition) startCheckpointTimer() {
	delayMs := p.thread.engine.options.CheckpointInterval.Milliseconds()
	if p.durable && !p.hadCheckpointTimer {
		delayMs -= p.thread.engine.randomBelow(delayMs/2 + 1)
	}
	p.hadCheckpointTimer = true
	p.startTimer(&p.checkpointTimer, delayMs)
}

func (p *ownedPartition) stopTimers() {
	for _, timer := range []*wheel.Timer{&p.flushTimer, &p.secureTimer, &p.checkpointTimer, &p.stallTimer, &p.isrTimer, &p.purgeTimer} {
		p.thread.timers.Stop(timer)
	}
}

// releaseLogIfIdle lets go of the log of a partition that is retired or is to be truncated, once the log's jobs have ended.
func (p storage) releaseLogIfIdle() {
	logIsBusy := p.log != nil && p.log.Busy()
	switch {
	case logIsBusy || p.truncation.state == truncationRunning:
	case p.detached != nil:
		p.detach()
	case p.retired == errcode.None:
		p.startTruncation()
	}
}

func (p storage) detach() {
	p.stopTimers()
	if p.log != nil {
		p.retiredLog = p.log.Detach()
	}
	close(p.detached)
	p.detached = nil
}

// checkOffsets follows each change of the log or the high watermark.
func (p *ownedPartition) checkOffsets() {
	if invariants.Enabled && p.unavailable() == errcode.None {
		watermark := p.replica.HighWatermark()
		start, stable, end := p.log.Start(), p.log.StableEnd(watermark), p.log.End()
		ordered := start <= stable && stable <= watermark && watermark <= end
		if !ordered { // the arguments allocate, which tests of the data path would count
			invariants.Check(false, "%s has start %d, last stable offset %d, high watermark %d and end %d", p.spec.folderName(), start, stable, watermark, end)
		}
		p.checkWatchers()
	}
}
