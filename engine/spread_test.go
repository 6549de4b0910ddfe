package engine

import (
	"slices"
	"testing"
)

func TestWhatABrokerLeadsIsSpreadOverAllItsHandlers(t *testing.T) {
	for _, handlers := range []int{1, 2, 6, 8, 64} {
		for leaders := 1; leaders <= 12; leaders++ {
			for _, partitions := range []int{50, 64, 200, 1000} {
				loads := make([][]int, leaders+1) // of each leader, and then of a broker that has every partition
				for i := range loads {
					loads[i] = make([]int, handlers)
				}
				for index := range partitions {
					number := handlerNumber(&PartitionSpec{Topic: "t", Index: int32(index), PreferredLeaders: leaders}, handlers)
					loads[index%leaders][number]++
					loads[leaders][number]++
				}
				for _, load := range loads {
					if slices.Max(load)-slices.Min(load) > 1 {
						t.Fatalf("%d partitions with %d leaders are spread as %v", partitions, leaders, load)
					}
				}
			}
		}
	}
}
