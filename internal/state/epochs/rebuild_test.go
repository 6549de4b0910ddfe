package epochs

import (
	"slices"
	"testing"
)

func TestRebuildingOutvotesOneFlippedEpoch(t *testing.T) {
	for _, c := range []struct {
		name         string
		stored, want []int32 // a batch for each offset
		knownLast    int32
	}{
		{"sound", []int32{0, 1, 2, 2, 5}, []int32{0, 1, 2, 2, 5}, 5},
		{"up in the middle", []int32{0, 256, 0, 0, 1}, []int32{0, 0, 0, 0, 1}, None},
		{"up in the first", []int32{259, 3, 3}, []int32{3, 3, 3}, None},
		{"up in the first of an epoch", []int32{0, 257, 1, 1}, []int32{0, 1, 1, 1}, None},
		{"up in the last of an epoch", []int32{0, 256, 1, 1}, []int32{0, 0, 1, 1}, None},
		{"up in the last but one", []int32{0, 256, 0}, []int32{0, 0, 0}, 0},
		{"up in the last", []int32{0, 1, 257}, []int32{0, 1, 1}, 1},
		{"down in the second of an epoch", []int32{0, 1, 0, 1}, []int32{0, 1, 1, 1}, 1},
		{"down in the last", []int32{0, 1, 0}, []int32{0, 1, 1}, 1},
		{"another history", []int32{0, 0, 6}, []int32{0, 0, 6}, 0},
	} {
		r := Rebuilder{History: new(History)}
		for offset, epoch := range c.stored {
			r.Add(epoch, int64(offset))
		}
		r.Finish(c.knownLast, int64(len(c.stored)))
		var got []int32
		for offset := range c.stored {
			got = append(got, r.At(int64(offset)))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got the epochs %v, want %v", c.name, got, c.want)
		}
	}
}
