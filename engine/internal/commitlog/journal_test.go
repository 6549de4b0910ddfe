package commitlog

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"millrace/internal/kafkatest"
	"millrace/internal/storage/journal"
	"millrace/internal/storage/logformat"
)

// journalRig is a rig whose log has a real journal.
type journalRig struct {
	*rig
	dataDir  string
	journal  *journal.Journal
	answers  chan func()
	reminded atomic.Bool
}

func startJournalRig(t rapid.TB, root string) *journalRig {
	j := &journalRig{answers: make(chan func(), 1)}
	startRig(t, root, func(r *rig) {
		j.rig, j.dataDir = r, r.newFolder()
		j.openJournal()
	})
	return j
}

func newJournalRig(t *testing.T) *journalRig {
	j := startJournalRig(t, t.TempDir())
	t.Cleanup(j.discard)
	return j
}

func (j *journalRig) openJournal() {
	var err error
	sources, enabled := new(journal.Sources), new(atomic.Bool)
	enabled.Store(true)
	j.journal, err = journal.Open(journal.Options{DataDir: j.dataDir, Logger: j.options.Logger}, sources)
	j.must(err)
	outbox := NewOutbox(j.journal, enabled, func(answer func()) { j.answers <- answer })
	j.options.Journal = JournalOptions{Sources: sources, Outbox: outbox, Remind: func() { j.reminded.Store(true) }}
}

func (j *journalRig) discard() {
	if j.log != nil {
		j.settle()
	}
	j.rig.discard()
	j.must(j.journal.Close())
}

// endTurn sends what the log has for the journal, and waits for the answer.
func (j *journalRig) endTurn() {
	for outbox := j.options.Journal.Outbox; outbox.filling != nil; {
		outbox.Send()
		(<-j.answers)()
	}
	if j.reminded.Swap(false) {
		j.log.Syncer.FreeJournal()
	}
}

// secure runs no more jobs than it takes to secure the whole log.
func (j *journalRig) secure() {
	j.log.Securer.Secure()
	for j.endTurn(); j.log.Securer.Secured() < j.log.End(); j.endTurn() {
		j.makeRoom()
	}
}

func (j *journalRig) settle() {
	for j.endTurn(); len(j.jobs) > 0; j.endTurn() {
		j.drain()
	}
}

// crash moves on to a copy of the log and the journal as they are.
func (j *journalRig) crash() {
	j.endTurn()
	journalImage, logImage := j.copyOf(j.dataDir), j.copyOf(j.options.Dir)
	j.discard()
	j.must(errors.Join(os.RemoveAll(j.dataDir), os.RemoveAll(j.options.Dir)))
	j.dataDir, j.options.Dir = journalImage, logImage
}

// restart wants a beginning of the model, which reaches an offset at least.
func (j *journalRig) restart(secured int64) {
	j.Helper()
	j.openJournal()
	j.must(j.open())
	if end := j.log.End(); end < secured || j.log.Securer.Secured() != end {
		j.Fatalf("the log ends at %d and is secured to %d; it was secured to %d\n%s", end, j.log.Securer.Secured(), secured, &j.logged)
	}
	kept := j.below(j.log.End())
	j.model = nil
	for _, b := range kept { // A replay may have laid them out otherwise.
		j.remember(b.Batch)
	}
	j.verify()
}

// loseUnsynced is a power cut that spares nothing but what the log's own syncs have reached.
func (j *journalRig) loseUnsynced() {
	synced := j.log.Syncer.Synced()
	j.crash()
	for _, b := range j.model {
		if b.BaseOffset() >= synced {
			j.injure(logName(b.file), zero(b.position, b.position+len(b.Batch)))
		}
	}
}

// fillJournaled leaves a log whose first batch is synced, and whose next ones only the journal has on disk.
func (j *journalRig) fillJournaled(batches int) {
	for range 1 + batches {
		j.fill(1)
		j.secure()
	}
	if j.log.Syncer.Synced() != 1 {
		j.Fatalf("the log is synced to %d", j.log.Syncer.Synced())
	}
}

func TestSecuredRecordsSurviveAnyCrash(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		j := startJournalRig(t, root)
		defer j.discard()
		appendAndSecure := func(t *rapid.T) {
			for range rapid.IntRange(1, 8).Draw(t, "turns") {
				j.append(drawBatch(t))
				j.log.Securer.Secure()
				j.endTurn()
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"append":            j.appendSome,
			"copy":              j.copySome,
			"append and secure": appendAndSecure,
			"append and wait":   func(t *rapid.T) { j.secure(); appendAndSecure(t); j.secure() },
			"free the journal":  func(*rapid.T) { j.log.Syncer.FreeJournal() },
			"checkpoint":        j.mishaps()["checkpoint"],
			"run jobs":          j.mishaps()["run jobs"],
			"truncate": func(t *rapid.T) {
				j.settle()
				j.truncate(drawOffset(t, j.end()+1))
			},
			"crash": func(t *rapid.T) {
				j.endTurn()
				secured, synced := j.log.Securer.Secured(), j.log.Syncer.Synced()
				if j.crash(); rapid.Bool().Draw(t, "power cut") {
					j.injureUnsynced(t, synced)
				}
				j.restart(secured)
			},
		})
	})
}

