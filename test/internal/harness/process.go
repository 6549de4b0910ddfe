package harness

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/slowsync"
)

// Launch is one way to run `millrace serve`. Nothing is added to it; Standalone fills in the usual.
type Launch struct {
	Dir         string          // the working folder
	Binary      string          // of another release; empty for the code under test
	Command     []string        // a subcommand and its flags, in place of serve
	Properties  string          // path of a properties file, if any
	Overrides   []string        // key=value; a later one replaces an earlier one of the same key
	Env         []string        // on top of this process's environment, less its MILLRACE_ variables
	DenyIOUring bool            // run under a seccomp filter that refuses io_uring
	OpenFiles   int             // the soft and the hard limit, unless it is 0
	Syncs       *slowsync.Syncs // governs its syncs, unless it is nil
}

// With returns the launch with more overrides.
func (l Launch) With(overrides ...string) Launch {
	l.Overrides = slices.Clone(l.Overrides)
	for _, override := range overrides {
		key, _, _ := strings.Cut(override, "=")
		l.Overrides = slices.DeleteFunc(l.Overrides, func(old string) bool { return strings.HasPrefix(old, key+"=") })
		l.Overrides = append(l.Overrides, override)
	}
	return l
}

// Refused runs a launch that must fail, and returns the one line that it must print.
func (l Launch) Refused(t *testing.T) string {
	t.Helper()
	p := l.spawn(t)
	code := p.awaitExit(t)
	output := strings.TrimSuffix(p.output.String(), "\n")
	if code <= 0 || output == "" || strings.Contains(output, "\n") {
		t.Fatalf("want one line and a failure status; got status %d and:\n%s", code, output)
	}
	return output
}

// AllowedCPUs returns the CPUs that a launch may name in engine.cpus.
func AllowedCPUs(t *testing.T) []int {
	t.Helper()
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		t.Fatal(err)
	}
	var cpus []int
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// process is one run of the binary.
type process struct {
	cmd    *exec.Cmd
	output lockedBuffer // stdout and stderr
	exited chan struct{}
}

func (l Launch) spawn(t *testing.T) *process {
	t.Helper()
	argv, err := l.argv()
	if err != nil {
		t.Fatal(err)
	}
	p := &process{cmd: exec.Command(argv[0], argv[1:]...), exited: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "MILLRACE_") || strings.HasPrefix(v, "KAFKA_")
	})
	p.cmd.Dir, p.cmd.Env = l.Dir, slices.Concat(inherited, l.Env)
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	run := func() {
		started <- p.cmd.Start()
		_ = p.cmd.Wait() // the status is read from ProcessState
		close(p.exited)
	}
	if l.Syncs == nil {
		go run()
	} else if err := l.Syncs.Go(run); err != nil {
		t.Fatalf("govern the broker's syncs: %v", err)
	}
	if err := <-started; err != nil {
		t.Fatalf("run the broker: %v", err)
	}
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.exited
	})
	return p
}

func (l Launch) argv() ([]string, error) {
	path, err := binary()
	if err != nil {
		return nil, err
	}
	path = cmp.Or(l.Binary, path)
	argv := []string{path, "serve"}
	if l.Command != nil {
		argv = append([]string{path}, l.Command...)
	}
	if l.Properties != "" {
		argv = append(argv, l.Properties)
	}
	for _, override := range l.Overrides {
		argv = append(argv, "--override", override)
	}
	if l.OpenFiles > 0 {
		argv = append([]string{"/bin/sh", "-c", `ulimit -n "$0" && exec "$@"`, strconv.Itoa(l.OpenFiles)}, argv...)
	}
	if !l.DenyIOUring {
		return argv, nil
	}
	self, err := os.Executable()
	return append([]string{self, denyIOUringArgument}, argv...), err
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// awaitExit returns the exit status, which is -1 after death by a signal.
func (p *process) awaitExit(t *testing.T) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(kafkatest.Patience):
		_ = p.cmd.Process.Signal(syscall.SIGQUIT) // makes it print its goroutines
		<-p.exited
		t.Fatalf("the broker was still running after %v:\n%s", kafkatest.Patience, p.output.String())
	}
	return p.cmd.ProcessState.ExitCode()
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
