package engine

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/engine/internal/commitlog"
	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
	"millrace/internal/storage/logformat"
)

// holdSyncs keeps the logs from syncing their own files until the returned function is called.
func holdSyncs(e *Engine) (release func()) {
	const lane = commitlog.LaneSync
	for range laneThreads[lane] {
		e.disks[0].lanes[lane] <- struct{}{}
	}
	return func() {
		for range laneThreads[lane] {
			<-e.disks[0].lanes[lane]
		}
	}
}

func TestFlushMessagesHidesAndHoldsRecordsUntilTheyAreSynced(t *testing.T) {
	e := startEngine(t, t.TempDir(), time.Hour)
	p := e.lead(specs("t", 1, func(c *config.Topic) { c.FlushMessages = 1 }))[0]
	release := holdSyncs(e)
	const requests = 10
	results, stored := make(chan AppendPart, requests), make(chan struct{}, requests)
	for i := range requests {
		// Every other request is a retry, which must wait like the original.
		request := newAppend(p, kafkatest.Values("v").From(1, 0, int32(i/2)).Bytes(), results)
		request.Stored = func() { stored <- struct{}{} }
		p.handler.Post(func() { p.handler.onThread().Append(request) })
		receive(t, stored)
	}
	if parts := receive(t, startFetch([]*Partition{p}, 0, 1<<20, 0)); len(results) > 0 || parts[0].HighWatermark != 0 || parts[0].Records.Length != 0 {
		t.Errorf("before any sync, %d appends are answered and the watermark is %d", len(results), parts[0].HighWatermark)
	}
	release()
	for i := range int64(requests) {
		part := receive(t, results)
		if synced := inspect(p, p.owned.files().Syncer.Synced); part.Code != errcode.None || part.BaseOffset != i/2 || synced <= part.BaseOffset {
			t.Errorf("append %d got code %d and offset %d, with %d synced", i, part.Code, part.BaseOffset, synced)
		}
	}
}

func TestFlushMessagesCountsRecords(t *testing.T) {
	p := startEngine(t, t.TempDir(), time.Hour).lead(specs("t", 1, func(c *config.Topic) { c.FlushMessages = 5 }))[0]
	for i, want := range []int64{0, 0, 6, 6, 6, 12} {
		appendBatch(t, p, kafkatest.Values("a", "b"))
		if synced := inspect(p, p.owned.files().Syncer.Synced); synced != want {
			t.Errorf("after batch %d, %d records are synced", i, synced)
		}
	}
}

func TestTimersSyncAQuietLog(t *testing.T) {
	for name, p := range map[string]*Partition{
		"flush.ms":   startEngine(t, t.TempDir(), time.Hour).lead(specs("t", 1, func(c *config.Topic) { c.FlushMs = 5 }))[0],
		"checkpoint": startEngine(t, t.TempDir(), 5*time.Millisecond).lead(specs("t", 1, nil))[0],
	} {
		for end := int64(1); end <= 2; end++ {
			appendBatch(t, p, kafkatest.Values("v"))
			kafkatest.Eventually(t, name+" syncs the log", func() bool { return inspect(p, p.owned.files().Syncer.Synced) == end })
		}
	}
}

// breakSyncs swaps the descriptor of a partition's first segment for one that can do nothing but tell its size.
func breakSyncs(t *testing.T, p *Partition) {
	path := logformat.Path(filepath.Join(p.Dir(), p.folder), 0, ".log")
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); target == path {
			fd, _ := strconv.Atoi(filepath.Base(link))
			useless, err := unix.Open(path, unix.O_PATH, 0)
			if err = errors.Join(err, unix.Dup3(useless, fd, unix.O_CLOEXEC), unix.Close(useless)); err != nil {
				t.Fatal(err)
			}
			return
		}
	}
	t.Fatalf("%s is not open", path)
}

func TestAFailedSyncOrWriteIsNeverAcknowledged(t *testing.T) {
	for _, failing := range []string{"sync", "write"} {
		for _, acksAll := range []bool{false, true} {
			e := startEngine(t, t.TempDir(), time.Hour)
			p := e.lead(specs("t", 1, func(c *config.Topic) { c.FlushMessages = 1 }))[0]
			appendBatch(t, p, kafkatest.Values("synced"))
			release := holdSyncs(e)
			if failing == "write" {
				breakSyncs(t, p)
			}
			for _, attempt := range []string{"batch", "retry"} {
				results, stored := make(chan AppendPart, 1), make(chan struct{}, 1)
				request := newAppend(p, kafkatest.Values("lost").From(1, 0, 0).Bytes(), results)
				request.AcksAll, request.Stored = acksAll, func() { stored <- struct{}{} }
				p.handler.Post(func() { p.handler.onThread().Append(request) })
				if receive(t, stored); attempt == "batch" {
					breakSyncs(t, p)
					release()
				}
				if code, watermark := receive(t, results).Code, inspect(p, p.owned.replica.HighWatermark); code != errcode.KafkaStorageError || watermark != 1 {
					t.Errorf("after a failed %s with acks=all %v, the %s got code %d, and the watermark is %d", failing, acksAll, attempt, code, watermark)
				}
			}
		}
	}
}
