package host

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestCPUTimeCountsThreadsThatHaveEnded(t *testing.T) {
	const burn = 20 * time.Millisecond
	before, err := CPUTime(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		var start, now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &start)
		for now.Nano()-start.Nano() < int64(burn) {
			_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now)
		}
	}()
	<-done
	if after, err := CPUTime(os.Getpid()); err != nil || after-before < burn {
		t.Errorf("counted %v of %v: %v", after-before, burn, err)
	}
}

func TestResidentBytesGrowsWithTouchedMemory(t *testing.T) {
	const size = 32 << 20
	before, _ := ResidentBytes(os.Getpid())
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(memory) //nolint:errcheck // the test is over
	if after, err := ResidentBytes(os.Getpid()); err != nil || after-before < size/2 || after-before > size*2 {
		t.Errorf("went from %d to %d: %v", before, after, err)
	}
}

func TestPinnedConfinesAndRestores(t *testing.T) {
	before, err := AllowedCPUs()
	if err != nil {
		t.Fatal(err)
	}
	last := before[len(before)-1:]
	var during []int
	err = Pinned(last, func() (err error) {
		if count := CountCPUs([]int{os.Getpid(), os.Getpid()}); count != 1 {
			t.Errorf("counted %d CPUs", count)
		}
		during, err = AllowedCPUs()
		return err
	})
	if after, _ := AllowedCPUs(); err != nil || !slices.Equal(during, last) || !slices.Equal(after, before) {
		t.Errorf("CPUs before %v, during %v, after %v: %v", before, during, after, err)
	}
}

func TestFilesystemNamesTheMount(t *testing.T) {
	if got := Filesystem("/proc/self"); got != "proc" {
		t.Errorf("got %s", got)
	}
}

func TestDemotionIsUndone(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "60")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = child.Wait() })
	idle := func() bool {
		attributes, err := unix.SchedGetAttr(child.Process.Pid, 0)
		if err != nil {
			t.Fatal(err)
		}
		return attributes.Policy == unix.SCHED_IDLE
	}
	restore, err := Demote([]int{child.Process.Pid})
	if err != nil || idle() != CanDemote() {
		t.Fatalf("demoted: %v, %v", idle(), err)
	}
	if err := restore(); err != nil || idle() {
		t.Errorf("still demoted: %v, %v", idle(), err)
	}
}

func TestMachineTimeRisesWithWork(t *testing.T) {
	before, _, err := MachineTime()
	for start, now := time.Now(), before; now <= before; now, _, err = MachineTime() {
		if err != nil || time.Since(start) > 10*time.Second {
			t.Fatalf("it stays at %v: %v", now, err)
		}
	}
	if DiskTime("/proc") != 0 || DiskTime("") != 0 {
		t.Error("got a time for no disk")
	}
}
