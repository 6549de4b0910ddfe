package commitlog

import (
	"testing"

	"millrace/internal/kafkatest"
)

func TestRoomDoublesAheadOfASteadyProducer(t *testing.T) {
	r := newRig(t, func(r *rig) { r.options.Config.SegmentBytes, r.options.Config.SegmentIndexBytes = 64<<20, 1<<20 })
	reserved := 0
	for range 1000 {
		r.append(kafkatest.Sized(1000))
		r.drain()
		now := r.log.files.active().segment.Reserved()
		if now != reserved && now < 2*reserved {
			t.Fatalf("the file grew from %d bytes to only %d", reserved, now)
		}
		reserved = now
	}
	if size := int(r.log.Size()); reserved > 3*size {
		t.Errorf("%d bytes are reserved for %d", reserved, size)
	}
}
