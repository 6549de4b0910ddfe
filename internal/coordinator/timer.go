package coordinator

import (
	"time"
)

// Timer runs a function as an event of a shard. Its methods are for that shard's events.
type Timer struct {
	shard  *Shard
	expire func()
	due    time.Time // zero while it is stopped
	wake   *time.Timer
}

// After starts a timer.
func (s *Shard) After(delay time.Duration, expire func()) *Timer {
	t := &Timer{shard: s, expire: expire, due: time.Now().Add(delay)}
	t.wake = time.AfterFunc(delay, func() { s.Post(t.check) })
	s.host.timers.add(t)
	return t
}

// Later is After for a machine that knows its shard through an interface, and needs only to stop the timer.
func (s *Shard) Later(delay time.Duration, expire func()) (stop func()) {
	return s.After(delay, expire).Stop
}

// Reset starts the timer again, whether or not it has expired or been stopped.
func (t *Timer) Reset(delay time.Duration) {
	if t.due.IsZero() {
		t.shard.host.timers.add(t)
	}
	t.due = time.Now().Add(delay)
	t.wake.Reset(delay)
}

// Stop keeps the timer from expiring. It may be called on nil.
func (t *Timer) Stop() {
	if t != nil && !t.due.IsZero() {
		t.due = time.Time{}
		t.wake.Stop()
		t.shard.host.timers.remove(t)
	}
}

// check passes over a wake-up that was on its way when the timer was stopped or reset.
func (t *Timer) check() {
	if !t.due.IsZero() && !time.Now().Before(t.due) {
		t.Stop()
		t.expire()
	}
}

// timerSet holds a shard's running timers, so that none keeps a discarded machine alive.
type timerSet struct{ running map[*Timer]struct{} }

func (set *timerSet) add(t *Timer) {
	if set.running == nil {
		set.running = make(map[*Timer]struct{})
	}
	set.running[t] = struct{}{}
}

func (set *timerSet) remove(t *Timer) { delete(set.running, t) }

func (set *timerSet) stopAll() {
	for t := range set.running {
		t.Stop()
	}
}
