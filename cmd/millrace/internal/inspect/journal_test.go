package inspect_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"millrace/cmd/millrace/internal/inspect"
	"millrace/internal/kafkatest"
	"millrace/server"
)

const (
	batchBytes = 100
	roundBytes = 4096
	// entryAt is where the batches of a round's first entry begin.
	entryAt = 64
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, dirs ...string) *kafkatest.Conn {
	broker, err := server.Start(server.Config{
		Settings: map[string]string{"log.dirs": strings.Join(dirs, ","), "listeners": "PLAINTEXT://127.0.0.1:0", "admin.listener": ""},
		Logger:   slog.New(slog.DiscardHandler),
	})
	must(t, err)
	t.Cleanup(func() { _ = broker.Close() })
	return kafkatest.Dial(t, broker.Addr())
}

// crashed is a copy of a running broker's data folder, whose t-0 has the offsets 0 to 5. The journal has a round for each but the first.
type crashed struct {
	*testing.T
	dir string
}

func runningFolder(t *testing.T) string {
	dir := t.TempDir()
	conn := serve(t, dir)
	topic := conn.CreateTopic("t", 1, "retention.ms=-1")
	for range 6 {
		conn.Append(topic, 0, kafkatest.Sized(batchBytes))
	}
	return dir
}

func crash(t *testing.T, running string) crashed {
	c := crashed{t, t.TempDir()}
	for _, name := range []string{"t-0", "journal"} {
		must(t, os.CopyFS(c.path(name), os.DirFS(filepath.Join(running, name))))
	}
	for _, name := range []string{"identity.json", "run.json", "inventory"} {
		content, err := os.ReadFile(filepath.Join(running, name))
		must(t, err)
		must(t, os.WriteFile(c.path(name), content, 0o644))
	}
	return c
}

func (c crashed) path(name string) string { return filepath.Join(c.dir, name) }
func (c crashed) segment() string         { return kafkatest.SegmentPath(c.path("t-0"), 0) }
func (c crashed) journal() string         { return c.path("journal/0.journal") }
func (c crashed) cutAt(position int64)    { must(c.T, os.Truncate(c.segment(), position)) }
func (c crashed) forgetInventory()        { must(c.T, os.Remove(c.path("inventory"))) }

func (c crashed) edit(path string, edit func([]byte)) {
	content, err := os.ReadFile(path)
	must(c.T, err)
	edit(content)
	must(c.T, os.WriteFile(path, content, 0o644))
}

func (c crashed) dropKey() {
	keys, err := filepath.Glob(c.path("t-0/journal-key-*"))
	must(c.T, err)
	must(c.T, os.Remove(keys[0]))
}

// requireRead wants the same of Verify and of Dump: the findings by their kinds, and the batches by their offsets and flags.
func requireRead(t *testing.T, want string, paths ...string) {
	t.Helper()
	var got, dumpFindings, verifyFindings []string
	describe := func(list *[]string, f inspect.Finding) {
		if f.Kind != inspect.Preallocated {
			*list = append(*list, fmt.Sprintf("%s@%s:%d", f.Kind, filepath.Ext(f.File), f.Position))
		}
	}
	damaged, err := inspect.Dumper{
		Batch: func(b inspect.BatchSummary) error {
			got = append(got, fmt.Sprint(b.BaseOffset)+strings.TrimPrefix(strings.Join(b.Flags, ""), "journal"))
			return nil
		},
		Finding: func(f inspect.Finding) error { describe(&dumpFindings, f); return nil },
	}.Dump(paths)
	must(t, err)
	if text := strings.Join(slices.Concat(got, dumpFindings), " "); text != want || damaged != strings.Count(want, "damage") {
		t.Errorf("dump of %q:\n got %s, with %d damaged\nwant %s", paths, text, damaged, want)
	}
	totals, err := inspect.Verify(paths, func(f inspect.Finding) { describe(&verifyFindings, f) })
	must(t, err)
	if !slices.Equal(verifyFindings, dumpFindings) || totals.Damaged != damaged || int(totals.Records) != len(got) || int(totals.JournalOnly) != strings.Count(want, "-only") {
		t.Errorf("verify of %q: %q, %+v; want %s", paths, verifyFindings, totals, want)
	}
}

func inJournal(kind inspect.Kind, offset int) string {
	return fmt.Sprintf("%s@.journal:%d", kind, offset*roundBytes+entryAt)
}

