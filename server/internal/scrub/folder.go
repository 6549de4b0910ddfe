package scrub

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"millrace/engine"
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/storage/damage"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
)

// maxAnswers bounds the requests of other brokers that wait for one disk.
const maxAnswers = 8

// folder is the scrubbing of one of log.dirs.
type folder struct {
	*Scrubber
	dir       string
	pacer     pacer
	queue     queue
	badBlocks badBlocks
	requested chan struct{} // a pass
	answering chan struct{}
	repairing sync.Mutex // held for a whole repair
	saving    sync.Mutex

	readBytes, comparedBytes atomic.Int64

	mu              sync.Mutex // never held while waiting for a disk
	state           state
	unsaved         bool
	found, repaired int64
	beginsAgain     bool   // a pass has been requested, and has yet to begin
	interrupt       func() // ends the pass that is under way
}

// state is what outlasts a restart, as JSON in the folder's logformat.ScrubFile. Without it, the next pass finds all again.
type state struct {
	scrubbing.Progress
	// A running pass has done the replicas before this one, and this one below Offset.
	Replica  replicaName         `json:"replica"`
	Offset   int64               `json:"offset"`
	Findings []scrubbing.Finding `json:"findings"`
}

type replicaName struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

func nameOf(p *engine.Partition) replicaName { return replicaName{p.Topic(), p.ID().Partition} }

func newFolder(s *Scrubber, dir string) *folder {
	return &folder{
		Scrubber: s, dir: dir, pacer: pacer{bytesPerSecond: s.Settings.BytesPerSecond}, queue: newQueue(),
		requested: make(chan struct{}, 1), answering: make(chan struct{}, maxAnswers), interrupt: func() {},
	}
}

func (f *folder) statePath() string { return filepath.Join(f.dir, logformat.ScrubFile) }

// load also takes up the repairs that were waiting.
func (f *folder) load() {
	var loaded state
	content, err := os.ReadFile(f.statePath())
	if err == nil {
		err = json.Unmarshal(content, &loaded)
	}
	if err != nil {
		if !errors.Is(err, os.ErrNotExist) {
			f.Logger.Warn("cannot read how far scrubbing has come; it begins again", "file", f.statePath(), "error", err.Error())
		}
		return
	}
	loaded.Findings = slices.DeleteFunc(loaded.Findings, func(finding scrubbing.Finding) bool {
		if finding.Outcome != scrubbing.Waiting {
			return false
		}
		p, _ := f.Catalog.Current().ByName(finding.Topic).Replica(finding.Partition, false)
		base, isSegments := logformat.SegmentOf(finding.File)
		if p == nil || !isSegments {
			return true
		}
		f.queue.add(suspect{partition: p, base: base, withAborts: true})
		return false
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state = loaded
}

// update changes the state, for the next save.
func (f *folder) update(change func(*state)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.state)
	f.unsaved = true
}

// save writes nothing unless something has changed.
func (f *folder) save() {
	f.saving.Lock()
	defer f.saving.Unlock()
	f.mu.Lock()
	unsaved := f.unsaved
	content, _ := json.Marshal(f.state) // it fails only for types that are not used here
	f.unsaved = false
	f.mu.Unlock()
	if !unsaved {
		return
	}
	if err := durable.WriteFile(f.statePath(), content); err != nil {
		f.Logger.Warn("cannot save how far scrubbing has come", "error", err.Error())
	}
}

func (f *folder) status() scrubbing.Folder {
	f.mu.Lock()
	defer f.mu.Unlock()
	status := scrubbing.Folder{
		Dir: f.dir, Progress: f.state.Progress, ReadBytes: f.readBytes.Load(), ComparedBytes: f.comparedBytes.Load(),
		Found: f.found, Repaired: f.repaired, Findings: append([]scrubbing.Finding{}, f.state.Findings...),
	}
	status.Running = status.Running || f.beginsAgain
	for _, finding := range status.Findings {
		switch finding.Outcome {
		case scrubbing.Waiting, scrubbing.Differs:
			status.Unrepaired++
		case scrubbing.Unreadable:
			status.UnreadableOffsets += finding.To - finding.From
		case scrubbing.Repaired, scrubbing.Gone:
		}
	}
	return status
}

// paced returns what holds a reader to the folder's rate.
func (f *folder) paced(ctx context.Context) func(bytes int) error {
	return func(bytes int) error {
		f.readBytes.Add(int64(bytes))
		return f.pacer.wait(ctx, bytes)
	}
}

// unpaced is for a repair, for which consumers may be waiting.
func unpaced(ctx context.Context) func(bytes int) error {
	return func(int) error { return ctx.Err() }
}

// pastCache returns how a file is read from the disk, if that holds up no append.
func pastCache(file *engine.File) damage.Source {
	if file.Busy {
		return damage.Gentle
	}
	return damage.Disk
}
