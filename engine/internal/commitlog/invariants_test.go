//go:build invariants

package commitlog

import (
	"fmt"
	"strings"
	"testing"
)

func TestBrokenInvariantsPanic(t *testing.T) {
	for name, test := range map[string]struct {
		breakIt func(*Log)
		want    string
	}{
		"a start beyond the end": {func(l *Log) { l.Retention.RaiseStart(l.End() + 1) }, "it starts at 26, and it ends at 25"},
		"a start below the files": {func(l *Log) {
			l.start = -1
			l.Detach()
		}, "files begin at 0, it starts at -1"},
		"segments out of order": {func(l *Log) {
			l.files[1], l.files[2] = l.files[2], l.files[1]
			l.Detach()
		}, "from 0 to 10, and the next begins at 20"},
		"a log that stays attached": {func(l *Log) { l.opener.cache.CheckEmpty() }, "still has 3 open segments"},
		"a write that never ran": {func(l *Log) {
			l.files.active().segment.Retain()
			l.Detach().Discard()
		}, "a closed log still has 1 references"},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t, t.TempDir())
			r.fill(25)
			r.drain()
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, test.want) {
					t.Errorf("got %s, want a panic with %q", got, test.want)
				}
			}()
			test.breakIt(r.log)
		})
	}
}

func TestASliceMayOutlastItsLog(t *testing.T) {
	r := newRig(t)
	r.fill(1)
	slice, _, err := r.log.Slice(r.from(0))
	r.must(err)
	r.stop()
	if string(slice.Bytes()) != string(r.model[0].Batch) {
		t.Error("the slice has changed")
	}
	slice.Release()
	wantOpenSegments(t, r.root, 0)
}
