package commitlog

import (
	"bytes"
	"errors"
	"runtime"
	"testing"
	"time"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
)

// isAllocating reports whether a goroutine is giving a file blocks.
func isAllocating() bool {
	stacks := make([]byte, 1<<20)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("mapped.Allocate("))
}

func TestAnAppendDoesNotHoldItsThreadWhileItsFileIsBeingExtended(t *testing.T) {
	const largeBytes, patience = 16 << 10, 10 * time.Second
	disk := loopdisk.ForTest(t, loopdisk.New, loopdisk.Ext4, 32<<20)
	r := startRig(t, disk.Path, func(r *rig) { r.options.Config.SegmentBytes = 8 << 20 })
	defer r.discard()
	r.append(kafkatest.Sized(4 * largeBytes))
	r.drain()
	active := r.log.files.active().segment
	r.log.room.grow(active, active.Reserved(), r.log.Folder.reserve.Take)
	extend := r.jobs[0][0]
	r.jobs[0] = r.jobs[0][1:]

	r.must(disk.Freeze())
	extended, returned := make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(extended)
		extend()
	}()
	for start := time.Now(); time.Since(start) < patience && !isAllocating(); {
		time.Sleep(time.Millisecond)
	}
	go func() {
		_, err := r.log.Append(kafkatest.Sized(largeBytes).Bytes(), r.info)
		returned <- err
	}()
	select {
	case err := <-returned:
		if !errors.Is(err, ErrNotYet) {
			t.Errorf("got %v, want ErrNotYet", err)
		}
	case <-time.After(patience):
		t.Error("the append waits for the disk")
	}
	r.must(disk.Thaw())
	<-extended
	r.drain()
	r.append(kafkatest.Sized(largeBytes))
}
