package engine

import (
	"millrace/engine/internal/commitlog"
	"millrace/internal/config"
	"millrace/internal/kafka/batch"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
	"millrace/internal/storage/inventory"
	"millrace/segment"
)

// This file has all that replication asks of a disk. A broker's answers come from files, through medium_files.go. Those of
// the simulation come from its model, so that it runs the very code that a broker does; see stepped.go.
//
// Package commitlog describes each method. Work that only makes sense on files, such as compaction, goes by ownedPartition.files.

// Medium keeps the replicas of one disk, and their inventory. All methods but Full may wait.
type Medium interface {
	// Open recovers a log, or creates it. The error is ErrLost if it lacks what is expected.
	Open(LogOptions, Expected) (DetachedLog, error)
	// Create is Open for a replica that is not known to have held anything.
	Create(LogOptions) (DetachedLog, error)
	// Salvage makes a sound log of what remains of one, and fills it with gaps up to an end.
	Salvage(options LogOptions, end int64) (DetachedLog, error)
	// SetAside durably renames a replica's folder, unless an earlier call has.
	SetAside(folder, aside string) error
	Remove(aside string) error
	// SegmentBytes returns the size of the records in a folder whose log is not open.
	SegmentBytes(folder string) int64
	// Full reports whether the disk has no room for records. Any thread may call it.
	Full() bool

	Entry(metadata.PartitionID) (entry inventory.Entry, listed bool)
	Entries() map[metadata.PartitionID]inventory.Entry
	PutEntry(metadata.PartitionID, inventory.Entry) (Slot, error)
	SyncInventory() error
}

// Slot is the place of one replica's entry in the inventory.
type Slot interface {
	Entry() inventory.Entry
	Store(inventory.Entry) error
	StoreDurably(inventory.Entry) error
}

// Log is a replica's records, while a handler has them. No method waits.
type Log interface {
	replica.Log
	First() int64
	Written() int64
	StableEnd(highWatermark int64) int64
	Empty() bool
	Size() int64
	Failure() error

	Configure(config.Topic)
	SetCommitted(offset int64)
	BeginEpoch(epoch int32)
	DropEmptyEpoch()

	// The leader's writes.
	Append(batch.Batch, producers.BatchInfo) (Appended, error)
	KnowsProducer(id int64) bool
	ForgottenProducers() producers.Forgotten

	// The follower's.
	Copy(batches []byte, leaderEpoch int32, committed int64) (used int, err error)
	ForgetAsLeader(latest producers.Forgotten, leaderEpoch int32)
	Purged() replica.Purge
	AdoptPurge(replica.Purge) error
	ConfinePurge() error

	// Reads.
	Slice(segment.Read) (slice segment.Slice, moreLater bool, err error)
	Warm(read segment.Read, done func(error))
	FindAborted(from, to int64) ([]producers.Aborted, error)
	WarmAborted(from, to int64, done func(error))

	// Syncs.
	Secure()
	Secured() int64
	NeedsCheckpoint() bool
	Checkpoint()
	SyncStalled() bool
	RetrySync()

	// Deletion.
	RaiseStart(offset int64)
	SavedStart() int64
	RemoveDeleted() (delayMs int64, more bool)

	// For the inventory.
	CachedSize() int64
	Layout() uint32
	LastFile() (base int64, exists bool)

	// Detach may be called once the log is not Busy.
	Busy() bool
	Detach() DetachedLog
}

// DetachedLog is a log that no handler has. Those of its methods that return an error may wait.
type DetachedLog interface {
	Start() int64
	End() int64
	Failure() error
	SetCommitted(offset int64)
	Attach(LogHost, *Clock) Log

	Truncate(offset int64) (DetachedLog, error)
	Reset(offset int64) (DetachedLog, error)
	Reopen() (DetachedLog, error)
	Close() error
	Discard()
}

// These types of package commitlog are part of the interfaces above.
type (
	// LogOptions describe a log.
	LogOptions = commitlog.Options
	// Expected is what a folder is known to have held.
	Expected = commitlog.Expected
	// LogHost is a handler, as a log sees it.
	LogHost = commitlog.Host
	// Clock is the time of a handler's turn.
	Clock = commitlog.Clock
	// Appended is where a batch lies.
	Appended = commitlog.Appended
)

var (
	// ErrNotYet says that a Log is making room. The call is to be made again after LogHost.Progressed.
	ErrNotYet = commitlog.ErrNotYet
	// ErrLost says that a folder lacks records which it once held.
	ErrLost = commitlog.ErrLost
)
