package controller

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

const logFile = "raft.log"

func testOptions(dir string) Options {
	settings, _, _ := config.Load(config.Sources{}) // The defaults always load.
	return Options{Dir: dir, NodeID: 1, Settings: settings, DefaultPartitions: 3, DefaultReplicationFactor: 1,
		QuorumTimeout: time.Minute, HeartbeatInterval: 20 * time.Millisecond, SessionTimeout: time.Minute}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tryStart does what a broker does at its start.
func tryStart(t *testing.T, options Options) (*Controller, error) {
	c, err := Open(t.Context(), options)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { must(t, c.Close()) })
	return c, serve(t, c, metadata.Broker{})
}

// serve registers the controller's node as a broker that has stopped cleanly, and has it unfenced.
func serve(t *testing.T, c *Controller, self metadata.Broker) error {
	self.ID = c.options.NodeID
	registration := metadata.RegisterBroker{Broker: self, PreviousEpoch: -1}
	if known := c.Metadata.Image().Broker(self.ID); known != nil {
		registration.Broker.Incarnation, registration.PreviousEpoch = known.Incarnation+1, known.Epoch
	}
	if err := c.Session.Register(t.Context(), registration); err != nil {
		return err
	}
	return c.Session.Serve(t.Context(), func() uint64 { return c.Metadata.Image().Index() })
}

func start(t *testing.T, options Options) *Controller {
	t.Helper()
	c, err := tryStart(t, options)
	must(t, err)
	return c
}

func spec(name string) TopicSpec { return TopicSpec{Name: name, Partitions: -1, ReplicationFactor: -1} }

func create(t *testing.T, c *Controller, name string) *metadata.Topic {
	t.Helper()
	result := c.Admin.CreateTopics(t.Context(), []TopicSpec{spec(name)}, false)[0]
	must(t, result.Err)
	return result.Topic
}

// createMany makes one log entry for each topic, concurrently so that they share syncs.
func createMany(t *testing.T, c *Controller, prefix string, count int) {
	var group sync.WaitGroup
	for i := range count {
		group.Go(func() {
			name := fmt.Sprint(prefix, i)
			if err := c.Admin.CreateTopics(t.Context(), []TopicSpec{spec(name)}, false)[0].Err; err != nil || c.Metadata.Image().Topic(name) == nil {
				t.Errorf("%s is not in the image: %v", name, err)
			}
		})
	}
	group.Wait()
}

// crashCopy returns the files as a kill at this moment would leave them.
func crashCopy(t *testing.T, c *Controller) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(c.options.Dir)))
	return dir
}

func snapshotFiles(t *testing.T, dir string) []string {
	files, err := filepath.Glob(filepath.Join(dir, folderName, "snapshots", "*", "state.bin"))
	must(t, err)
	return files
}

func TestStateSurvivesACrash(t *testing.T) {
	first := start(t, testOptions(t.TempDir()))
	kept, deleted := create(t, first, "kept"), create(t, first, "deleted")
	must(t, first.Admin.DeleteTopics(t.Context(), []metadata.TopicID{deleted.ID})[0])

	image := start(t, testOptions(crashCopy(t, first))).Metadata.Image()
	if got := image.Topics(); len(got) != 1 || got[0].ID != kept.ID || !image.WasDeleted(deleted.ID) {
		t.Fatalf("topics are %v", got)
	}
	if before, after := kept.Partitions[2].LeaderEpoch, image.Topic("kept").Partitions[2].LeaderEpoch; before != 0 || after <= before {
		t.Errorf("the leader epoch went from %d to %d", before, after)
	}
	if image.Broker(1).Epoch <= first.Metadata.Image().Broker(1).Epoch {
		t.Error("the broker epoch did not rise")
	}
}

func TestProducerIDsNeverRepeat(t *testing.T) {
	const takers, each = 4, 300
	dir := t.TempDir()
	var seen sync.Map
	for range 3 {
		c := start(t, testOptions(dir))
		var group sync.WaitGroup
		for range takers {
			group.Go(func() {
				for range each {
					id, err := c.ProducerIDs.Next(t.Context())
					if _, repeated := seen.LoadOrStore(id, true); err != nil || repeated || id < 0 {
						t.Errorf("got id %d, %v", id, err)
					}
				}
			})
		}
		group.Wait()
		dir = crashCopy(t, c)
	}
}

