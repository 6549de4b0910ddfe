package catalog

import (
	"math/bits"

	"millrace/internal/admin"
)

// TrafficSlot is a topic's place in each pinned thread's counters. The zero value is shared by the topics that found none free.
type TrafficSlot struct {
	Index int
	Lease uint64 // rises when the place goes to another topic
}

// slotSet has a bit for each of the places from 1 to admin.MaxTopics, which is set while a topic has that place.
type slotSet [admin.MaxTopics/64 + 1]uint64

// lease takes the first place that is free. It returns the zero value if there is none.
func (s *slotSet) lease(lease uint64) TrafficSlot {
	for word, taken := range s {
		bit := bits.TrailingZeros64(^taken)
		if index := 64*word + bit + 1; bit < 64 && index <= admin.MaxTopics {
			s[word] |= 1 << bit
			return TrafficSlot{Index: index, Lease: lease}
		}
	}
	return TrafficSlot{}
}

func (s *slotSet) release(slot TrafficSlot) {
	if place := slot.Index - 1; place >= 0 {
		s[place/64] &^= 1 << (place % 64)
	}
}
