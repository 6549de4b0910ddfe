package commitlog

import (
	"bytes"
	"errors"
	"math"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/sys/mapped"
	"millrace/segment"
)

func TestSliceKeepsToEveryLimit(t *testing.T) {
	checkProperty(t, func(t *rapid.T, r *rig) {
		for range 3 {
			r.appendSome(t)
			r.clock.SteadyMs += rapid.Int64Range(0, 4000).Draw(t, "pause") // young batches are found another way
		}
		for range 100 {
			first := rapid.IntRange(0, len(r.model)-1).Draw(t, "first")
			allowed := r.model[first : rapid.IntRange(first, len(r.model)-1).Draw(t, "last")+1]
			read := segment.Read{
				Offset:     rapid.Int64Range(allowed[0].BaseOffset(), allowed[0].LastOffset()).Draw(t, "offset"),
				Limit:      allowed[len(allowed)-1].LastOffset() + 1,
				MaxBytes:   rapid.OneOf(rapid.IntRange(0, segmentBytes), rapid.Just(len(allowed[0].Batch)), rapid.Int()).Draw(t, "max bytes"),
				WholeFirst: rapid.Bool().Draw(t, "whole first"),
			}
			var want []byte
			var leftOut bool
			for i, b := range allowed {
				if b.file != allowed[0].file {
					break
				}
				if leftOut = len(want)+len(b.Batch) > read.MaxBytes && (i > 0 || !read.WholeFirst); leftOut {
					break
				}
				want = append(want, b.Batch...)
			}
			got, full, err := r.read(read)
			if r.must(err); !bytes.Equal(got, want) || full != leftOut && len(want) < read.MaxBytes {
				t.Fatalf("%+v gave %d bytes and full=%t, want %d and %t", read, len(got), full, len(want), leftOut)
			}
		}
	})
}

// verifySearch compares a search by time, and the largest timestamp, with a walk through the model.
func (r *rig) verifySearch(timestamp int64) {
	r.Helper()
	var want, got segment.Found
	wantLargest, largest := int64(-1), int64(-2)
	for _, b := range r.model {
		if b.MaxTimestamp() >= timestamp && wantLargest < timestamp {
			first, _, err := b.FirstAtOrAfter(timestamp, 0)
			want.Offset, want.Timestamp = first.Offset, first.Timestamp
			want.LeaderEpoch = b.LeaderEpoch()
			r.must(err)
		}
		wantLargest = max(wantLargest, b.MaxTimestamp())
	}
	found := false
	r.log.ViewFrom(0, timestamp, func(view *segment.View, err error) {
		if view != nil {
			defer view.Release()
			got, found, err = view.Search(timestamp, 0)
		}
		r.must(err)
	})
	largest = batch.NoTimestamp
	for _, f := range r.log.files {
		r.log.ViewFrom(f.base, math.MinInt64, func(view *segment.View, err error) {
			if view != nil {
				defer view.Release()
				var own int64
				own, err = view.LargestTimestamp(0, math.MaxInt64)
				largest = max(largest, own)
			}
			r.must(err)
		})
	}
	if r.drain(); got != want || found != (wantLargest >= timestamp) || largest != wantLargest {
		r.Fatalf("time %d gave %+v and largest %d, want %+v and %d", timestamp, got, largest, want, wantLargest)
	}
}

func TestSearchFindsTheFirstAmongUnorderedTimestamps(t *testing.T) {
	checkProperty(t, func(t *rapid.T, r *rig) {
		for range 3 {
			r.appendSome(t)
			r.stop()
			for _, name := range r.glob("*index") {
				r.injure(name, flip(rapid.IntRange(0, 100).Draw(t, "flipped byte")))
			}
			r.must(r.open())
		}
		r.verify()
		for timestamp := range int64(62) {
			r.verifySearch(timestamp)
		}
	})
}

func withLargeSegments(r *rig) {
	r.options.Config.SegmentBytes, r.options.Config.SegmentIndexBytes, r.options.Config.IndexIntervalBytes = 1<<30, 10<<20, 4096
}

func TestColdPagesAreNotReadOnTheHandler(t *testing.T) {
	r := newRig(t, withLargeSegments)
	r.fill(500)
	r.checkpoint()
	read := r.from(0)
	slice, _, err := r.log.Slice(read)
	r.must(err)
	defer slice.Release()
	r.must(unix.Madvise(slice.Bytes(), unix.MADV_DONTNEED))
	r.must(unix.Madvise(slice.Bytes(), unix.MADV_PAGEOUT))
	r.must(unix.Fadvise(slice.Segment.Fd(), 0, 0, unix.FADV_DONTNEED))
	if mapped.Resident(slice.Bytes()) {
		t.Skip("this filesystem cannot drop pages")
	}
	r.clock.SteadyMs += 60_000
	if _, _, err := r.log.Slice(read); !errors.Is(err, segment.ErrCold) {
		t.Fatalf("got %v, want ErrCold", err)
	}
	r.must(r.warm(read))
	warmed, _, err := r.log.Slice(read)
	defer warmed.Release()
	if r.must(err); warmed.Length != 500*batchBytes {
		t.Fatalf("read %d bytes", warmed.Length)
	}
	r.verify()
}

func TestFileCutUnderItsMappingTakesTheLogOffline(t *testing.T) {
	large := kafkatest.Sized(9000).Bytes()
	for name, use := range map[string]func(*rig){
		"store":      func(r *rig) { _, _ = r.try(kafkatest.Sized(batchBytes).Bytes()) },
		"fresh read": func(r *rig) { _, _, _ = r.read(r.from(0)) },
		"cold read":  func(r *rig) { _ = r.warm(r.from(0)) },
		"growth":     func(r *rig) { _, _ = r.try(kafkatest.Sized(100_000).Bytes()) },
		"write and sync": func(r *rig) {
			_, _ = r.try(large)
			r.log.Syncer.Sync()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, withLargeSegments)
			r.fill(3)
			r.must(os.Truncate(r.path(logName(0)), 0))
			use(r)
			r.drain()
			if _, err := r.try(large); !errors.Is(err, mapped.ErrFault) || r.log.Failure() == nil || r.log.Syncer.Synced() > 0 {
				t.Fatalf("append: %v, failure: %v, synced: %d", err, r.log.Failure(), r.log.Syncer.Synced())
			}
		})
	}
}
