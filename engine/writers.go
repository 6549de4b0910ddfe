package engine

import (
	"runtime/pprof"
	"sync"

	"millrace/internal/sys/bell"
)

// writers starts a goroutine for each round that a handler has staged for one disk. A handler that started it itself would
// leave it waiting in its own queue, for the reason that package bell gives.
type writers struct {
	bell  *bell.Bell
	ended chan struct{}

	mu      sync.Mutex
	waiting []func()
	closing bool
}

func startWriters() (*writers, error) {
	b, err := bell.New()
	if err != nil {
		return nil, err
	}
	w := &writers{bell: b, ended: make(chan struct{})}
	go w.run()
	return w, nil
}

// start never waits, and does not allocate once it is warm.
func (w *writers) start(write func()) {
	w.mu.Lock()
	isFirst := len(w.waiting) == 0
	w.waiting = append(w.waiting, write)
	w.mu.Unlock()
	if isFirst {
		w.bell.Ring()
	}
}

func (w *writers) run() {
	defer close(w.ended)
	pprof.SetGoroutineLabels(diskLabels)
	for closing := false; !closing; {
		w.bell.Wait()
		w.mu.Lock()
		for _, write := range w.waiting {
			go write()
		}
		w.waiting, closing = w.waiting[:0], w.closing
		w.mu.Unlock()
	}
}

// close is for when no log has anything staged. A nil writers has nothing to close.
func (w *writers) close() error {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	w.closing = true
	w.mu.Unlock()
	w.bell.Ring()
	<-w.ended
	return w.bell.Close()
}
