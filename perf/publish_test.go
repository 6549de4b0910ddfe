package perf

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"millrace/perf/internal/bench"
	"millrace/perf/internal/report"
)

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// commitFile commits in the working directory, and returns the hash.
func commitFile(t *testing.T, path string) (hash string) {
	t.Helper()
	writeFile(t, path, "text")
	for _, args := range []string{"init", "add .", "-c user.name=test -c user.email=test@example.com commit -m change", "rev-parse HEAD"} {
		output, err := checkout{}.git(t.Context(), strings.Fields(args)...)
		if err != nil {
			t.Fatal(err)
		}
		hash = output
	}
	return hash
}

// enterFinishedRun moves into a checkout that has this project's pages, and a result for every row.
func enterFinishedRun(t *testing.T) (commit string) {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("there is no git")
	}
	dir := t.TempDir()
	for _, page := range publishedPages {
		writeFile(t, filepath.Join(dir, page), readFile(t, filepath.Join("..", page)))
	}
	t.Chdir(dir)
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	commit = commitFile(t, "engine/engine.go")
	published, err := bench.Published()
	if err != nil {
		t.Fatal(err)
	}
	var results report.Results
	for _, name := range names(published) {
		results = append(results, report.Result{
			Workload: name, Setup: report.Setup{Commit: commit}, Columns: []report.Column{{Name: "Kafka"}}, Goals: []report.Goal{{Ratio: 1}},
		})
	}
	writeFile(t, publishedResults, "")
	if err := results.Save(publishedResults); err != nil {
		t.Fatal(err)
	}
	return commit
}

func TestARunIsResumedUntilTheBrokerChanges(t *testing.T) {
	commit := enterFinishedRun(t)
	commitFile(t, "perf/compare.go")
	commitFile(t, "engine/engine_test.go")
	writeFile(t, "docs/new.md", "not committed")
	options := DefaultPublishOptions()
	if err := Publish(t.Context(), io.Discard, options); err != nil {
		t.Fatal(err)
	}
	if page := readFile(t, "BENCHMARKS.md"); !strings.Contains(page, "one run of commit `"+report.ShortCommit(commit)) {
		t.Errorf("got\n%s", page)
	}
	wantRefusal := func(workload, want string) {
		t.Helper()
		options.Workloads = []string{workload}
		if err := Publish(t.Context(), io.Discard, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	wantRefusal("soak", "is not published")
	writeFile(t, "engine/new.go", "not committed")
	wantRefusal("small", "engine/new.go")
	commitFile(t, "engine/new.go")
	wantRefusal("small", "not one run of this broker")
}

func TestThePagesGiveTheSavedFigures(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, publishedResults), readFile(t, filepath.Join("..", publishedResults)))
	for _, page := range publishedPages {
		want, copied := readFile(t, filepath.Join("..", page)), filepath.Join(dir, page)
		writeFile(t, copied, want)
		if err := UpdateDocument(copied); err != nil || readFile(t, copied) != want {
			t.Errorf("%s is stale; run millrace-perf report --update %[1]s (%v)", page, err)
		}
	}
}