func TestSnapshotsReplaceTheLog(t *testing.T) {
	const rounds = trailingEntries/entriesPerSnapshot + 1
	var log bytes.Buffer
	options := testOptions(t.TempDir())
	options.Logger = slog.New(slog.NewTextHandler(&log, nil))
	for round := range rounds {
		c := start(t, options)
		createMany(t, c, fmt.Sprint("t", round, "-"), entriesPerSnapshot)
		must(t, c.Close())
	}
	if log.Len() > 0 {
		t.Errorf("healthy runs logged:\n%s", &log)
	}
	files := snapshotFiles(t, options.Dir)
	if len(files) != 2 {
		t.Fatalf("snapshots are %v", files)
	}
	c := start(t, options)
	if got := len(c.Metadata.Image().Topics()); got != rounds*entriesPerSnapshot {
		t.Errorf("%d topics were restored", got)
	}

	for i := range files {
		options.Dir = crashCopy(t, c)
		must(t, os.Truncate(snapshotFiles(t, options.Dir)[i], 10))
		if got := len(start(t, options).Metadata.Image().Topics()); got != rounds*entriesPerSnapshot {
			t.Errorf("with snapshot %d damaged, %d topics were restored", i, got)
		}
	}
	if !strings.Contains(log.String(), "level=ERROR") {
		t.Error("the damaged snapshot was not logged")
	}
	for _, lost := range []string{"snapshots", logFile} {
		dir := crashCopy(t, c)
		must(t, os.RemoveAll(filepath.Join(dir, folderName, lost)))
		if _, err := tryStart(t, testOptions(dir)); err == nil || !strings.Contains(err.Error(), "missing") {
			t.Errorf("without %s: got %v", lost, err)
		}
	}
}

func TestUnreadableEntryStopsTheStart(t *testing.T) {
	newer := []byte{3, 1}
	newer = binary.BigEndian.AppendUint32(newer, crc32.Checksum(newer, crc32.MakeTable(crc32.Castagnoli)))
	for want, entry := range map[string][]byte{"run a newer millrace": newer, "wrong checksum": []byte("damaged")} {
		c := start(t, testOptions(t.TempDir()))
		_, err := c.member.Commit(t.Context(), entry)
		if must(t, err); c.Err() == nil {
			t.Error("the node went on after the entry")
		}
		must(t, c.Close())
		if _, err := tryStart(t, *c.options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDamagedLogStopsTheStart(t *testing.T) {
	c := start(t, testOptions(t.TempDir()))
	intact, err := os.ReadFile(filepath.Join(c.options.folder(), logFile))
	must(t, err)
	headers := intact[:24]
	for name, content := range map[string][]byte{
		"empty":          nil,
		"zeroed":         make([]byte, len(intact)),
		"cut short":      headers,
		"zeroed records": slices.Concat(headers, make([]byte, len(intact)-len(headers))),
	} {
		dir := crashCopy(t, c)
		must(t, os.WriteFile(filepath.Join(dir, folderName, logFile), content, 0o600))
		if _, err := tryStart(t, testOptions(dir)); err == nil || !strings.Contains(err.Error(), logFile) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestInterruptedBootstrapStartsOver(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, folderName), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, folderName, logFile+".tmp"), []byte("torn"), 0o600))
	if start(t, testOptions(dir)).Metadata.Image().Broker(1) == nil {
		t.Error("the broker is not registered")
	}
}

func TestAnotherNodesLogIsRefused(t *testing.T) {
	options := testOptions(crashCopy(t, start(t, testOptions(t.TempDir()))))
	options.NodeID = 2
	if _, err := tryStart(t, options); err == nil || !strings.Contains(err.Error(), "belongs to node 1") {
		t.Errorf("got %v", err)
	}
}

func TestALostLogFoundsNoNewCluster(t *testing.T) {
	options := testOptions(t.TempDir())
	options.ClusterID = "survivor"
	for range 2 {
		if _, err := tryStart(t, options); err == nil || !strings.Contains(err.Error(), "metadata log is missing") {
			t.Errorf("got %v", err)
		}
	}
}

func TestEndedContextChangesNothing(t *testing.T) {
	c := start(t, testOptions(t.TempDir()))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := c.Admin.CreateTopics(ctx, []TopicSpec{spec("late")}, false)[0].Err; errcode.Of(err) != errcode.RequestTimedOut {
		t.Errorf("got %v", err)
	}
	create(t, c, "late")
}

func TestCloseAnswersEveryCaller(t *testing.T) {
	c := start(t, testOptions(t.TempDir()))
	errs := make([]error, 50)
	var group sync.WaitGroup
	for i := range errs {
		group.Go(func() { errs[i] = c.Admin.CreateTopics(t.Context(), []TopicSpec{spec(fmt.Sprint(i))}, false)[0].Err })
		if i == len(errs)/2 {
			must(t, c.Close())
		}
	}
	group.Wait()
	image := start(t, *c.options).Metadata.Image()
	for i, err := range errs {
		if exists := image.Topic(fmt.Sprint(i)) != nil; exists != (err == nil) || !exists && errcode.Of(err) != errcode.NotController {
			t.Errorf("topic %d: exists is %v after %v", i, exists, err)
		}
	}
}
