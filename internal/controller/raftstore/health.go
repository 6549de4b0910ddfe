package raftstore

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// measuredWrites are those whose median is the disk's pace. A few slow ones do not move it.
	measuredWrites = 5
	// maxWriteTime bounds how far timeouts follow a slow disk, so that one that hangs is still given up within seconds.
	maxWriteTime = time.Second
	// overdueWrites is how many ordinary writes one may last.
	overdueWrites = 5
)

// ErrHung is among the causes of a fault that is a write which has not returned.
var ErrHung = errors.New("its disk hangs")

// Health is how the writes to the log fare. It is safe for concurrent use, and never waits for the disk.
type Health struct {
	folder   string
	patience time.Duration

	mu      sync.Mutex
	began   time.Time // of the write in progress, or zero
	ended   time.Time // of the last write
	recent  []time.Duration
	fault   error
	changed chan struct{}
}

func newHealth(folder string, patience time.Duration) *Health {
	return &Health{folder: folder, patience: max(patience, time.Second), changed: make(chan struct{})}
}

// Fault says why the log cannot be stored at present, or is nil. The channel is closed when the answer may have changed.
func (h *Health) Fault() (changed <-chan struct{}, fault error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.changed, h.fault
}

// WriteTime returns how long a write takes of late.
func (h *Health) WriteTime() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.recent) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(h.recent))
	return min(sorted[len(sorted)/2], maxWriteTime)
}

// Busy returns how long the write in progress has taken, or 0 if there is none.
func (h *Health) Busy() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.began.IsZero() {
		return 0
	}
	return time.Since(h.began)
}

// Idle returns how long ago the last write ended, or 0 during one.
func (h *Health) Idle() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.began.IsZero() {
		return 0
	}
	return time.Since(h.ended)
}

// watch runs a write. It is for one goroutine at a time.
func (h *Health) watch(write func() error) error {
	patience, began := max(h.patience, overdueWrites*h.WriteTime()), time.Now()
	h.mu.Lock()
	h.began = began
	h.mu.Unlock()
	overdue := time.AfterFunc(patience, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.began.Equal(began) {
			h.setFault(fmt.Errorf("%w: a write has not returned for %v", ErrHung, patience.Round(time.Millisecond)))
		}
	})
	err := write()
	overdue.Stop()

	h.mu.Lock()
	defer h.mu.Unlock()
	h.began, h.ended = time.Time{}, time.Now()
	if err == nil {
		h.recent = append(h.recent[max(len(h.recent)+1-measuredWrites, 0):], h.ended.Sub(began))
	}
	h.setFault(err)
	return err
}

func (h *Health) setFault(cause error) {
	if cause == nil && h.fault == nil {
		return
	}
	h.fault = nil
	if cause != nil {
		h.fault = fmt.Errorf("cannot store the metadata log in %s: %w", h.folder, cause)
	}
	close(h.changed)
	h.changed = make(chan struct{})
}
