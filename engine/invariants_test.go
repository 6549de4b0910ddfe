//go:build invariants

package engine

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// panicOf returns what a function panics with, or "<nil>".
func panicOf(run func()) (message string) {
	defer func() { message = fmt.Sprint(recover()) }()
	run()
	return ""
}

func TestOnlyItsThreadMayTouchAHandlerOrAPartition(t *testing.T) {
	partitions := startEngine(t, t.TempDir(), time.Hour).lead(specs("t", 2, nil))
	p, neighbour := partitions[0], partitions[1]
	thread := &p.handler.thread
	for name, touch := range map[string]func(){
		"Append":      func() { thread.Append(&Append{Stored: func() {}, Done: func() {}}) },
		"Fetch":       func() { thread.Fetch(&Fetch{Done: func() {}}) },
		"Hurry":       func() { (&Fetch{origin: p.handler, hurried: true}).Hurry() },
		"NowMs":       func() { thread.NowMs() },
		"SteadyMs":    func() { thread.SteadyMs() },
		"TurnBegan":   func() { thread.TurnBegan() },
		"Congested":   func() { thread.Congested() },
		"Load":        func() { thread.Load() },
		"Follower":    func() { thread.Follower(p) },
		"NextFetch":   func() { p.owned.asFollower().NextFetch() },
		"onThread":    func() { p.onThread() },
		"markChanged": p.owned.markChanged,
	} {
		try := func() string { return panicOf(touch) }
		if got := inspect(p, try); got != "<nil>" {
			t.Errorf("%s on its own thread: %s", name, got)
		}
		for caller, got := range map[string]string{"a goroutine": try(), "another handler": inspect(neighbour, try)} {
			if !strings.Contains(got, "belongs to thread") {
				t.Errorf("%s from %s: %s", name, caller, got)
			}
		}
	}
}

func TestOffsetsOutOfOrderAreCaught(t *testing.T) {
	for want, spoil := range map[string]func(*ownedPartition){
		"start 0, last stable offset 5, high watermark 5 and end 1": func(p *ownedPartition) { p.replica.Follow(5, 5) },
		"start 1, last stable offset 1, high watermark 0 and end 1": func(p *ownedPartition) { p.log.RaiseStart(1) },
	} {
		p := startEngine(t, t.TempDir(), time.Hour).Open(specs("t", 1, nil))[0]
		assign(p, self, 0, self, peer)
		startWrite(t, p, forEver)
		got := inspect(p, func() string {
			owned := p.onThread()
			spoil(owned)
			message := panicOf(owned.advance)
			owned.replica.Follow(1, 1) // puts the offsets back in order
			owned.replica.Truncated(1)
			return message
		})
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
