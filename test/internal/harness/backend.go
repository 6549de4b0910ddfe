package harness

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Backend is a value of network.backend.
type Backend string

// The back ends, and the choice between them.
const (
	IOUring Backend = "io_uring"
	Epoll   Backend = "epoll"
	Auto    Backend = "auto"
)

// Setting returns the setting that selects the back end.
func (b Backend) Setting() string { return "network.backend=" + string(b) }

// OnEachBackend runs a subtest for each back end.
func OnEachBackend(t *testing.T, test func(t *testing.T, backend Backend)) {
	for _, backend := range []Backend{IOUring, Epoll} {
		t.Run(string(backend), func(t *testing.T) {
			if backend == IOUring {
				RequireIOUring(t)
			}
			test(t, backend)
		})
	}
}

// Backends returns the back ends that can run here. Under CI=true that must be both.
func Backends(t *testing.T) []Backend {
	t.Helper()
	if missingIOUring(t) != nil {
		return []Backend{Epoll}
	}
	return []Backend{IOUring, Epoll}
}

// RequireIOUring skips the test where the kernel has no usable io_uring. Under CI=true it fails instead,
// so that half of the product cannot go untested unnoticed.
func RequireIOUring(t *testing.T) {
	t.Helper()
	if err := missingIOUring(t); err != nil {
		t.Skipf("no io_uring here: %v", err)
	}
}

func missingIOUring(t *testing.T) error {
	t.Helper()
	err := probeIOUring()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("CI needs io_uring: %v", err)
	}
	return err
}

// probeIOUring asks the kernel and not the broker, whose own probe is under test. The flags date from
// Linux 6.1, the oldest kernel that has everything the back end uses.
func probeIOUring() error {
	const singleIssuer, deferTaskRun = 1 << 12, 1 << 13
	params := struct {
		_     [2]uint32
		flags uint32
		_     [27]uint32
	}{flags: singleIssuer | deferTaskRun}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		return fmt.Errorf("io_uring_setup: %w", errno)
	}
	return unix.Close(int(fd))
}

// denyIOUringArgument, followed by a command, makes a test binary run that command under the filter.
const denyIOUringArgument = "exec-without-io_uring"

// execWithoutIOUring refuses io_uring_setup as a container's seccomp profile does, then becomes the
// command. It returns only on failure.
func execWithoutIOUring(argv []string) error {
	runtime.LockOSThread() // the filter belongs to the thread that calls exec
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 0}, // the system call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_IO_URING_SETUP, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("give up new privileges: %w", err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("install a seccomp filter: %w", errno)
	}
	return unix.Exec(argv[0], argv, os.Environ())
}
