package cpus

import (
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAPinnedThreadRunsOnOneCPUAndDoesNotShrinkThePlan(t *testing.T) {
	before, err := Plan(nil)
	if err != nil {
		t.Fatal(err)
	}
	cpu := 0
	for !startupMask.IsSet(cpu) {
		cpu++
	}
	if err := Pin(cpu); err != nil {
		t.Fatal(err)
	}
	defer Unpin()
	var mask unix.CPUSet
	if err := unix.SchedGetaffinity(0, &mask); err != nil || mask.Count() != 1 || !mask.IsSet(cpu) {
		t.Errorf("the thread may run on %d CPUs: %v", mask.Count(), err)
	}
	if after, err := Plan(nil); err != nil || !slices.Equal(before, after) {
		t.Errorf("the plan went from %v to %v: %v", before, after, err)
	}
}

func TestAQuotaSizesThePlanAndLeavesItUnpinned(t *testing.T) {
	defer func(procs int, mask unix.CPUSet) { startupProcs, startupMask = procs, mask }(startupProcs, startupMask)
	startupProcs, startupMask = 2, unix.CPUSet{0b10111}
	if plan, err := Plan(nil); err != nil || !slices.Equal(plan, []int{Unpinned, Unpinned}) {
		t.Errorf("got %v, %v", plan, err)
	}
	if plan, err := Plan([]int{4}); err != nil || !slices.Equal(plan, []int{4}) {
		t.Errorf("a chosen CPU gave %v, %v", plan, err)
	}
	if _, err := Plan([]int{3}); err == nil {
		t.Error("a forbidden CPU was accepted")
	}
}

func TestReserveLeavesSpareProcs(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for threads, want := range map[int]int{1: 3, 2: 4, 8: 16, 64: 128} {
		releaseOne, releaseOthers := Reserve(1), Reserve(threads-1)
		if got := runtime.GOMAXPROCS(0); got != want {
			t.Errorf("GOMAXPROCS is %d for %d threads", got, threads)
		}
		releaseOne()
		releaseOthers()
	}
}
