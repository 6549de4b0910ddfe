package host

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestAMemoryGroupGoesWhereItsVersionAllows(t *testing.T) {
	root := t.TempDir()
	for dir, controllers := range map[string]string{"": "cpu memory\n", "user": "memory pids\n", "bare": "pids\n"} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(root, dir, "cgroup.subtree_control"), []byte(controllers), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for membership, want := range map[string]string{
		"5:cpu:/\n4:memory:/job\n0::/\n": "memory/job/memory.limit_in_bytes",
		"0::/user/shell.scope\n":         "user/memory.max",
		"0::/\n":                         "memory.max",
		"0::/bare/shell.scope\n":         "",
		"5:cpu:/\n":                      "",
	} {
		place, err := placeMemoryGroup(root, membership)
		if want == "" && err == nil || want != "" && filepath.Join(place.parent, place.limitFile) != filepath.Join(root, want) {
			t.Errorf("%q: got %+v, %v", membership, place, err)
		}
	}
}

func TestAMemoryGroupHoldsItsCommandOrLeavesNothing(t *testing.T) {
	const limit = 64 << 20
	group, err := NewMemoryGroup(limit)
	if err != nil { // as without root
		if group != nil {
			t.Errorf("got a group with %v", err)
		}
		return
	}
	argv := append(group.Wrapper(), "sh", "-c", `cat /proc/self/cgroup "$0"/memory.limit_in_bytes "$0"/memory.max || true`, group.dir)
	output, err := exec.CommandContext(t.Context(), argv[0], argv[1:]...).Output()
	if err != nil || !strings.Contains(string(output), filepath.Base(group.dir)) || !strings.Contains(string(output), strconv.Itoa(limit)) {
		t.Errorf("got %v and\n%s", err, output)
	}
	if err := group.Remove(); err != nil {
		t.Error(err)
	}
}
