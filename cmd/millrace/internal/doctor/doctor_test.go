package doctor

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/config"
	"millrace/internal/sys/capacity"
)

// expectOnly wants every finding to be OK but one, which mentions a text. With no text, it wants them all OK.
func expectOnly(t *testing.T, findings []Finding, status Status, text string) {
	t.Helper()
	findings = slices.DeleteFunc(findings, func(f Finding) bool { return f.Status == OK })
	if text == "" && len(findings) == 0 {
		return
	}
	if text == "" || len(findings) != 1 || findings[0].Status != status || !strings.Contains(findings[0].Detail+findings[0].Remedy, text) {
		t.Errorf("got %+v, want one %s about %q", findings, status, text)
	}
}

func TestHostIsJudged(t *testing.T) {
	type setup struct {
		host
		config.Broker
		sysctls map[string]int
	}
	denied := errors.New("denied")
	for _, c := range []struct {
		change func(*setup)
		status Status
		text   string
	}{
		{func(*setup) {}, OK, ""},
		{func(s *setup) { s.ringErr, s.NetworkBackend = denied, "epoll" }, OK, ""},
		{func(s *setup) { s.ringErr, s.NetworkBackend = denied, "io_uring" }, Problem, "network.backend=auto"},
		{func(s *setup) { s.ringErr, s.sysctls["kernel.io_uring_disabled"] = denied, 2 }, Warning, "kernel.io_uring_disabled=0"},
		{func(s *setup) { s.EngineCPUs = []int{3} }, Problem, "choose among 0-2,5"},
		{func(s *setup) { s.procs = 2 }, Warning, "not pinned"},
		{func(s *setup) { s.procs, s.EngineCPUs = 2, []int{0, 1, 2} }, Warning, "pins 3 threads"},
		{func(s *setup) { s.procs, s.EngineCPUs = 2, []int{0, 1} }, OK, ""},
		{func(s *setup) { s.limits.OpenFiles = 1024 }, Warning, "LimitNOFILE"},
		{func(s *setup) { s.limits.OpenFiles = 64 }, Problem, "raise the hard limit"},
		{func(s *setup) { s.MemoryBytes = 1 << 28 }, Warning, "page cache"},
		{func(s *setup) { s.limits.Mappings = 10_000 }, Warning, "vm.max_map_count=65530"},
		{func(s *setup) { s.limits.Mappings = 1000 }, Problem, "too few mappings"},
		{func(s *setup) { s.SocketListenBacklog = 8192 }, Warning, "net.core.somaxconn=8192"},
	} {
		s := setup{
			host{limits: capacity.Limits{OpenFiles: 1 << 20, Mappings: 65_530}, cpus: []int{0, 1, 2, 5}, procs: 4},
			config.Broker{NetworkBackend: "auto", MemoryBytes: 8 << 30, IsBroker: true, LogDirs: []string{"data"}},
			map[string]int{"net.core.somaxconn": 4096},
		}
		s.sysctl = func(name string) (int, bool) { value, known := s.sysctls[name]; return value, known }
		c.change(&s)
		expectOnly(t, s.judge(&s.Broker), c.status, c.text)
	}
}

func TestFoldersAreJudged(t *testing.T) {
	for text, change := range map[string]func(*folder){
		"":                    func(f *folder) { f.device, f.holdsLogs = 1, false },
		"reboot":              func(f *folder) { f.magic = unix.TMPFS_MAGIC },
		"a sync takes 12ms":   func(f *folder) { f.syncTime = 12 * time.Millisecond },
		"without fallocate":   func(f *folder) { f.preallocation = false },
		"5.0 GiB of 100.0":    func(f *folder) { f.free = 5 << 30 },
		"the same filesystem": func(f *folder) { f.device = 1 },
	} {
		first := folder{holdsLogs: true, magic: unix.XFS_SUPER_MAGIC, device: 1, free: 50 << 30, size: 100 << 30, preallocation: true, syncTime: time.Millisecond}
		second := first
		second.device = 2
		change(&second)
		expectOnly(t, judgeFolders([]folder{first, second}), Warning, text)
	}
}

func TestExamineProbesRealFoldersAndLeavesNothing(t *testing.T) {
	root := t.TempDir()
	file := filepath.Join(root, "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	findings := Examine(config.Sources{Overrides: map[string]string{"log.dirs": filepath.Join(root, "not", "yet") + "," + file}})
	if !slices.ContainsFunc(findings, func(f Finding) bool { return f.Check == "room" && strings.Contains(f.Detail, "yet") }) {
		t.Errorf("the missing folder's room was not measured: %+v", findings)
	}
	expectOnly(t, slices.DeleteFunc(findings, func(f Finding) bool { return f.Check != "folder" }), Problem, "not a directory")
	if entries, _ := os.ReadDir(root); len(entries) != 1 {
		t.Errorf("left %v", entries)
	}
	expectOnly(t, Examine(config.Sources{Overrides: map[string]string{"node.id": "x"}}), Problem, "node.id")
}

func TestASyncIsTimedOnlyWhereWritesWaitForIt(t *testing.T) {
	for caching, wantTimed := range map[string]bool{"false": true, "true": false} {
		settings, _, err := config.Load(config.Sources{Overrides: map[string]string{"log.dirs": t.TempDir(), "log.write.caching": caching}})
		if err != nil {
			t.Fatal(err)
		}
		if f := examineFolders(settings)[0]; f.err != nil || (f.syncTime > 0) != wantTimed {
			t.Errorf("with log.write.caching=%s: %+v", caching, f)
		}
	}
}

func TestExamineFindsWhatIsLeftOfDamagedReplicas(t *testing.T) {
	root := t.TempDir()
	if err := os.Mkdir(filepath.Join(root, "t-0.ABC-damaged"), 0o700); err != nil {
		t.Fatal(err)
	}
	findings := Examine(config.Sources{Overrides: map[string]string{"log.dirs": root}})
	expectOnly(t, slices.DeleteFunc(findings, func(f Finding) bool { return f.Check != "remains" }), Warning, "*-damaged (1)")
}

func TestAVolumeThatIsNotMountedIsAProblem(t *testing.T) {
	expectOnly(t, judgeFolders([]folder{{path: "/data", unmounted: errors.New("/data is not mounted")}}), Problem, "not mounted")
}
