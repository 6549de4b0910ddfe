package engine

import (
	"math"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"millrace/engine/internal/commitlog"
	"millrace/engine/internal/wheel"
	"millrace/internal/config"
	"millrace/internal/errcode"
	"millrace/internal/metadata"
)

// stallRetryMs is how soon syncing is tried again after a passing error.
const stallRetryMs = 1000

// PartitionSpec names a partition and gives its settings.
type PartitionSpec struct {
	Topic       string
	TopicID     metadata.TopicID
	Index       int32
	LeaderEpoch int32
	Config      config.Topic
}

func (s *PartitionSpec) folderName() string { return s.Topic + "-" + strconv.Itoa(int(s.Index)) }

// retirement is what a partition that has left its handler answers.
type retirement errcode.Code

const (
	retiredByStop     = retirement(errcode.NotLeaderOrFollower)
	retiredByDeletion = retirement(errcode.UnknownTopicOrPartition)
)

// Partition is a log and all that waits on it. Its state belongs to its handler's thread.
type Partition struct {
	spec    PartitionSpec
	handler *Handler
	log     *commitlog.Log // nil if it could not be opened

	// highWatermark ends what consumers may see and producers have been told is stored.
	highWatermark int64
	// startOffset mirrors the log's, for other threads.
	startOffset atomic.Int64
	// syncOwed is the offset up to which flush.messages wants the log on disk before the watermark moves.
	syncOwed int64
	// syncAsked is the log's end when it was last told to sync.
	syncAsked int64

	unstored, unacknowledged appendQueue
	watchers                 *FetchPart // parked fetches
	watchersDue              bool

	flushTimer, checkpointTimer, stallTimer wheel.Timer

	isChanged bool
	retired   retirement
	detached  chan struct{} // closed when a retired partition has no more jobs
}

func (e *Engine) openPartition(spec PartitionSpec) *Partition {
	p := &Partition{spec: spec, handler: e.handlerFor(spec.Topic, spec.Index)}
	logger := e.options.Logger.With("partition", spec.folderName())
	log, err := commitlog.Open(commitlog.Options{
		Dir: filepath.Join(e.options.Dir, spec.folderName()), TopicID: spec.TopicID, Config: spec.Config,
		ProducerExpiration: e.options.ProducerExpiration, Logger: logger,
	})
	if err != nil {
		logger.Error("partition is offline: it cannot be opened", "error", err.Error())
		return p
	}
	p.log = log
	p.startOffset.Store(log.Start())
	p.flushTimer.Expire, p.checkpointTimer.Expire, p.stallTimer.Expire = p.sync, log.Checkpoint, log.Retry
	// Waiting keeps the files that recovery left open from piling up outside the handler's cache.
	p.await(func(done func()) {
		log.Attach((*logHost)(p), p.handler.segments, &p.handler.clock)
		log.BeginEpoch(spec.LeaderEpoch)
		p.highWatermark, p.syncAsked = log.Synced(), log.Synced()
		p.logGrew()
		done()
	})
	return p
}

// StartOffset returns the log's first offset. Any thread may call it.
func (p *Partition) StartOffset() int64 { return p.startOffset.Load() }

// await runs a function on the partition's handler, and returns once that has called done.
func (p *Partition) await(run func(done func())) {
	finished := make(chan struct{})
	p.handler.Post(func() { run(func() { close(finished) }) })
	<-finished
}

// logHost is a partition, as its log sees it.
type logHost Partition

func (p *logHost) Offload(lane commitlog.Lane, work, done func()) {
	p.handler.offload(lane, work, done)
}

func (p *logHost) Progressed() { (*Partition)(p).markChanged() }

// unavailable returns why the partition serves nobody, or None.
func (p *Partition) unavailable() errcode.Code {
	switch {
	case p.retired != 0:
		return errcode.Code(p.retired)
	case p.log == nil || p.log.Failure() != nil:
		return errcode.KafkaStorageError
	}
	return errcode.None
}

// admit is unavailable for a client that names the leader epoch it knows, or -1.
func (p *Partition) admit(leaderEpoch int32) errcode.Code {
	switch code := p.unavailable(); {
	case code != errcode.None || leaderEpoch == -1 || leaderEpoch == p.spec.LeaderEpoch:
		return code
	case leaderEpoch < p.spec.LeaderEpoch:
		return errcode.FencedLeaderEpoch
	}
	return errcode.UnknownLeaderEpoch
}

func (p *Partition) markChanged() {
	if !p.isChanged {
		p.isChanged = true
		p.handler.changed = append(p.handler.changed, p)
	}
}

// logGrew applies the flush settings to new records, and shows them if no sync is owed.
func (p *Partition) logGrew() {
	end, settings := p.log.End(), &p.spec.Config
	if end-max(p.syncOwed, p.syncAsked) >= settings.FlushMessages {
		p.syncOwed = end
		p.markChanged()
	}
	if end > p.syncAsked {
		p.startTimer(&p.flushTimer, settings.FlushMs)
	}
	if !p.checkpointTimer.IsSet() && p.log.NeedsCheckpoint() {
		p.startTimer(&p.checkpointTimer, p.handler.engine.options.CheckpointInterval.Milliseconds())
	}
	p.raiseWatermark()
}

func (p *Partition) startTimer(timer *wheel.Timer, delayMs int64) {
	if h := p.handler; !timer.IsSet() && delayMs < math.MaxInt64-h.clock.SteadyMs {
		h.timers.Set(timer, h.clock.SteadyMs+delayMs)
	}
}

func (p *Partition) sync() {
	p.syncAsked = p.log.End()
	p.log.Sync()
}

func (p *Partition) raiseWatermark() {
	reached := p.log.Synced()
	if reached >= p.syncOwed {
		reached = p.log.End()
	}
	if reached > p.highWatermark {
		p.highWatermark = reached
		if p.watchers != nil {
			p.watchersDue = true
			p.markChanged()
		}
	}
}

// settle runs at the end of a turn in which the partition changed.
func (p *Partition) settle() {
	available := p.unavailable() == errcode.None
	p.storeWaiting()
	if available {
		p.raiseWatermark()
		if p.syncOwed > p.syncAsked {
			p.sync()
		}
		if p.log.Stalled() {
			p.startTimer(&p.stallTimer, stallRetryMs)
		}
	}
	p.acknowledgeWaiting()
	if p.watchersDue || !available {
		p.watchersDue = false
		for part := p.watchers; part != nil; part = part.nextWatcher {
			part.leg.poke()
		}
	}
	if p.detached != nil && (p.log == nil || !p.log.Busy()) {
		p.detach()
	}
}

// retire returns when the handler has answered all that waited and let go of the log.
func (p *Partition) retire(reason retirement) {
	detached := make(chan struct{})
	p.handler.Post(func() {
		p.retired, p.detached = reason, detached
		p.markChanged()
	})
	<-detached
}

func (p *Partition) detach() {
	for _, timer := range []*wheel.Timer{&p.flushTimer, &p.checkpointTimer, &p.stallTimer} {
		p.handler.timers.Stop(timer)
	}
	if p.log != nil {
		p.log.Detach()
	}
	close(p.detached)
	p.detached = nil
}
