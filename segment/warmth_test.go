package segment

import (
	"math/rand/v2"
	"testing"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
)

func TestReadersNearTheEndGetTheirOwnBatches(t *testing.T) {
	s, random := create(t, t.TempDir()), rand.New(rand.NewPCG(3, 4))
	must(t, s.Reserve(testOptions.MaxBytes))
	var nowMs int64
	var positions []int // of the batch that holds each offset
	for range 2000 {
		nowMs += random.Int64N(markIntervalMs / 10)
		b := batch.Batch(kafkatest.Timed(make([]int64, 1+random.IntN(3))...).Bytes())
		b.Place(s.NextOffset(), 0)
		for range b.LastOffsetDelta() + 1 {
			positions = append(positions, s.Size())
		}
		must(t, s.Append(b, nowMs))
		for range random.IntN(3) {
			offset := max(s.NextOffset()-1-int64(random.ExpFloat64()*5), testBase)
			slice, err := s.Slice(Read{Offset: offset, Limit: s.NextOffset(), MaxBytes: s.Size(), Prefetched: true}, nowMs)
			must(t, err)
			if want := positions[offset-testBase]; slice.Position != want || slice.Length != s.Size()-want {
				t.Fatalf("offset %d got %d bytes from %d, want those from %d to %d", offset, slice.Length, slice.Position, want, s.Size())
			}
			slice.Release()
		}
	}
}
