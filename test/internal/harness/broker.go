package harness

import (
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"millrace/internal/kafkatest"
)

// AnyPort is a loopback address whose port the kernel picks.
const AnyPort = "127.0.0.1:0"

// Standalone is a launch of one broker in a fresh folder, on a loopback port of its own, with no admin listener.
func Standalone(t *testing.T, overrides ...string) Launch {
	launch := Launch{Dir: t.TempDir()}
	if strings.Contains(launch.Dir, ",") {
		t.Fatal("a comma in the test's name would split log.dirs")
	}
	return launch.With("listeners=PLAINTEXT://"+kafkatest.ClaimAddr(t), "admin.listener=", "log.dirs="+launch.DataDir()).With(overrides...)
}

// DataDir is the folder that Standalone gives as log.dirs.
func (l Launch) DataDir() string { return filepath.Join(l.Dir, "data") }

// Broker is a millrace node that a test can stop, kill and start again. The exported fields come from
// its ready line. If it is still running when the test ends, it must stop cleanly.
type Broker struct {
	Addr      string
	AdminAddr string
	Backend   Backend
	Launch    Launch

	t       *testing.T
	process *process
	running bool
}

// Start runs the launch and waits until the broker is ready.
func (l Launch) Start(t *testing.T) *Broker {
	t.Helper()
	b := l.Spawn(t)
	b.AwaitReady()
	return b
}

// Spawn runs the launch and does not wait, as the nodes of a cluster become ready only together.
func (l Launch) Spawn(t *testing.T) *Broker {
	t.Helper()
	b := &Broker{Launch: l, t: t}
	b.spawn()
	return b
}

var (
	readyLine    = regexp.MustCompile(`(?m)^.* msg=ready .*\n`)
	clientAddr   = regexp.MustCompile(`PLAINTEXT://([^\s,"]+)`)
	adminAddr    = regexp.MustCompile(` admin=([^\s"]+)`)
	backendInUse = regexp.MustCompile(` backend=(\S+)`)
)

// Restart starts a stopped or killed broker again, on the port that its clients know.
func (b *Broker) Restart() {
	b.t.Helper()
	b.spawn()
	b.AwaitReady()
}

func (b *Broker) spawn() {
	b.t.Helper()
	p := b.Launch.spawn(b.t)
	b.t.Cleanup(func() { b.finish(p) })
	b.process = p
}

// AwaitReady waits for the ready line of a spawned broker.
func (b *Broker) AwaitReady() {
	b.t.Helper()
	p := b.process
	kafkatest.Eventually(b.t, "the broker is ready", func() bool { return p.hasExited() || readyLine.MatchString(b.Log()) })
	ready := readyLine.FindString(b.Log())
	if ready == "" {
		b.t.Fatalf("the broker ended during its start (%v)", p.cmd.ProcessState)
	}
	b.running = true
	b.Addr, b.AdminAddr, b.Backend = submatch(clientAddr, ready), submatch(adminAddr, ready), Backend(submatch(backendInUse, ready))
	for _, forced := range []Backend{IOUring, Epoll} {
		if slices.Contains(b.Launch.Overrides, forced.Setting()) && b.Backend != forced {
			b.t.Fatalf("the broker runs on %q, want %q", b.Backend, forced)
		}
	}
}

func submatch(pattern *regexp.Regexp, text string) string {
	if match := pattern.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

// finish ends one run with the test. Only the latest run's log is shown, as the others ended as planned.
func (b *Broker) finish(p *process) {
	if p != b.process {
		return
	}
	defer func() {
		if b.t.Failed() {
			b.t.Logf("the broker's log:\n%s", b.Log())
		}
	}()
	if b.running {
		b.Stop()
	}
}

// Stop sends SIGTERM and requires exit status 0.
func (b *Broker) Stop() {
	b.t.Helper()
	b.end(syscall.SIGTERM, 0)
}

// Kill sends SIGKILL and waits until the process is gone.
func (b *Broker) Kill() {
	b.t.Helper()
	b.end(syscall.SIGKILL, -1)
}

func (b *Broker) end(signal syscall.Signal, wantStatus int) {
	b.t.Helper()
	b.running = false
	b.Signal(signal)
	if status := b.AwaitExit(); status != wantStatus {
		b.t.Fatalf("after signal %d the broker ended with status %d, want %d", signal, status, wantStatus)
	}
}

// Signal sends a signal and does not wait. The broker must not have ended.
func (b *Broker) Signal(signal syscall.Signal) {
	b.t.Helper()
	if b.process.hasExited() {
		b.t.Fatalf("the broker had ended by itself (%v)", b.process.cmd.ProcessState)
	}
	_ = b.process.cmd.Process.Signal(signal)
}

// AwaitExit waits until the process is gone, and returns its status, which is -1 after death by a signal.
func (b *Broker) AwaitExit() int {
	b.t.Helper()
	b.running = false
	status := b.process.awaitExit(b.t)
	// A killed broker has no exit status through which to report a race.
	if strings.Contains(b.Log(), "WARNING: DATA RACE") {
		b.t.Fatal("the race detector reported a race in the broker")
	}
	return status
}

// PID returns the process id of the latest start.
func (b *Broker) PID() int { return b.process.cmd.Process.Pid }

// Log returns what the broker has printed since its latest start.
func (b *Broker) Log() string { return b.process.output.String() }

// Files returns the paths in a partition's folder that end in suffix, in order of their base offsets.
func (b *Broker) Files(topic string, partition int32, suffix string) []string {
	b.t.Helper()
	paths, err := filepath.Glob(filepath.Join(b.Launch.DataDir(), fmt.Sprintf("%s-%d", topic, partition), "*"+suffix))
	if err != nil {
		b.t.Fatal(err)
	}
	return paths
}

// Listen occupies a loopback port until the test ends.
func Listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", AnyPort)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}
