package datadir

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

func mustOpen(t *testing.T, path, clusterID string) *Dir {
	t.Helper()
	dir, err := Open(path, 1, clusterID)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dir.Close() })
	return dir
}

func TestIdentityOutlastsTheProcess(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "folder[1]")
	first := mustOpen(t, path, "")
	if len(first.ClusterID) != 22 || first.Path != path {
		t.Fatalf("got %+v", first)
	}
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	if got := mustOpen(t, path, "").ClusterID; got != first.ClusterID {
		t.Errorf("the cluster id changed from %s to %s", first.ClusterID, got)
	}
	if got := mustOpen(t, t.TempDir(), first.ClusterID).ClusterID; got != first.ClusterID {
		t.Errorf("a second folder of the cluster has the id %s", got)
	}
	if mustOpen(t, t.TempDir(), "").ClusterID == first.ClusterID {
		t.Error("two clusters have one id")
	}
}

func TestLock(t *testing.T) {
	path := t.TempDir()
	holder := mustOpen(t, path, "")
	if _, err := Open(path, 1, ""); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Fatalf("got %v for a folder in use", err)
	}
	time.AfterFunc(20*time.Millisecond, func() { _ = holder.Close() })
	mustOpen(t, path, "")
}

func contents(t *testing.T, path string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && !entry.IsDir() {
			content, err = os.ReadFile(name)
		}
		files[name] = string(content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestRefusalsChangeNothing(t *testing.T) {
	for _, c := range []struct{ file, content, want string }{
		{identityFile, `{"format_version": 2, "node_id": "of another type"}`, "run a newer millrace"},
		{identityFile, `{"format_version": 1, "cluster_id": "ours", "node_id": 0}`, "set node.id=0"},
		{identityFile, `{"format_version": 1, "cluster_id": "theirs", "node_id": 1}`, `cluster "theirs"`},
		{identityFile, `{"format_version": 1, "cluster_id": "ours"}`, "damaged"},
		{identityFile, `{"format_ver`, "damaged"},
		{identityFile, "", "damaged"},
		{"meta.properties", "version=1", "Apache Kafka"},
		{"__cluster_metadata-0/quorum-state", "{}", "Apache Kafka"},
		{"orders-0/partition.metadata", "version: 0", "no identity.json"},
		{"metadata/raft.db", "log", "no identity.json"},
	} {
		path := t.TempDir()
		if err := os.CopyFS(path, fstest.MapFS{c.file: {Data: []byte(c.content)}}); err != nil {
			t.Fatal(err)
		}
		before := contents(t, path)
		// The second round shows that a refusal lets go of the lock.
		for range 2 {
			if _, err := Open(path, 1, "ours"); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
				t.Errorf("%s with %q: got %v, want one line with %q", c.file, c.content, err, c.want)
			}
		}
		if after := contents(t, path); !maps.Equal(before, after) {
			t.Errorf("%v became %v", before, after)
		}
	}
}

func TestAFileIsNoFolder(t *testing.T) {
	file := filepath.Join(mustOpen(t, t.TempDir(), "").Path, identityFile)
	for _, path := range []string{file, filepath.Join(file, "below")} {
		if _, err := Open(path, 1, ""); err == nil || !strings.Contains(err.Error(), "not a directory") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
