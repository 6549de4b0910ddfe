package commitlog

import (
	"bytes"
	"math"
	"os"
	"testing"

	"millrace/internal/kafkatest"
	"millrace/internal/storage/logformat"
	"millrace/segment"
)

// killedAt35 leaves segments at 0, 10, 20 and 30, with 35 records and a checkpoint at 15.
func killedAt35(t *testing.T) *rig {
	r := newRig(t)
	r.fill(15)
	r.checkpoint()
	r.log.Syncer.working = true // as if the disk were too slow for another checkpoint
	r.fill(20)
	r.kill()
	return r
}

func TestRecoveryKeepsAllBeforeTheFirstUnsyncedInjury(t *testing.T) {
	for name, test := range map[string]struct {
		file      int64
		injury    injury
		survivors int
		warning   string
	}{
		"reserved room lost":           {30, cut(5 * batchBytes), 35, ""},
		"torn header":                  {30, cut(4*batchBytes + 30), 34, "erased"},
		"torn records":                 {30, zero(4*batchBytes+100, math.MaxInt), 34, "erased"},
		"hole before good batches":     {30, zero(batchBytes, 2*batchBytes), 31, "erased"},
		"flipped record":               {30, flip(2*batchBytes + 150), 32, "erased"},
		"flipped offset":               {30, flip(2*batchBytes + 7), 32, "erased"},
		"flipped length":               {30, flip(2*batchBytes + 8), 32, "erased"},
		"stale batch at the end":       {30, plant(5*batchBytes, 33), 35, "erased"},
		"stale batch beyond a gap":     {30, plant(6*batchBytes, 36), 35, "erased"},
		"empty last segment":           {30, cut(0), 30, ""},
		"missing last segment":         {30, remove, 30, ""},
		"sealed segment lost its tail": {20, cut(7 * batchBytes), 27, "does not continue"},
		"missing sealed segment":       {20, remove, 20, "does not continue"},
		"flip at the synced point":     {10, flip(5*batchBytes + 150), 15, "does not continue"},
	} {
		t.Run(name, func(t *testing.T) {
			r := killedAt35(t)
			r.injure(logName(test.file), test.injury)
			r.model = r.model[:test.survivors]
			r.must(r.open())
			r.verify()
			r.wantLogged(test.warning)

			// A batch of the same size would make any leftovers continue the log.
			r.fill(1)
			r.kill()
			r.must(r.open())
			r.verify()
		})
	}
}

func TestDamageBeforeTheSyncedPointIsReportedAndNotCut(t *testing.T) {
	for name, test := range map[string]struct {
		file   int64
		injury injury
		offset int64 // that cannot be read, if the log opens
	}{
		"flipped record":             {10, flip(4*batchBytes + 150), 14},
		"hole":                       {10, zero(3*batchBytes, 4*batchBytes), 13},
		"lost tail":                  {10, cut(4 * batchBytes), 14},
		"empty file":                 {10, cut(0), 10},
		"sealed: lost tail":          {0, cut(9 * batchBytes), 9},
		"sealed: hole":               {0, zero(batchBytes, 2*batchBytes), 1},
		"sealed: moved batch":        {0, flip(batchBytes + 7), 1},
		"sealed: runs into the next": {0, plant(segmentBytes, 10), 9},
	} {
		t.Run(name, func(t *testing.T) {
			r := killedAt35(t)
			r.injure(logName(test.file), test.injury)
			before := r.content(logName(test.file))
			err := r.open()
			if err == nil {
				_, _, err = r.read(r.from(test.offset))
				r.wantLogged("cannot read a segment")
			}
			r.wantDamage(err)
			if !bytes.Equal(r.content(logName(test.file)), before) || len(r.glob("*.log")) != 4 {
				t.Fatal("the damaged log was changed")
			}
		})
	}
}

func TestLogWithoutItsSyncedSegmentsDoesNotOpen(t *testing.T) {
	r := killedAt35(t)
	for _, base := range []int64{30, 20, 10, 0} {
		r.injure(logName(base), remove)
		if r.discard(); base <= 10 && r.open() == nil {
			t.Fatalf("opened without the segments from %d on", base)
		}
	}
}

