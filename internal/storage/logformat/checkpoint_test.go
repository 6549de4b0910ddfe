package logformat

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestFindWatermarkFindsEachOffsetAndNoOther(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, share := range []float64{0, 0.05, 0.5, 1} {
		var listed []Watermark
		want := map[Watermark]string{}
		for _, topic := range []string{"0", "1", "a", "a-1", "a.", "aa", "b"} {
			for partition := range int32(12) {
				key := Watermark{Topic: topic, Partition: partition}
				want[key] = ""
				if random.Float64() < share {
					offset := random.Int64N(1 << random.IntN(63))
					listed, want[key] = append(listed, Watermark{topic, partition, offset}), fmt.Sprint(offset)
				}
			}
		}
		content := FormatWatermarks(listed)
		for key, offset := range want {
			if start, end := FindWatermark(content, key.Topic, key.Partition); string(content[start:end]) != offset {
				t.Errorf("%s-%d has %q, want %q", key.Topic, key.Partition, content[start:end], offset)
			}
		}
	}
}
