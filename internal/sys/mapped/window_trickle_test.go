package mapped

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyATrickleIsWrittenAfterASync(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	w := Window{wideEnd: maxWindowBytes}
	writesAmong := func(appends int, nowMs int64) (writes int) {
		for range appends {
			if w.FavorsWrite(int(file.Fd()), nil, 0, nowMs) {
				writes++
			}
		}
		return writes
	}
	if writes := writesAmong(100, 0); writes != maxTrickleWrites {
		t.Errorf("%d appends of a burst were written", writes)
	}
	w.Close()
	if writesAmong(maxTrickleWrites, 1) != maxTrickleWrites || writesAmong(1, 1+windowLifeMs) != 1 {
		t.Error("a trickle was stored after a sync or a pause")
	}
}
