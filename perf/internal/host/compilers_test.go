package host

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"testing"
)

func TestOnlyCompilerThreadsAreMoved(t *testing.T) {
	all, err := AllowedCPUs()
	if err != nil {
		t.Fatal(err)
	}
	runtime.LockOSThread() // for good, so that its new name ends with the test
	for _, c := range []struct {
		name string
		want []int
	}{{"data-plane", all}, {"C2 CompilerThre", all[:1]}} {
		err := errors.Join(os.WriteFile("/proc/thread-self/comm", []byte(c.name), 0), MoveCompilers(os.Getpid(), all[:1]))
		if got, _ := AllowedCPUs(); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s may run on %v: %v", c.name, got, err)
		}
	}
	if err := errors.Join(MoveCompilers(os.Getpid(), all), os.WriteFile("/proc/thread-self/comm", []byte("test"), 0)); err != nil {
		t.Error(err)
	}
}
