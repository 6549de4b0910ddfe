package slots

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// thread is a holder whose segments close at once, unless they are in use.
type thread struct {
	*Holder
	open  []*Slot
	inUse bool
}

func newThreads(pool *Pool, count int, wake func()) (threads []*thread) {
	for range count {
		threads = append(threads, &thread{Holder: pool.NewHolder(count, wake)})
	}
	return threads
}

func (t *thread) want(purpose Purpose, then func()) {
	t.Acquire(purpose, func(s *Slot) {
		s.Opened()
		t.open = append(t.open, s)
		then()
	})
}

func (t *thread) evict() bool {
	if t.inUse || len(t.open) == 0 {
		return false
	}
	s := t.open[0]
	t.open = t.open[1:]
	s.Closing()
	s.Release()
	return true
}

func serve(threads []*thread) {
	for slices.ContainsFunc(threads, (*thread).Due) {
		for _, t := range threads {
			t.Serve(t.evict)
		}
	}
}

func TestEveryWaiterIsServedWithinTheLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, limit := range []int{1, 2, 7, 8, 50} {
		pool := NewPool(limit, 0)
		threads, waiting := newThreads(pool, 3, func() {}), 0
		for range 2000 {
			if some := threads[random.IntN(3)]; random.IntN(2) == 0 {
				waiting++
				some.want(Purpose(random.IntN(2)), func() { waiting-- })
			} else {
				some.Serve(some.evict)
			}
			if open := len(threads[0].open) + len(threads[1].open) + len(threads[2].open); open > limit {
				t.Fatalf("%d of %d are open", open, limit)
			}
		}
		for deadline := time.Now().Add(time.Minute); waiting > 0; serve(threads) {
			if time.Now().After(deadline) {
				t.Fatalf("%d still wait for one of %d slots", waiting, limit)
			}
		}
	}
}

func TestABusyThreadGetsTheSlotsOfAnIdleOne(t *testing.T) {
	threads := newThreads(NewPool(64, 0), 2, func() {})
	for _, each := range threads {
		for range 2000 {
			each.want(ToAppend, func() {})
			serve(threads)
		}
	}
	if idle, busy := len(threads[0].open), len(threads[1].open); idle > 0 || busy < 56 {
		t.Errorf("the idle thread has %d slots, and the busy one %d", idle, busy)
	}
}

func TestAReadDoesNotWaitBehindAllAppends(t *testing.T) {
	threads := newThreads(NewPool(1, 0), 1, func() {})
	appends, before := 0, -1
	for range 100 {
		threads[0].want(ToAppend, func() { appends++ })
	}
	threads[0].want(ToRead, func() { before = appends })
	serve(threads)
	if before < 0 || before > 2 {
		t.Errorf("%d appends came before the read", before)
	}
}

func TestAHolderWhoseSegmentsWereInUseIsAskedAgain(t *testing.T) {
	woken := make(chan struct{}, 100)
	only, granted := newThreads(NewPool(1, 0), 1, func() { woken <- struct{}{} })[0], false
	only.want(ToRead, func() {})
	only.want(ToRead, func() { granted = true })
	for round := 0; !granted; round++ {
		select {
		case <-woken:
		case <-time.After(time.Minute):
			t.Fatal("the holder was not woken")
		}
		only.inUse = round < 3
		only.Serve(only.evict)
	}
}
