package segment

import (
	"errors"
	"testing"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
)

func TestASmallAppendQueuesOnlyWhereItsFaultWouldWaitForAnExtension(t *testing.T) {
	for filesystem, want := range map[loopdisk.Filesystem]error{loopdisk.Ext4: nil, loopdisk.XFS: ErrExtending} {
		t.Run(string(filesystem), func(t *testing.T) {
			s := create(t, loopdisk.ForTest(t, loopdisk.New, filesystem, 320<<20).Path)
			b := batch.Batch(kafkatest.Sized(200).Bytes())
			b.Place(testBase, 0)
			s.extending.Lock()
			err := s.Append(b, 0)
			s.extending.Unlock()
			if !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
			if err != nil {
				must(t, s.Append(b, 0))
			}
			if s.Size() != len(b) {
				t.Errorf("the segment has %d bytes, want %d", s.Size(), len(b))
			}
		})
	}
}
