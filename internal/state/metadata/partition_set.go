package metadata

import (
	"bytes"
	"cmp"
	"math"
	"slices"
)

func setOf(ids []PartitionID) map[PartitionID]bool {
	set := make(map[PartitionID]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}

// partitionSet writes each topic's id once, and about a byte for each partition. It does not keep their order.
func (e *encoder) partitionSet(ids []PartitionID) {
	sorted := slices.Clone(ids)
	slices.SortFunc(sorted, func(a, b PartitionID) int {
		return cmp.Or(bytes.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Partition, b.Partition))
	})
	var byTopic [][]PartitionID
	first := 0
	for i, id := range sorted {
		endsTopic := i+1 == len(sorted) || sorted[i+1].Topic != id.Topic
		if endsTopic {
			byTopic, first = append(byTopic, sorted[first:i+1]), i+1
		}
	}
	encodeList(e, byTopic, func(ofTopic []PartitionID) {
		e.id(ofTopic[0].Topic)
		var previous int32
		encodeList(e, ofTopic, func(id PartitionID) {
			e.int32(id.Partition - previous)
			previous = id.Partition
		})
	})
}

func (d *decoder) partitionSet() (ids []PartitionID) {
	for topics := d.length(); topics > 0 && !d.failed; topics-- {
		id := PartitionID{Topic: d.id()}
		for partitions := d.length(); partitions > 0 && !d.failed; partitions-- {
			step := d.int32()
			if step < 0 || step > math.MaxInt32-id.Partition {
				d.fail()
			}
			id.Partition += step
			ids = append(ids, id)
		}
	}
	return ids
}
