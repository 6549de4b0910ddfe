package commitlog

import (
	"flag"
	"os"
	"slices"
	"testing"

	"millrace/internal/kafkatest"
)

// storedFolder is a partition as a killed broker left it. It stands for the folders that users have,
// so a change of format must go on opening it. Its README says how it was made.
const storedFolder = "testdata/format-1/orders-0"

var writeFolder = flag.String("write-folder", "", "write the records of "+storedFolder+" to this new folder, in the current format")

const (
	storedBatches    = 16
	storedCheckpoint = 13
)

// storedBatch alternates between producers 7 and 8. The second segment begins at 10.
func storedBatch(offset int) (b kafkatest.Batch, epoch int32) {
	b = kafkatest.Sized(batchBytes).From(int64(7+offset%2), 1, int32(offset/2))
	b.Records[0].Timestamp = int64(1_700_000_000_000 + 1000*offset)
	if offset < 6 {
		return b, 2
	}
	return b, 5
}

func writeStoredFolder(t *testing.T, dir string) {
	r := newRig(t)
	for offset := range storedBatches {
		if offset == storedCheckpoint {
			r.checkpoint()
		}
		b, epoch := storedBatch(offset)
		r.log.BeginEpoch(epoch)
		r.append(b)
	}
	r.must(os.CopyFS(dir, os.DirFS(r.options.Dir)))
}

func TestStoredFolderOpensWhole(t *testing.T) {
	if *writeFolder != "" {
		writeStoredFolder(t, *writeFolder)
	}
	r := newRig(t, func(r *rig) { r.options.Dir, r.options.Config.WriteCaching = r.copyOf(storedFolder), true })
	if synced, segments := r.log.Syncer.Synced(), r.glob("*.log"); synced != storedCheckpoint || !slices.Equal(segments, []string{logName(0), logName(10)}) {
		t.Fatalf("synced to %d, in %v", synced, segments)
	}
	for offset := range storedBatches {
		b, epoch := storedBatch(offset)
		r.remember(placed(int64(offset), epoch, b))
	}
	r.verify()
	r.verifyRetries(7, 8)
	for _, b := range r.model {
		r.verifySearch(b.MaxTimestamp())
	}
	next, _ := storedBatch(storedBatches)
	r.append(next)
	if r.verify(); r.logged.Len() > 0 {
		t.Fatalf("something had to be mended: %s", &r.logged)
	}
}
