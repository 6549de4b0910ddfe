package engine

import (
	"sync/atomic"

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
	// PreferredLeaders is how many brokers share the lead of the topic. It bears only on the choice of a handler.
	PreferredLeaders int
}

func (s *PartitionSpec) folderName() string { return logformat.FolderName(s.Topic, s.Index) }

// Partition is the handle by which any goroutine reaches this broker's replica of a partition.
//
// StartOffset, Handler, Dir, OnFailedDisk, OnHungDisk, Lost and Disproves return at once. The other methods wait for the
// partition's thread, so no pinned thread may call them: those use Thread.Append, Thread.Fetch and Thread.Follower.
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
	p.handler.wait(finished)
}

// StartOffset returns the log's first offset.
func (p *Partition) StartOffset() int64 { return p.published().startOffset.Load() }

// Handler returns the partition's owner.
func (p *Partition) Handler() *Handler { return p.handler }

// retiring is a partition whose handler is letting go of it.
type retiring struct {
	*Partition
	detached chan struct{}
}

// retire has the handler answer all that waits on the partition, and let go of the log.
func (p *Partition) retire(answer errcode.Code) retiring {
	detached := make(chan struct{})
	p.handler.Post(func() {
		owned := p.onThread()
		owned.retired, owned.detached = answer, detached
		owned.markChanged()
	})
	return retiring{p, detached}
}

// wait returns once the log's jobs have ended. The rest is then the caller's job.
func (p retiring) wait() *diskJob {
	p.handler.wait(p.detached)
	return p.owned.asDiskJob()
}

// Sound reports whether the replica has its log, with nothing lost, on a disk that works.
func (p *Partition) Sound() (sound bool) {
	p.await(func(owned *ownedPartition, done func()) {
		sound = owned.unavailable() == errcode.None && owned.loss.state == lossNone
		done()
	})
	return sound
}