func TestTheJournalRestoresWhatTheSegmentLost(t *testing.T) {
	j := newJournalRig(t)
	j.append(kafkatest.Values("v").From(7, 0, 0))
	j.secure()
	for sequence := range int32(6) {
		j.append(kafkatest.Values("v").From(7, 0, 1+sequence))
		j.secure()
	}
	if synced := j.log.Syncer.Synced(); synced != 1 {
		t.Fatalf("the log is synced to %d", synced)
	}
	j.loseUnsynced()
	j.restart(7)
	j.verifyRetries(7)
}

func TestAReplayBringsBackNothingThatWasCut(t *testing.T) {
	steps := len((&truncation{Detached: &Detached{log: &Log{files: fileList{{end: unsealed}}}}}).steps())
	for taken := range steps + 1 {
		j := newJournalRig(t)
		j.fillJournaled(7)
		log := j.detach()
		for _, step := range (&truncation{Detached: log, offset: 3}).steps()[:taken] {
			j.must(step())
		}
		log.Discard()
		j.crash()
		if j.restart(3); taken == steps && j.log.End() != 3 {
			t.Errorf("after the whole truncation, the log ends at %d", j.log.End())
		}
	}
}

func TestAReplayBringsBackNothingAfterAReset(t *testing.T) {
	j := newJournalRig(t)
	j.fillJournaled(5)
	reset, err := j.detach().Reset(2)
	j.must(err)
	j.lead(reset)
	j.crash()
	j.openJournal()
	if j.must(j.open()); j.log.Start() != 2 || j.log.End() != 2 {
		t.Errorf("the log spans %d to %d", j.log.Start(), j.log.End())
	}
}

func TestAReplayKeepsDeletedRecordsDeleted(t *testing.T) {
	j := newJournalRig(t)
	j.fillJournaled(7)
	j.log.Retention.RaiseStart(5)
	j.settle()
	j.loseUnsynced()
	j.openJournal()
	if j.must(j.open()); j.log.Start() != 5 || j.log.End() != 8 {
		t.Errorf("the log spans %d to %d", j.log.Start(), j.log.End())
	}
}

func TestAFolderThatWasMadeAnewGetsNoOldRecords(t *testing.T) {
	j := newJournalRig(t)
	j.fillJournaled(5)
	j.crash()
	j.must(os.RemoveAll(j.options.Dir))
	j.model = nil
	j.restart(0)
}

func TestAHoleInTheJournalIsALoss(t *testing.T) {
	j := newJournalRig(t)
	j.fillJournaled(5)
	j.loseUnsynced()
	path := filepath.Join(j.dataDir, journal.FolderName, "0.journal")
	content, err := os.ReadFile(path)
	j.must(err)
	j.must(os.WriteFile(path, flip(2*4096+100)(content), 0o644))
	j.openJournal()
	if err := j.open(); !Lost(err) {
		t.Errorf("got %v", err)
	}
}

// The journal's checksum vouches for a batch that has moved between its append and its copy.
func TestAReplayRefusesABatchThatHasMoved(t *testing.T) {
	j := newJournalRig(t)
	j.fillJournaled(2)
	j.fill(1)
	last := j.model[len(j.model)-1]
	file, err := os.OpenFile(filepath.Join(j.options.Dir, logName(last.file)), os.O_WRONLY, 0)
	j.must(err)
	_, err = file.WriteAt([]byte{byte(last.BaseOffset()) ^ 0x10}, int64(last.position+7))
	j.must(errors.Join(err, file.Close()))
	j.secure()
	j.loseUnsynced()
	j.openJournal()
	if err := j.open(); !Lost(err) {
		t.Errorf("got %v", err)
	}
}

func TestLargeAppendsAreNotWrittenTwice(t *testing.T) {
	j := newJournalRig(t)
	j.options.Config.SegmentBytes = 1 << 20
	j.log.Configure(j.options.Config)
	j.fillJournaled(1)
	j.settle()
	before := j.journal.Stats().WrittenBytes
	j.append(kafkatest.Sized(directBytes))
	j.settle()
	j.secure()
	if written := j.journal.Stats().WrittenBytes - before; written != 0 || j.log.Syncer.Synced() != j.end() {
		t.Errorf("the journal took %d bytes, and the log is synced to %d", written, j.log.Syncer.Synced())
	}
}

func TestALogThatTheJournalRefusesSyncsItself(t *testing.T) {
	j := newJournalRig(t)
	j.must(os.WriteFile(filepath.Join(j.dataDir, journal.FolderName), nil, 0o644))
	for range 3 {
		j.fill(1)
		if j.secure(); j.log.Syncer.Synced() != j.end() {
			t.Fatalf("the log is synced to %d of %d", j.log.Syncer.Synced(), j.end())
		}
	}
}

func TestALogGetsAKeyOnlyWhenItIsSecured(t *testing.T) {
	hasKey := func(j *journalRig) bool {
		return slices.ContainsFunc(j.glob("*"), func(name string) bool {
			_, isKey := logformat.ParseJournalKey(name)
			return isKey
		})
	}
	j := newJournalRig(t)
	j.fill(1)
	if j.checkpoint(); hasKey(j) {
		t.Error("a checkpoint made a key")
	}
	j.fill(1)
	if j.secure(); !hasKey(j) {
		t.Error("it has no key")
	}
}
