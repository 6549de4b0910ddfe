package commitlog

import (
	"slices"
	"testing"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
)

func retaining(ms, bytes int64) func(*rig) {
	return func(r *rig) {
		c := &r.options.Config
		c.Deletes, c.RetentionMs, c.RetentionBytes, c.FileDeleteDelayMs = true, ms, bytes, 100
	}
}

func (r *rig) sweep(committed int64) {
	r.log.SetCommitted(committed)
	r.drain()
	r.log.Retention.Sweep(func() {})
	r.drain()
}

func (r *rig) wantSpan(start, end int64, bases ...int64) {
	r.Helper()
	var want []string
	for _, base := range bases {
		want = append(want, logName(base))
	}
	if got := r.glob("*.log"); r.log.Start() != start || r.log.End() != end || !slices.Equal(got, want) {
		r.Fatalf("the log spans %d to %d in %v, want %d to %d in %v", r.log.Start(), r.log.End(), got, start, end, want)
	}
}

func (r *rig) restart() {
	r.drain()
	r.kill()
	r.must(r.open())
}

func TestRetentionBySizeKeepsTheLimitAndWhatIsNotCommitted(t *testing.T) {
	r := newRig(t, retaining(unlimited, 12*batchBytes))
	r.fill(35)
	r.sweep(19)
	r.wantSpan(10, 35, 10, 20, 30)
	r.sweep(35)
	r.wantSpan(20, 35, 20, 30)
	if delayMs, more := r.log.Retention.RemoveDeleted(); delayMs != 100 || !more || len(r.glob("*.deleted")) != 2 || len(r.glob("*.index")) != 2 {
		t.Fatalf("%v wait for %d ms", r.glob("*"), delayMs)
	}
	r.clock.SteadyMs += 100
	r.log.Retention.RemoveDeleted()
	if r.drain(); len(r.glob("*.deleted")) != 0 {
		t.Fatalf("%v are left", r.glob("*"))
	}
}

func TestRetentionByTimeEmptiesAnIdleLogButKeepsItsProducers(t *testing.T) {
	r := newRig(t, retaining(1000, unlimited))
	now := r.clock.WallMs
	r.fill(10)
	last := kafkatest.Timed(now).From(7, 0, 0)
	r.append(last)
	r.restart()
	r.clock.WallMs += 1000
	r.sweep(11)
	r.wantSpan(10, 11, 10)
	r.clock.WallMs++
	r.sweep(11)
	r.restart()
	r.wantSpan(11, 11, 11)
	if appended, err := r.try(last.Bytes()); err != nil || appended.BaseOffset != 10 || len(r.glob("*.deleted")) > 0 {
		t.Fatalf("a retry went to %+v, %v", appended, err)
	}
	if _, err := r.try(kafkatest.Timed(now).From(7, 0, 5).Bytes()); errcode.Of(err) != errcode.OutOfOrderSequenceNumber {
		t.Fatalf("a gap in the sequence got %v", err)
	}
	if r.log.Epochs().At(10) != 0 {
		t.Fatal("the epoch of the last record is forgotten")
	}
}

func TestARaisedStartSurvivesARestartButNotItsRecords(t *testing.T) {
	r := newRig(t)
	r.fill(15)
	r.drain()
	r.log.Retention.RaiseStart(14)
	r.restart()
	r.wantSpan(14, 15, 10)
	r.drain()
	r.kill()
	r.injure(logName(10), cut(2*batchBytes))
	r.must(r.open())
	r.model = r.below(12)
	r.fill(5)
	r.restart()
	r.wantSpan(12, 17, 12)
}

func TestAnInterruptedResetLeavesASoundLog(t *testing.T) {
	for steps := range len(resetSteps(&Options{}, 0)) + 1 {
		r := newRig(t)
		r.fill(25)
		r.log.Retention.RaiseStart(3)
		r.stop()
		for _, step := range resetSteps(&r.options, 100)[:steps] {
			r.must(step())
		}
		r.must(r.open())
		span := [2]int64{r.log.Start(), r.log.End()}
		if !slices.Contains([][2]int64{{3, 25}, {0, 0}, {100, 100}}, span) || steps == len(resetSteps(&Options{}, 0)) && span[0] != 100 {
			t.Fatalf("after %d steps the log spans %v", steps, span)
		}
		if appended, err := r.log.Append(kafkatest.Sized(batchBytes).Bytes(), r.info); err == nil && appended.BaseOffset != span[1] {
			t.Fatalf("after %d steps an append went to %d", steps, appended.BaseOffset)
		}
	}
}

func TestSmallerSegmentsApplyAtOnce(t *testing.T) {
	r := newRig(t)
	r.fill(5)
	r.options.Config.SegmentBytes = 2 * batchBytes
	r.log.Configure(r.options.Config)
	r.fill(3)
	r.wantSpan(0, 8, 0, 5, 7)
}

func TestRetentionLeavesAFileOpenForAllWhoWaitedForIt(t *testing.T) {
	r := newRig(t, retaining(1000, unlimited))
	r.fill(15)
	r.stop()
	r.must(r.open())
	r.clock.WallMs += 2000
	r.log.SetCommitted(10)
	r.log.Retention.Sweep(func() {})
	r.log.Warm(r.from(0), r.must)
	r.drain()
	r.wantSpan(10, 15, 10)
}

func TestRoomThatACrashLeftInASealedSegmentIsNotCounted(t *testing.T) {
	r := newRig(t, withLargeSegments)
	r.fill(3)
	r.checkpoint()
	r.log.room.seal()
	for len(r.log.files) == 1 {
		r.step(0)
	}
	r.kill()
	r.must(r.open())
	if size := r.log.Size(); size != 3*batchBytes {
		t.Fatalf("the log counts %d bytes, want %d", size, 3*batchBytes)
	}
	r.verify()
}

func TestADamagedSegmentExpiresByItsLastWrite(t *testing.T) {
	r := newRig(t, retaining(60_000, unlimited))
	r.fill(25)
	r.stop()
	r.injure(logName(0), cut(batchBytes))
	r.must(r.open())
	r.sweep(20)
	r.wantSpan(0, 25, 0, 10, 20)
	r.clock.WallMs += 120_000
	r.sweep(20)
	r.wantSpan(20, 25, 20)
}
