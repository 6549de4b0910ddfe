package commitlog

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/state/producers"
	"millrace/segment"
)

// stagedLog is one of several logs that share a stage, with the batches that it has accepted, one for each offset.
type stagedLog struct {
	*rig
	batches [][]byte
}

func (s *stagedLog) tryAppend(t *rapid.T) {
	size := rapid.SampledFrom([]int{10, 100, 100, gatherBytes + 1}).Draw(t, "value bytes")
	b := batch.Batch(kafkatest.Values(string(bytes.Repeat([]byte{byte(len(s.batches))}, size))).Bytes())
	_, err := s.log.Append(b, producers.BatchInfo{})
	if !errors.Is(err, ErrNotYet) {
		s.must(err)
		s.batches = append(s.batches, slices.Clone(b))
	}
	clear(b) // The request's memory is free at once.
}

func (s *stagedLog) checkRead(t *rapid.T) {
	written := s.log.Written()
	if written < s.log.Securer.Secured() {
		t.Fatalf("%d records are secured, and only %d written", s.log.Securer.Secured(), written)
	}
	if written == 0 {
		return
	}
	offset := rapid.Int64Range(0, written-1).Draw(t, "offset")
	read := segment.Read{Offset: offset, Limit: written, MaxBytes: 1 << 20, WholeFirst: true, Prefetched: true}
	slice, _, err := s.log.Slice(read)
	if errors.Is(err, segment.ErrCold) { // The cache has closed it.
		s.log.Warm(read, s.must)
		return
	}
	s.must(err)
	defer slice.Release()
	if slice.NextOffset > written || !bytes.Equal(slice.Bytes(), bytes.Join(s.batches[offset:slice.NextOffset], nil)) {
		t.Fatalf("the read from offset %d to %d is wrong, with %d written", offset, slice.NextOffset, written)
	}
}

func (s *stagedLog) checkKill(t *rapid.T) {
	options := s.options
	options.Dir, options.Cache = s.copyOf(options.Dir), nil
	recovered, err := Open(options)
	s.must(err)
	defer recovered.Discard()
	if recovered.End() < s.log.Written() {
		t.Fatalf("a kill leaves %d of the %d records that were written", recovered.End(), s.log.Written())
	}
}

func TestStagedAppendsAreReadAndKeptOnceTheyAreWritten(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		h := newHost(rapid.SampledFrom([]int{100, 1, 2}).Draw(t, "open segments"), 1)
		later := func(run func()) { h.jobs = append(h.jobs, []func(){run}) }
		stage := NewStage(later, later)
		h.stage = stage
		var logs []*stagedLog
		for range 2 {
			logs = append(logs, &stagedLog{rig: startRig(t, root, func(r *rig) {
				r.host, r.options.Stage, r.options.Config.SegmentBytes = h, stage, 3*gatherBytes
			})})
		}
		for range 300 {
			s := logs[rapid.IntRange(0, 1).Draw(t, "log")]
			switch action := rapid.IntRange(0, 40).Draw(t, "action"); {
			case action < 12:
				s.tryAppend(t)
			case action < 30 && len(h.jobs) > 0:
				h.step(rapid.IntRange(0, len(h.jobs)-1).Draw(t, "job"))
			case action < 35:
				h.cache.Tend()
				stage.Send()
			case action < 38:
				s.checkRead(t)
			case action == 38:
				s.log.Securer.Secure()
			case action == 39:
				s.log.Syncer.Checkpoint()
			default:
				s.checkKill(t)
			}
		}
		for _, s := range logs {
			h.drain()
			s.checkRead(t)
			s.stop()
			s.logged.Reset()
			s.must(s.open())
			if s.log.End() != int64(len(s.batches)) || s.logged.Len() > 0 {
				t.Fatalf("after a clean stop the log has %d of %d records, and says: %s", s.log.End(), len(s.batches), &s.logged)
			}
			s.discard()
		}
	})
}
