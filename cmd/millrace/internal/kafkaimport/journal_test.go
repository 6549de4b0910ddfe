package kafkaimport

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"millrace/internal/kafkatest"
	"millrace/internal/storage/journal"
)

func TestRecordsInAJournalAreNotLeftBehindUnnoticed(t *testing.T) {
	first := newKafkaFolder(t)
	_, conn := first.serve()
	for range 3 {
		conn.Append(conn.AwaitTopic("t"), 0, kafkatest.Values("new"))
	}
	k := newKafkaFolder(t)
	source := k.Sources[0]
	requireRefusal := func(want string) {
		t.Helper()
		if _, err := Run(t.Context(), k.Options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	copyJournal := func(to string) {
		must(t, os.CopyFS(filepath.Join(to, journal.FolderName), os.DirFS(filepath.Join(first.Target, journal.FolderName))))
	}

	k.Sources, k.Partial = []string{first.Target}, true
	requireRefusal("is a data folder of millrace")

	k.Sources = []string{source}
	copyJournal(source)
	requireRefusal("has a journal of millrace")
	must(t, os.RemoveAll(filepath.Join(source, journal.FolderName)))

	copyJournal(k.Target)
	requireRefusal("is not empty (it holds journal)")
	must(t, os.RemoveAll(filepath.Join(k.Target, journal.FolderName)))

	keys, err := filepath.Glob(filepath.Join(first.Target, "t-0", "journal-key-*"))
	if must(t, err); len(keys) != 1 {
		t.Fatalf("the imported partition has the keys %q", keys)
	}
	key := filepath.Join("t-0", filepath.Base(keys[0]))
	k.write(key, nil)
	report, err := Run(t.Context(), k.Options)
	if must(t, err); !strings.Contains(strings.Join(report.Notes, "\n"), "millrace once wrote t-0") {
		t.Errorf("the notes are %q", report.Notes)
	}
	if _, err := os.Stat(filepath.Join(k.Target, key)); err == nil {
		t.Error("the target has the key, under which another node's journal has entries")
	}
}
