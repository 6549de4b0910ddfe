// Package commitlog is one partition's folder: its segments, producers and leader epochs.
//
// The types say which thread may call:
//
//   - A Log belongs to one handler thread, and never waits for the disk there. So do its parts, each with one job:
//     Securer, Syncer, Retention, Cleaner, Copier, AbortIndex, Repairer, roomMaker and opener.
//   - What is slow runs as a job on another thread, and its outcome is applied back on the handler's. A job uses
//     the Folder, and what was copied for it, as in a syncJob or a Draft.
//   - A Detached is a log without a handler, which may wait for the disk. Open returns one, after a recoverer
//     has read the folder. Only a Detached can be truncated or closed.
//
// A Produce passes through append.go, on a broker with several disks also through stage.go, and a Fetch through read.go.
package commitlog

import (
	"log/slog"
	"math"
	"time"

	"millrace/internal/config"
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/invariants"
	"millrace/internal/sys/quiet"
)

// Lane is a kind of job. Each has threads of its own, so that none waits behind another kind.
type Lane int

// The lanes.
const (
	LaneRoom       Lane = iota // creating and extending files; appends may be waiting
	LaneSync                   // acknowledgements are waiting
	LaneCheckpoint             // nobody is waiting
	LaneRead                   // opening segments and reading cold pages
	LaneCount
)

// Host is the handler, as a log sees it.
type Host interface {
	// Offload runs work on another thread, then done on the handler's.
	Offload(lane Lane, work, done func())
	// Progressed says that a job has ended, so whatever waits on the log should look again.
	Progressed()
}

// Options describe a log.
type Options struct {
	// Stage is that of the log's handler and disk. Without one, the handler writes to the files itself.
	Stage              *Stage
	Journal            JournalOptions
	Config             config.Topic
	Dir                string
	TopicID            metadata.TopicID
	ProducerExpiration time.Duration
	MaxProducers       int
	ProducerBudget     *producers.Budget // nil for none
	Logger             *slog.Logger
	// Reserve is that of the disk, or nil. Markers may draw on it, and all batches of an Essential log.
	Reserve   *reserve.Reserve
	Essential bool
	// Cache is that of the log's handler and disk. It is nil for a log that is never attached.
	Cache *Cache
	// Damaged, unless it is nil, is told of a segment in which a read has met damage. Any thread may call it.
	Damaged func(base int64)
}

// Clock is the time of a handler's turn.
type Clock struct {
	SteadyMs int64 // never steps back
	WallMs   int64
}

// Log appends and reads the records of one partition. Only the thread of its handler may use it.
//
// Its offsets stand in this order: First <= checkpointed <= Synced <= Secured <= Written <= End, and First <= Start <= End.
// A sealed file's last batch ends where the next file begins, even after compaction.
type Log struct {
	// An append uses the fields from here to options. They lie together for the sake of Prefetch.
	clock *Clock
	host  Host

	files      fileList
	start, end int64
	committed  int64 // the high watermark, or unlimited until it is known
	producers  producers.Table
	epochs     epochs.History
	summary    summary

	appendedBytes int64 // since it was opened

	written      mark // while something is staged; see writtenMark
	shareOfRound int  // its place in the Stage's next round, counting from 1, or 0

	jobs    int
	failure error

	// The parts lie inside the Log, so that an append follows no pointer to them.
	room      roomMaker
	Securer   Securer
	Syncer    Syncer
	Retention Retention

	options           Options
	journalKey        logformat.JournalKey // it may not be on disk yet
	producersWarnings quiet.Limiter

	Folder  Folder
	opener  opener
	Cleaner Cleaner
	Copier  Copier
	Aborts  AbortIndex
}

func newLog(options Options) *Log {
	l := &Log{options: options, clock: &Clock{WallMs: time.Now().UnixMilli()}, committed: unlimited, Folder: folderOf(&options)}
	l.room.log, l.opener.log, l.Syncer.log, l.Retention.log = l, l, l, l
	l.Cleaner.log, l.Copier.log, l.Aborts.log, l.Securer.log = l, l, l, l
	return l
}

const (
	unsealed  = math.MaxInt64
	unlimited = math.MaxInt64 // as the value of a setting
)

// Configure changes the topic's settings. A larger segment.bytes and those of the indexes apply from the next segment.
func (l *Log) Configure(settings config.Topic) {
	l.options.Config = settings
	l.Folder.reshape(&l.options.Config, l.Cleaner.gaps)
}

// Start returns the first offset that consumers may read.
func (l *Log) Start() int64 { return l.start }

// First returns where the files begin, which is where a new follower does.
func (l *Log) First() int64 {
	if len(l.files) == 0 {
		return l.end
	}
	return l.files[0].base
}

// End returns the offset of the next record.
func (l *Log) End() int64 { return l.end }

// Size returns the bytes of the batches.
func (l *Log) Size() (bytes int64) {
	for _, f := range l.files {
		bytes += f.bytes()
	}
	return bytes
}

// Empty reports whether the log has neither records nor open transactions, which outlive theirs.
func (l *Log) Empty() bool { return l.First() == l.end && l.producers.StableEnd(l.end) == l.end }

// SetCommitted notes the high watermark. Truncations seldom go below it, so checkpoints keep the
// newest snapshot that is not above it, for them to replay from.
func (l *Log) SetCommitted(offset int64) {
	l.committed = offset
	l.producers.Commit(offset)
}

// Producers returns the state of the log's producers.
func (l *Log) Producers() []producers.State { return l.producers.States() }

// Epochs returns the log's leader epochs, for reading.
func (l *Log) Epochs() *epochs.History { return &l.epochs }

// BeginEpoch notes that the records from End on belong to a new leader epoch.
func (l *Log) BeginEpoch(epoch int32) {
	l.Cleaner.confineLeadersPurge()
	began := l.epochs.Begin(epoch, l.end)
	if began {
		l.Syncer.epochsChanged = true
	}
}

// DropEmptyEpoch forgets an epoch that starts at End. A follower's epochs are those of its records.
func (l *Log) DropEmptyEpoch() {
	latest := l.epochs.Latest()
	l.epochs.DropFrom(l.end)
	if l.epochs.Latest() != latest {
		l.Syncer.epochsChanged = true
	}
}

// Failure returns why the log is offline, or nil. It stays offline until it is opened again.
func (l *Log) Failure() error { return l.failure }

func (l *Log) fail(err error) {
	if l.failure == nil {
		l.failure = err
		l.Folder.logger.Error("partition is offline until the broker restarts", "error", err.Error())
	}
}

// Busy reports whether a job is under way.
func (l *Log) Busy() bool { return l.jobs > 0 }

func (l *Log) offload(lane Lane, work, done func()) {
	l.jobs++
	l.host.Offload(lane, work, func() {
		l.jobs--
		done()
		if invariants.Enabled {
			l.checkOrder()
		}
		l.host.Progressed()
	})
}

// checkOrder panics unless the log's offsets and its files stand in order. It allocates only then.
func (l *Log) checkOrder() {
	if l.start < l.First() || l.start > l.end {
		invariants.Check(false, "the log's files begin at %d, it starts at %d, and it ends at %d", l.First(), l.start, l.end)
	}
	for i, f := range l.files {
		next := int64(unsealed)
		if i+1 < len(l.files) {
			next = l.files[i+1].base
		}
		if f.base >= f.end || f.end != next {
			invariants.Check(false, "a segment spans the offsets from %d to %d, and the next begins at %d", f.base, f.end, next)
		}
	}
}
