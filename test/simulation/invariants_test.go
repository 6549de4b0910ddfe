//go:build invariants

package simulation

import (
	"strings"
	"testing"
)

func TestOffsetsOutOfOrderEndARun(t *testing.T) {
	play(t, []int32{1, 2, 3}, func(s stage) {
		p := s.replicaOn(1)
		sound := *p.log.folder
		err := attempt(func() {
			p.log.list = nil
			p.log.handler.Progressed()
			p.host.turn()
		})
		if want := "high watermark 1 and end 0"; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a broken invariant with %q", err, want)
		}
		*p.log.folder = sound
	})
}
