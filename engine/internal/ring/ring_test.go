package ring

import (
	"runtime"
	"sync"
	"testing"
)

func TestFullRingRefusesUntilThereIsRoom(t *testing.T) {
	r := New[int](4)
	for lap := range 3 {
		for i := range 4 {
			if !r.Push(10*lap + i) {
				t.Fatalf("lap %d: push %d was refused", lap, i)
			}
		}
		if r.Push(-1) {
			t.Fatal("a full ring took a fifth value")
		}
		for i := range 4 {
			if got, ok := r.Pop(); !ok || got != 10*lap+i {
				t.Fatalf("lap %d: pop %d gave %d, %v", lap, i, got, ok)
			}
		}
		if _, ok := r.Pop(); ok || r.Ready() {
			t.Fatal("an empty ring had a value")
		}
	}
}

// The values are pointers to plain memory, so that -race checks the hand-over too.
func TestEachSendersValuesArriveOnceAndInOrder(t *testing.T) {
	const senders, each = 4, 20_000
	type note struct{ sender, number int }
	r := New[*note](8)
	var running sync.WaitGroup
	for sender := range senders {
		running.Go(func() {
			for number := range each {
				for value := (&note{sender, number}); !r.Push(value); {
					runtime.Gosched()
				}
			}
		})
	}
	var due [senders]int
	for received := 0; received < senders*each; {
		value, ok := r.Pop()
		if !ok {
			runtime.Gosched()
			continue
		}
		if value.number != due[value.sender] {
			t.Errorf("sender %d: got %d, where %d was due", value.sender, value.number, due[value.sender])
		}
		due[value.sender] = value.number + 1
		received++
	}
	running.Wait()
	if r.Ready() {
		t.Error("the ring has more than was sent")
	}
}

func TestLenCountsWhatWaitsOnEveryLap(t *testing.T) {
	r := New[int](4)
	for _, count := range []int{0, 3, 4, 1, 4, 2} {
		for i := range count {
			r.Push(i)
		}
		for left := count; left >= 0; left-- {
			if got := r.Len(); got != left {
				t.Fatalf("Len is %d, want %d", got, left)
			}
			r.Pop()
		}
	}
}
