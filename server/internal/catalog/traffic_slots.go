package catalog

import "millrace/internal/admin"

// TrafficSlot is a topic's place in each pinned thread's counters. The zero value is shared by the topics that found none free.
type TrafficSlot struct {
	Index int
	Lease uint64 // rises when the place goes to another topic
}

// leaseTrafficSlots gives the places that are free in a snapshot under construction to those of its topics that have none.
func leaseTrafficSlots(next *Snapshot, topics []*Topic) {
	var taken [admin.MaxTopics + 1]bool
	for _, t := range next.byID {
		taken[t.Slot.Index] = true
	}
	free := 1
	for _, t := range topics {
		for free < len(taken) && taken[free] {
			free++
		}
		if t.Slot.Index == 0 && free < len(taken) {
			t.Slot = TrafficSlot{Index: free, Lease: next.Image.Index()}
			taken[free] = true
		}
	}
}
