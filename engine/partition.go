package engine

import (
	"sync/atomic"

	"millrace/engine/internal/commitlog"
	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/invariants"
)

// PartitionSpec names a partition and gives its settings.
type PartitionSpec struct {
	Topic   string
	TopicID metadata.TopicID
	Index   int32
	Config  config.Topic
	// Offline says that the replica's disk has failed, so that it must not be opened or made again.
	Offline bool
	// Essential says that it takes records even when its disk is full, as a coordinator's must.
	Essential bool
	// CountedOn says that the cluster takes this replica to have the committed records.
	CountedOn bool
}

func (s *PartitionSpec) folderName() string { return logformat.FolderName(s.Topic, s.Index) }

// Partition is the handle by which any goroutine reaches this broker's replica of a partition.
//
// StartOffset, Handler, Dir, OnFailedDisk, Lost and Disproves return at once. The other methods wait for the partition's
// thread, so no pinned thread may call them: those use Thread.Append, Thread.Fetch and Thread.Follower.
type Partition struct {
	handler *Handler
	disk    *disk // nil if there is no place for it
	id      metadata.PartitionID
	topic   string
	folder  string // its name

	compaction compaction

	// owned is reached through await and onThread, except before the handler has the partition and after it has let go.
	owned ownedPartition
}

// published is what a partition's thread tells the others.
type published struct {
	startOffset     atomic.Int64
	compacts        atomic.Bool
	watermarkToSave atomic.Int64 // unsaved if the partition has no other replica
	lastFile        atomic.Int64 // the base of the segment that takes appends, or noFile
	unreported      atomic.Bool  // see Lost
	disprovedEpoch  atomic.Int32 // see Disproves
}

func (p *Partition) published() *published { return &p.owned.published }

// onThread is for code that runs on the partition's thread, such as a message that was sent to it.
func (p *Partition) onThread() *ownedPartition {
	if invariants.Enabled {
		p.handler.thread.checkOwner()
	}
	return &p.owned
}

// await runs a function on the partition's thread, and returns once that has called done.
func (p *Partition) await(run func(owned *ownedPartition, done func())) {
	finished := make(chan struct{})
	p.handler.Post(func() { run(p.onThread(), func() { close(finished) }) })
	<-finished
}

// StartOffset returns the log's first offset.
func (p *Partition) StartOffset() int64 { return p.published().startOffset.Load() }

// Handler returns the partition's owner.
func (p *Partition) Handler() *Handler { return p.handler }

func (e *Engine) openPartition(spec PartitionSpec, savedWatermark int64) *Partition {
	handle := &Partition{handler: e.handlerFor(spec.Topic, spec.Index), id: spec.id(), topic: spec.Topic, folder: spec.folderName()}
	p := &handle.owned // ours until it is attached
	p.thread, p.spec = &handle.handler.thread, spec
	p.published.compacts.Store(spec.Config.Compacts)
	p.published.lastFile.Store(noFile)
	p.published.disprovedEpoch.Store(-1)
	p.flushTimer.Expire, p.purgeTimer.Expire, p.isrTimer.Expire = p.asStorage().flush, p.asStorage().purgeDeleted, p.asLeader().checkISR
	p.checkpointTimer.Expire, p.stallTimer.Expire = func() { p.log.Syncer.Checkpoint() }, func() { p.log.Syncer.Retry() }
	p.secureTimer.Expire = func() { p.log.Securer.Secure() }
	held := e.lastEntry(&spec)
	again := reopening{watermark: savedWatermark, unmade: e.Find(spec) == "" && held.End.Offset == 0}
	again.open = func() (*commitlog.Detached, error) { return p.asDiskJob().openLog(held) }
	var log *commitlog.Detached
	var watermarkIsCurrent bool
	folder, err := e.place(handle, &spec)
	p.disk = handle.disk
	if err == nil {
		p.logOptions = commitlog.Options{
			Dir: folder, TopicID: spec.TopicID, Config: spec.Config, Reserve: p.disk.reserve, Essential: spec.Essential,
			ProducerExpiration: e.options.ProducerExpiration, MaxProducers: e.options.MaxProducers, ProducerBudget: e.options.ProducerBudget,
			Logger: e.options.Logger.With("partition", spec.folderName()), Journal: handle.journalOptions(),
		}
		again.watermark, watermarkIsCurrent = lastWatermark(savedWatermark, held, e.options.LastRuns[p.disk.path])
		log, err = again.open()
	}
	watermark := int64(0)
	if err == nil {
		watermark = min(max(again.watermark, log.Start()), log.End())
	}
	p.replica = p.newReplica(watermark)
	if watermarkIsCurrent {
		p.replica.ConfirmWatermark()
	}
	p.published.watermarkToSave.Store(min(savedWatermark, watermark))
	if err != nil {
		p.asStorage().failToOpen(err, again)
		return handle
	}
	// Waiting keeps the files that recovery left open from piling up outside the handler's cache.
	handle.await(func(owned *ownedPartition, done func()) {
		owned.attach(log)
		done()
	})
	return handle
}

// retire returns when the handler has answered all that waited and let go of the log. The rest is then the caller's job.
func (p *Partition) retire(answer errcode.Code) *diskJob {
	detached := make(chan struct{})
	p.handler.Post(func() {
		owned := p.onThread()
		owned.retired, owned.detached = answer, detached
		owned.markChanged()
	})
	<-detached
	return p.owned.asDiskJob()
}
