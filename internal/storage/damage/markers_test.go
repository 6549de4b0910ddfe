package damage

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"millrace/internal/state/producers"
)

func TestALostCommitGoesBeforeItsProducersNextAbort(t *testing.T) {
	abortedInStretch := Outcomes{Aborted: []producers.Aborted{{ProducerID: 3, FirstOffset: 11, LastOffset: 12}}}
	for name, c := range map[string]struct {
		unended Unended
		known   Outcomes
		to      int64
		want    string
	}{
		"though a later transaction commits": {
			Unended{last: map[int64]int64{3: 9}, commitsLater: map[int64]bool{3: true}}, abortedInStretch, 13, "[10:3:true 12:3:false]",
		},
		"though others have lower ids": {
			Unended{last: map[int64]int64{1: 7, 2: 8, 3: 9}}, abortedInStretch, 15, "[10:3:true 11:1:true 12:3:false 13:2:true]",
		},
		"and before that of a transaction which goes on": {
			Unended{last: map[int64]int64{1: 8, 2: 9}, writesLater: map[int64]bool{1: true}}, Outcomes{}, 11, "[10:2:true]",
		},
	} {
		markers := c.unended.markersOf(10, c.to, c.known)
		var got []string
		for _, offset := range slices.Sorted(maps.Keys(markers)) {
			got = append(got, fmt.Sprint(offset, ":", markers[offset].ProducerID, ":", markers[offset].Commit))
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: the markers are %v, and not %s", name, got, c.want)
		}
	}
}
