package segment

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
	"millrace/internal/storage/logformat"
	"millrace/internal/storage/slots"
	"millrace/internal/sys/durable"
)

func createIn(t *testing.T, dir string, pool *slots.Pool) *Segment {
	options := testOptions
	options.Pool = pool
	s, err := Create(dir, testBase, options, 64<<10)
	must(t, err)
	return s
}

func mappingsIn(t *testing.T, dir string) int {
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	return strings.Count(string(maps), dir)
}

func TestAShelvedSegmentGoesOnAsIfItHadStayedOpen(t *testing.T) {
	dir, pool, timestamps := t.TempDir(), slots.NewPool(1, 1), []int64{5, 3, 9, 9, 1, 12, 20, 7}
	s := createIn(t, dir, pool)
	for _, timestamp := range timestamps {
		s.Shelve(true)
		if mappings := mappingsIn(t, dir); mappings != 1 {
			t.Fatalf("it keeps %d mappings", mappings)
		}
		must(t, s.Reopen(nil))
		appendTimed(t, s, timestamp)
	}
	must(t, s.Finish(0))
	s.Shelve(true)
	copied := make([]byte, s.Size())
	must(t, errors.Join(s.Trim(), s.Sync(), s.SyncIndexes(), s.CopyOut(copied, 0)))
	s.MarkSynced()
	kafkatest.Eventually(t, "the witness is gone", func() bool { return mappingsIn(t, dir) == 0 && pool.Stats().Witnesses == 0 })

	want := sealedFiles(t, timestamps...)
	for i, suffix := range suffixes {
		if got, err := os.ReadFile(logformat.Path(dir, testBase, suffix)); err != nil || !bytes.Equal(got, want[i]) {
			t.Errorf("its %s file differs (%v)", suffix, err)
		}
	}
	if syncs := pool.Stats().EarlySyncs; !bytes.Equal(copied, want[0]) || syncs > 0 {
		t.Errorf("the copy differs, or shelving took %d syncs", syncs)
	}
}

func TestAShelvedSegmentNoticesChangedFiles(t *testing.T) {
	cut := func(path string) error { return os.Truncate(path, 1) }
	replace := func(path string) error { return durable.WriteFile(path, make([]byte, 1<<20)) }
	for _, c := range []struct {
		suffix string
		change func(path string) error
	}{{".log", cut}, {".log", replace}, {".index", cut}, {".timeindex", os.Remove}} {
		dir := t.TempDir()
		s := createIn(t, dir, nil)
		appendTimed(t, s, 1)
		s.Shelve(false)
		must(t, c.change(logformat.Path(dir, testBase, c.suffix)))
		if err := s.Reopen(nil); !errors.Is(err, ErrChanged) || mappingsIn(t, dir) > 0 {
			t.Errorf("%s: got %v, and %d mappings", c.suffix, err, mappingsIn(t, dir))
		}
	}
}

// Somebody else's sync takes the error first, after which no new descriptor is told of it. The eviction of the inode does the same.
func TestAFailedWriteBackIsReportedAfterShelving(t *testing.T) {
	for name, c := range map[string]struct {
		witnesses int
		reopens   bool
	}{"while shelved": {1, false}, "when open again": {1, true}, "without a witness": {0, true}} {
		t.Run(name, func(t *testing.T) {
			disk := loopdisk.ForTest(t, loopdisk.NewFallible, loopdisk.Ext4, 32<<20)
			path := logformat.Path(disk.Path, testBase, logformat.LogSuffix)
			s := createIn(t, disk.Path, slots.NewPool(1, c.witnesses))
			must(t, disk.FailWrites(path))
			appendTimed(t, s, 1)
			s.Shelve(true)
			_ = durable.Sync(path)
			if durable.Sync(path) != nil {
				t.Skip("this kernel reports the error again and again")
			}
			end := s.Forget
			if c.reopens {
				must(t, s.Reopen(nil))
				end = s.Drop
			}
			defer end()
			if err := s.Sync(); !durable.SyncFailed(err) {
				t.Errorf("got %v, want a failed sync", err)
			}
		})
	}
}

func TestASliceIsCopiedWhenNoMoreSegmentsMayBeLent(t *testing.T) {
	pool := slots.NewPool(2, 0)
	options := testOptions
	options.Loans = &pool.NewHolder(1, nil).Loans
	slice := func(s *Segment, maxCopiedBytes int) Slice {
		slice, err := s.Slice(Read{Offset: testBase, Limit: s.NextOffset(), MaxBytes: 1 << 20, Prefetched: true, MaxCopiedBytes: maxCopiedBytes}, 0)
		must(t, err)
		return slice
	}
	var segments [2]*Segment
	for i := range segments {
		s, err := Create(t.TempDir(), testBase, options, 4096)
		must(t, err)
		defer s.Drop()
		appendTimed(t, s, 1)
		appendTimed(t, s, 2)
		segments[i] = s
	}
	first, second := slice(segments[0], 1), slice(segments[0], 1)
	first.Release()
	whole, part := slice(segments[1], 1<<20), slice(segments[1], 1)
	if segments[1].Lent() || !bytes.Equal(whole.Bytes(), second.Bytes()) || part.Length != part.FirstBatchBytes || part.NextOffset != testBase+1 {
		t.Errorf("got %+v and %+v", whole, part)
	}
	second.Release()
	lent := slice(segments[1], 1)
	defer lent.Release()
	if lent.Segment == nil || pool.Stats().Copies != 2 {
		t.Errorf("got %+v after the loan had ended, and %+v", lent, pool.Stats())
	}
}