func TestALogGoesOnInTheJournal(t *testing.T) {
	running := runningFolder(t)
	requireRead(t, "0 1 2 3 4 5", running)
	const mended = "0 1 2 3-only 4-only 5-only "
	restored := inJournal(inspect.Journaled, 3)
	for name, c := range map[string]struct {
		injure func(crashed)
		want   string
	}{
		"nothing lost":       {func(crashed) {}, "0 1 2 3 4 5"},
		"whole batches lost": {func(c crashed) { c.cutAt(300) }, mended + restored},
		"a torn tail":        {func(c crashed) { c.cutAt(370) }, mended + "torn@.log:300 " + restored},
		"a bad last batch":   {func(c crashed) { c.cutAt(400); c.edit(c.segment(), func(b []byte) { b[380]++ }) }, mended + "torn@.log:300 " + restored},
		"a page lost":        {func(c crashed) { c.edit(c.segment(), func(b []byte) { clear(b[300:450]) }) }, mended + "torn@.log:300 " + restored},
		"an offset lost":     {func(c crashed) { c.edit(c.segment(), func(b []byte) { clear(b[300:308]) }) }, mended + "torn@.log:300 " + restored},
		"a later segment": {func(c crashed) {
			content, err := os.ReadFile(c.segment())
			must(c.T, err)
			must(c.T, os.WriteFile(kafkatest.SegmentPath(c.path("t-0"), 5), content[500:], 0o644))
			c.cutAt(300)
		}, mended + "torn@.log:300 " + restored},
		"a hole before the journal": {
			func(c crashed) { c.cutAt(0) },
			"1-only 2-only 3-only 4-only 5-only " + inJournal(inspect.Damage, 1) + " " + inJournal(inspect.Journaled, 1),
		},
		"damage before the journal": {func(c crashed) { c.edit(c.segment(), func(b []byte) { b[80]++ }) }, "1 2 3 4 5 damage@.log:0"},
		"a damaged round":           {func(c crashed) { c.edit(c.journal(), func(b []byte) { b[2*roundBytes+80]++ }) }, "0 1 2 3 4 5 damage@.journal:8192"},
		"a damaged header":          {func(c crashed) { c.cutAt(300); c.edit(c.journal(), func(b []byte) { b[13]++ }) }, mended + restored + " damage@.journal:0"},
		"a damaged round that was needed": {
			func(c crashed) { c.cutAt(300); c.edit(c.journal(), func(b []byte) { b[4*roundBytes+80]++ }) },
			"0 1 2 3-only 5-only " + inJournal(inspect.Damage, 5) + " " + restored + " damage@.journal:16384",
		},
		"a torn last round": {
			func(c crashed) {
				c.forgetInventory()
				c.cutAt(300)
				c.edit(c.journal(), func(b []byte) { b[5*roundBytes+80]++ })
			},
			"0 1 2 3-only 4-only " + restored,
		},
		"a truncation": {func(c crashed) { c.forgetInventory(); c.dropKey(); c.cutAt(300) }, "0 1 2"},
	} {
		t.Run(name, func(t *testing.T) {
			folder := crash(t, running)
			c.injure(folder)
			before := kafkatest.Fingerprint(t, folder.dir)
			for _, path := range []string{folder.dir, folder.path("t-0"), folder.segment()} {
				requireRead(t, c.want, path)
			}
			if kafkatest.Fingerprint(t, folder.dir) != before {
				t.Error("the folder was changed")
			}
		})
	}
}

func TestAJournalThatEndsBelowWhatWasAcknowledgedMendsNothing(t *testing.T) {
	c := crash(t, runningFolder(t))
	c.edit(c.journal(), func(b []byte) { clear(b[5*roundBytes:]) })
	c.edit(c.segment(), func(b []byte) { b[380]++ })
	requireRead(t, "0 1 2 4 5 damage@.log:300", c.dir)
}

func TestAJournalIsReadByItself(t *testing.T) {
	c := crash(t, runningFolder(t))
	c.cutAt(370)
	for _, path := range []string{c.journal(), c.path("journal")} {
		requireRead(t, "1-copy 2-copy 3-only 4-only 5-only", path)
	}
	const withoutFolder = "1no-folder 2no-folder 3no-folder 4no-folder 5no-folder"
	elsewhere := t.TempDir()
	must(t, os.CopyFS(elsewhere, os.DirFS(c.path("journal"))))
	requireRead(t, withoutFolder, filepath.Join(elsewhere, "0.journal"))

	c.cutAt(0)
	requireRead(t, "1-only 2-only 3-only 4-only 5-only "+inJournal(inspect.Damage, 1), c.journal())
	c.dropKey()
	requireRead(t, "1void 2void 3void 4void 5void", c.journal())
	c.edit(c.journal(), func(b []byte) { b[2*roundBytes+80]++ })
	requireRead(t, "1void 3void 4void 5void damage@.journal:8192", c.journal())
}

func TestAPartitionThatWasMovedFindsItsRecordsOnTheOtherDisk(t *testing.T) {
	c := crash(t, runningFolder(t))
	c.cutAt(300)
	other := t.TempDir()
	must(t, os.WriteFile(filepath.Join(other, "identity.json"), nil, 0o644))
	must(t, os.Rename(c.path("t-0"), filepath.Join(other, "t-0")))
	want := "0 1 2 3-only 4-only 5-only " + inJournal(inspect.Journaled, 3)
	requireRead(t, want, c.dir, other)
	requireRead(t, want, other, c.dir)

	c.forgetInventory()
	requireRead(t, inJournal(inspect.Note, 1), c.dir)
}
