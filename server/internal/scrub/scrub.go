// Package scrub finds damage in a broker's replicas, and repairs it.
//
// Each data folder has two goroutines, so that a disk that hangs holds up no other. One goes through all its files at a
// bounded rate, and compares them with another replica (pass.go, compare.go). The other repairs what that pass, or any
// reader, has found (repair.go), with batches from wherever they are sound (sources.go). answer.go serves the other brokers.
package scrub

import (
	"context"
	"log/slog"
	"math"
	"runtime/pprof"
	"sync"
	"time"

	"millrace/engine"
	"millrace/internal/config"
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/transport"
	"millrace/server/internal/catalog"
	"millrace/server/internal/peers"
)

const (
	// stopPatience is how long a stop waits for a disk that hangs.
	stopPatience = 5 * time.Second
	// callsPerFolder are one for the pass and one for a repair.
	callsPerFolder = 2
)

// Options are the parts of a broker that the scrubber works with.
type Options struct {
	Settings config.Scrub
	Dirs     []string
	Engine   *engine.Engine
	Catalog  *catalog.Catalog
	Dialer   transport.Dialer // to other brokers
	Logger   *slog.Logger
}

// Scrubber is safe for concurrent use.
type Scrubber struct {
	Options
	folders []*folder
	peers   peers.Pool
}

// New returns a scrubber that does nothing before Start.
func New(options Options) *Scrubber {
	s := &Scrubber{Options: options}
	s.peers.Dialer, s.peers.MaxCalls = options.Dialer, callsPerFolder*len(options.Dirs)
	s.peers.MaxResponseBytes = math.MaxInt32 // a copy has at least one batch, however large
	for _, dir := range options.Dirs {
		s.folders = append(s.folders, newFolder(s, dir))
	}
	return s
}

// Start is for a broker whose partitions are open. stop must be called before the engine closes.
func (s *Scrubber) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	run := func(job func(context.Context)) {
		running.Go(func() { pprof.Do(ctx, pprof.Labels("stage", "scrub"), job) })
	}
	run(s.takeSuspects)
	for _, f := range s.folders {
		run(func(ctx context.Context) {
			f.load()
			run(f.repairInTurn)
			f.passAtTimes(ctx)
		})
	}
	return func() {
		cancel()
		stopped := make(chan struct{})
		go func() {
			running.Wait()
			close(stopped)
		}()
		select {
		case <-stopped:
		case <-time.After(stopPatience):
		}
		s.peers.Close()
	}
}

func (s *Scrubber) takeSuspects(ctx context.Context) {
	for {
		select {
		case met := <-s.Engine.Suspects():
			if f := s.folderOf(met.Partition); f != nil {
				f.queue.add(suspect{partition: met.Partition, base: met.Base, metByReader: true})
			}
		case <-ctx.Done():
			return
		}
	}
}

func (s *Scrubber) folderOf(p *engine.Partition) *folder {
	for _, f := range s.folders {
		if f.dir == p.Dir() {
			return f
		}
	}
	return nil
}

// StartPass starts one in each folder. A pass that is under way begins again.
func (s *Scrubber) StartPass() {
	for _, f := range s.folders {
		f.requestPass()
	}
}

// Status does not wait for a disk.
func (s *Scrubber) Status() []scrubbing.Folder {
	status := make([]scrubbing.Folder, len(s.folders))
	for i, f := range s.folders {
		status[i] = f.status()
	}
	return status
}

// pause returns the context's error if that ends first.
func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err()
}
