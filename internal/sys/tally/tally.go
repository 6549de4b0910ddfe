// Package tally counts what passes between threads, so that a test can show how that grows with their number.
//
// It counts only in a build with the tag "invariants", and only during Record. In any other build the calls cost nothing.
package tally

import (
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"millrace/internal/sys/invariants"
)

const cacheLineBytes = 64

// Event is something that one thread does to another.
type Event int

// The events.
const (
	HandOff    Event = iota // a pinned thread sends another a message
	Post                    // some other goroutine sends a pinned thread one
	WakeUp                  // a system call ends a pinned thread's sleep
	Move                    // a connection goes to another thread
	eventCount = iota
)

// Counts are those of one Record, over the whole process.
type Counts struct {
	Events [eventCount]int
	// SharedLines is how often a thread wrote to a cache line after another thread had, among the writes reported to Wrote.
	// On a machine with a core for each thread, the line has to travel each time.
	SharedLines int
}

// line is the history of one cache line.
type line struct{ lastWriter, changes int }

var recording struct {
	on     atomic.Bool
	mu     sync.Mutex
	counts Counts
	lines  map[uintptr]line
}

// Record returns what happens while work runs. Calls must not overlap.
func Record(work func()) Counts {
	r := &recording
	r.mu.Lock()
	r.counts, r.lines = Counts{}, make(map[uintptr]line)
	r.mu.Unlock()

	r.on.Store(true)
	work()
	r.on.Store(false)

	r.mu.Lock()
	defer r.mu.Unlock()
	counts := r.counts
	for _, l := range r.lines {
		if l.changes > 0 {
			counts.SharedLines += l.changes + 1 // The first writer, too, will have found it elsewhere.
		}
	}
	return counts
}

// Count notes an event.
func Count(event Event) {
	if invariants.Enabled && recording.on.Load() {
		recording.mu.Lock()
		recording.counts.Events[event]++
		recording.mu.Unlock()
	}
}

// Wrote notes that the calling thread writes to a value that other threads write to as well.
func Wrote[T any](value *T) {
	if invariants.Enabled && recording.on.Load() {
		noteWrite(uintptr(unsafe.Pointer(value)), unsafe.Sizeof(*value))
	}
}

// WroteThrough is Wrote for a pointer of any type. It ignores other values.
func WroteThrough(pointer any) {
	if invariants.Enabled && recording.on.Load() {
		if value := reflect.ValueOf(pointer); value.Kind() == reflect.Pointer {
			noteWrite(value.Pointer(), value.Type().Elem().Size())
		}
	}
}

func noteWrite(address, size uintptr) {
	writer := unix.Gettid()
	recording.mu.Lock()
	defer recording.mu.Unlock()
	for number := address / cacheLineBytes; number*cacheLineBytes < address+size; number++ {
		l, known := recording.lines[number]
		if known && l.lastWriter != writer {
			l.changes++
		}
		l.lastWriter = writer
		recording.lines[number] = l
	}
}