func TestLostSnapshotDoesNotExposeOldSegmentsToErasure(t *testing.T) {
	r := newRig(t)
	for range maxUnsyncedSegments + 2 {
		r.append(kafkatest.Sized(segmentBytes))
	}
	r.stop()
	r.injure(fileName(r.end(), logformat.SnapshotSuffix), remove)
	r.injure(logName(0), flip(150))
	r.wantDamage(r.open())
}

func TestInjuredSideFilesLoseNothing(t *testing.T) {
	files := []string{
		fileName(0, ".index"), fileName(0, ".timeindex"), fileName(10, ".index"), fileName(10, ".timeindex"),
		fileName(19, logformat.SnapshotSuffix), logformat.EpochsFile, logformat.TopicIDFile,
	}
	injuries := map[string]injury{
		"missing": remove, "empty": cut(0), "cut at 8": cut(8), "cut at 12": cut(12), "zeroed": zero(0, math.MaxInt),
		"flipped at 0": flip(0), "flipped at 2": flip(2),
	}
	// The largest timestamps lie inside their segments, where only the time index tells of them.
	timestamps := []int64{5, 6, 7, 8, 90, 9, 3, 2, 4, 1, 91, 92, 93, 94, 200, 95, 10, 11, 12}
	batchAt := func(i int) kafkatest.Batch {
		b := kafkatest.Sized(batchBytes).From(7, 0, int32(i))
		b.Records[0].Timestamp = timestamps[i]
		return b
	}
	original := newRig(t)
	for i := range timestamps {
		original.log.BeginEpoch(int32(i / 2))
		original.append(batchAt(i))
	}
	original.stop()
	for _, file := range files {
		for name, injury := range injuries {
			t.Run(file+" "+name, func(t *testing.T) {
				r := newRig(t)
				r.discard()
				r.options.Dir, r.model = r.copyOf(original.options.Dir), original.model
				if r.content(file) == nil {
					t.Fatal("no such file")
				}
				r.injure(file, injury)
				r.must(r.open())
				r.verify()
				for _, timestamp := range timestamps {
					r.verifySearch(timestamp)
				}
				for i := 14; i < len(timestamps); i++ {
					if appended, err := r.try(batchAt(i).Bytes()); err != nil || appended.BaseOffset != int64(i) {
						t.Fatalf("the retry of batch %d gave %+v, %v", i, appended, err)
					}
				}
			})
		}
	}
}

func TestCleanStopLeavesTrimmedFilesThatNeedNoRepair(t *testing.T) {
	r := newRig(t, func(r *rig) { r.host = newHost(1, 1) })
	r.fill(25)
	r.checkpoint()
	r.must(r.warm(segment.Read{Offset: 0}))
	if r.log.files.active().segment != nil {
		t.Fatal("the cache kept the active segment open")
	}
	r.stop()
	if size := len(r.content(logName(20))); size != 5*batchBytes {
		t.Fatalf("the last segment has %d bytes", size)
	}
	r.must(r.open())
	r.verify()
	if r.logged.Len() > 0 || len(r.glob("*.snapshot")) != 1 {
		t.Fatalf("files %v, logged: %s", r.glob("*"), &r.logged)
	}
}

func TestFolderOfAnotherTopicIsRefused(t *testing.T) {
	r := newRig(t)
	r.stop()
	r.options.TopicID[0]++
	if r.open() == nil {
		t.Fatal("opened")
	}
}

func FuzzReadTopicID(f *testing.F) {
	f.Add([]byte("version: 0\ntopic_id: " + testTopic.String()))
	f.Add([]byte("version: 0\ntopic_id: "))
	r := &rig{options: Options{Dir: f.TempDir()}}
	f.Fuzz(func(t *testing.T, content []byte) {
		r.TB = t
		r.must(os.WriteFile(r.path(logformat.TopicIDFile), content, 0o644))
		if id, err := logformat.ReadTopicID(r.options.Dir); err == nil && !bytes.Contains(content, []byte(id.String())) {
			t.Fatalf("read %s from %q", id, content)
		}
	})
}
