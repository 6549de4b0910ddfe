// Package journal lets the appends of all partitions on a disk share one sync.
//
// A log stores its batches in its own segment, and submits them here. The journal's writer copies all that has gathered into
// one round, and writes that to a file which it uses again and again. Only a recovery reads the journal. Once the logs have
// synced their own segments, the file is free.
//
// The journal may refuse an entry, as when it is full. The log then syncs its own segment, which is slower and as safe.
//
// format.go draws the bytes, writer.go follows a round, and source.go says when an entry is no longer needed.
package journal

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"millrace/internal/storage/health"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/blocking"
	"millrace/internal/sys/tally"
)

const (
	// FolderName is that of the journal inside a data folder.
	FolderName = "journal"
	fileCount  = 8

	diskShare     = 16 // as a divisor: the most that a journal takes of its disk
	leastBytes    = 1 << 20
	maxEntryBytes = 1 << 20
)

// Options describe one disk's journal.
type Options struct {
	DataDir string
	// Bytes is the most that its files take together. It is less on a small disk.
	Bytes   int64
	Reserve *reserve.Reserve
	// Rounds, unless it is nil, counts each round for as long as it takes.
	Rounds *health.Operations
	Logger *slog.Logger
}

// Journal is that of one data folder. Any goroutine may use it, and only Close waits.
type Journal struct {
	fileBytes int
	damaged   bool
	lacksFile bool
	counters  counters

	mu        sync.Mutex
	submitted []*Submission
	createDue bool
	tidyDue   bool
	closing   bool

	workDue blocking.Signal
	closed  chan error
}

// Submission is entries that are handed over together. From Submit until Done it is the journal's.
type Submission struct {
	Parts []Part
	// Done is called on the writer's goroutine, which it should not hold up.
	Done func()
}

// Part is the batches that took a log from one end offset to the next. A log submits its parts in order.
type Part struct {
	Source     *Source
	From, Next int64
	// The batches lie in Segment, at Position.
	Segment         Segment
	Position, Bytes int

	// Secured is the outcome: the batches, and all before them, will survive a power cut.
	Secured bool
}

// Segment is where the writer finds a part's batches.
type Segment interface {
	CopyOut(to []byte, position int) error
}

// Open reads what a data folder's journal holds into a set of sources, and starts its writer. It creates no file.
func Open(options Options, sources *Sources) (*Journal, error) {
	dir := filepath.Join(options.DataDir, FolderName)
	j := &Journal{fileBytes: fileBytesFor(options), closed: make(chan error, 1)}
	w := &writer{journal: j, reserve: options.Reserve, rounds: options.Rounds, logger: options.Logger.With("folder", dir)}
	for number := range fileCount {
		f := &file{path: filePath(options.DataDir, number)}
		w.files = append(w.files, f)
		damage, err := f.load(sources)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("cannot read the journal: %w", err), w.closeFiles())
		}
		j.lacksFile = j.lacksFile || !f.existed
		if damage != nil {
			j.damaged = true
			w.logger.Error("the journal is damaged; replicas that needed the damaged part have lost records", "error", damage.Error())
		}
	}
	go func() { j.closed <- w.run() }()
	return j, nil
}

func fileBytesFor(options Options) int {
	bytes := options.Bytes
	var stats unix.Statfs_t
	if unix.Statfs(options.DataDir, &stats) == nil && stats.Blocks > 0 {
		bytes = min(bytes, int64(stats.Blocks)*stats.Frsize/diskShare)
	}
	return int(max(bytes, leastBytes)/fileCount) &^ (blockBytes - 1)
}

// Damaged reports whether Open found a round that was once whole and no longer is.
func (j *Journal) Damaged() bool { return j.damaged }

// LacksFile reports whether Open found a file missing. After a run that called CreateFiles, somebody has removed it.
func (j *Journal) LacksFile() bool { return j.lacksFile }

// CreateFiles has the missing files made, empty, so that the next Open can tell a file that was removed from one that was never needed.
func (j *Journal) CreateFiles() {
	j.mu.Lock()
	j.createDue = j.lacksFile
	j.unlockAndWake()
}

// MaxPartBytes is the size of the largest part that the journal takes.
func (j *Journal) MaxPartBytes() int { return min(maxEntryBytes, j.fileBytes/2) }

// Submit has the parts written with the next round. It does not allocate once the journal is warm.
func (j *Journal) Submit(s *Submission) {
	j.mu.Lock()
	tally.Wrote(&j.mu)
	j.submitted = append(j.submitted, s)
	j.unlockAndWake()
}

// Tidy has the files emptied that no log needs any more, so that the next recovery does not read them.
func (j *Journal) Tidy() {
	j.mu.Lock()
	j.tidyDue = true
	j.unlockAndWake()
}

// Close finishes what was submitted, and empties the files that no log needs. No call may follow.
func (j *Journal) Close() error {
	j.mu.Lock()
	j.closing = true
	j.unlockAndWake()
	return <-j.closed
}

func (j *Journal) unlockAndWake() {
	j.mu.Unlock()
	j.workDue.Raise()
}

// work is what has gathered for the writer.
type work struct {
	submissions           []*Submission
	create, tidy, closing bool
}

// awaitWork is the writer's. It gives back the list that it has finished with.
func (j *Journal) awaitWork(finished []*Submission) work {
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(j.submitted) == 0 && !j.createDue && !j.tidyDue && !j.closing {
		j.mu.Unlock()
		j.workDue.Wait()
		j.mu.Lock()
	}
	tally.Wrote(&j.mu)
	gathered := work{submissions: j.submitted, create: j.createDue, tidy: j.tidyDue, closing: j.closing}
	j.submitted, j.createDue, j.tidyDue = finished[:0], false, false
	return gathered
}

// Stats are a journal's figures since it was opened.
type Stats struct {
	Rounds       int64 // each is one sync
	WrittenBytes int64
	RefusedParts int64
	// UsedBytes is what a recovery would have to read now, of CapacityBytes.
	UsedBytes, CapacityBytes int64
}

type counters struct{ rounds, writtenBytes, refusedParts, usedBytes atomic.Int64 }

// Stats returns the journal's figures.
func (j *Journal) Stats() Stats {
	c := &j.counters
	return Stats{
		Rounds: c.rounds.Load(), WrittenBytes: c.writtenBytes.Load(), RefusedParts: c.refusedParts.Load(),
		UsedBytes: c.usedBytes.Load(), CapacityBytes: int64(j.fileBytes) * fileCount,
	}
}
