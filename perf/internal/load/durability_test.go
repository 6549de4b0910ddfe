package load

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/mockbroker"
)

func TestOnlyLeaderAckedAsksForLessThanAll(t *testing.T) {
	producers := Producers{small, 2, 5}
	for _, c := range []struct {
		run  func(context.Context, *Topic, Window) (Sample, error)
		acks int16
	}{{producers.Run, -1}, {Scatterers{producers, 1, true}.Run, -1}, {Lone{small}.Run, -1}, {LeaderAcked{producers}.Run, 1}} {
		_, topic := newTopic(t, 2, func(reply *mockbroker.Reply) {
			if request, isProduce := reply.Request.(*kmsg.ProduceRequest); isProduce && request.Acks != c.acks {
				t.Errorf("got acks=%d, want %d", request.Acks, c.acks)
			}
		})
		if sample, err := c.run(t.Context(), topic, batches(20, small)); err != nil || sample.Batches != 20 {
			t.Errorf("got %+v, %v", sample, err)
		}
	}
}

func TestLeaderAckedWaitsForAWatermarkThatIsBehindButNotForOneAhead(t *testing.T) {
	run := func(shift int64) error {
		_, topic := newTopic(t, 1, on(kmsg.ListOffsets, 2, func(reply *mockbroker.Reply) {
			reply.Body.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset += shift
		}))
		_, err := LeaderAcked{Producers{small, 1, 5}}.Run(t.Context(), topic, batches(20, small))
		return err
	}
	if err := run(-1); err != nil {
		t.Error(err)
	}
	wantError(t, run(1), "holds 21 records")
}

func TestLoneTimesEachWriteAfterTheFirst(t *testing.T) {
	const delay = 2 * time.Millisecond
	_, topic := newTopic(t, 1, func(*mockbroker.Reply) { time.Sleep(delay) })
	sample, err := Lone{small}.Run(t.Context(), topic, batches(10, small))
	if err != nil {
		t.Fatal(err)
	}
	if count, least := sample.Latency.TotalCount(), time.Duration(sample.Latency.Min()); count != 9 || least < delay*99/100 {
		t.Errorf("got %d latencies from %v", count, least)
	}
}

func TestARateHoldsTheConnectionsBackAndSharesTheRequestsOut(t *testing.T) {
	_, topic := newTopic(t, 4, nil)
	window := batches(40, small)
	window.BytesPerSecond = small.Size(500)
	sample, err := Producers{small, 4, 5}.Run(t.Context(), topic, window)
	if err != nil || sample.Batches != 40 || sample.Elapsed < 39*2*time.Millisecond {
		t.Fatalf("got %+v, %v", sample, err)
	}
	for _, p := range topic.partitions {
		if p.records != 10 {
			t.Errorf("partition %d has %d records", p.index, p.records)
		}
	}
}

func TestTheLastBatchesMustBeThereAndRight(t *testing.T) {
	for want, spoil := range map[string]func([]byte) []byte{
		"":                func(stored []byte) []byte { return stored },
		"fetched 0 bytes": func([]byte) []byte { return nil },
		"a batch of":      func(stored []byte) []byte { return append(stored, stored...) },
		"differs":         func(stored []byte) []byte { return append(stored[:len(stored)-1], 1) },
	} {
		_, topic := newTopic(t, 4, on(kmsg.Fetch, 1, func(r *mockbroker.Reply) { fetched(r).RecordBatches = spoil(fetched(r).RecordBatches) }))
		if _, err := (Scatterers{Producers{small, 2, 5}, 2, true}).Run(t.Context(), topic, batches(40, small)); err != nil {
			t.Fatal(err)
		}
		if err := topic.AwaitLastBatches(t.Context(), small); want != "" {
			wantError(t, err, want)
		} else if err != nil {
			t.Error(err)
		}
	}
}

func TestTheDiskAloneSyncsEachWriteAndLeavesNoFile(t *testing.T) {
	disk, window := Disk{t.TempDir()}, Window{Duration: time.Hour, MaxBytes: 64 << 10}
	if sample, err := disk.Stream(t.Context(), 16<<10, window); err != nil || sample.Batches != 4 || sample.Bytes != window.MaxBytes || sample.Parts[0].Bytes != window.MaxBytes {
		t.Errorf("got %+v, %v", sample, err)
	}
	if sample, err := disk.Syncs(t.Context(), window); err != nil || sample.Latency.TotalCount() != 16 {
		t.Errorf("got %+v, %v", sample, err)
	}
	if left, err := os.ReadDir(disk.Dir); err != nil || len(left) > 0 {
		t.Errorf("left behind %v: %v", left, err)
	}
}
