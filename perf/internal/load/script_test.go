package load

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// threeSends has the numbers 10 to 12, of which the first two are from one producer to one partition.
func threeSends() *script {
	app := &RunningApplication{Application: Application{Groups: 2}, sent: 10}
	return app.newScript([]send{{Due: 100}, {Due: 200}, {Due: 300, Producer: 1}})
}

func TestAScriptTakesEachRecordOnceForEachGroup(t *testing.T) {
	s := threeSends()
	for _, c := range []struct {
		group     int
		number    int64
		partition int32
		want      string
	}{
		{group: 0, number: 10},
		{group: 1, number: 10},
		{group: 1, number: 10, want: "came twice"},
		{number: 9, want: "came twice"},
		{number: 13, want: "never sent"},
		{number: 11, partition: 1, want: "sent to partition 0"},
	} {
		err := s.deliver(c.group, c.number, c.partition, delivery{At: 1})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestOnlyTheRecordsOfOneProducerMustKeepTheirOrder(t *testing.T) {
	for offsets, inOrder := range map[[3]int64]bool{{0, 1, 2}: true, {1, 2, 0}: true, {1, 0, 2}: false, {1, 1, 2}: false} {
		s := threeSends()
		for i, offset := range offsets {
			s.deliveries[0][i].Offset, s.deliveries[1][i].Offset = int64(i), offset
		}
		if err := s.checkOrder(); (err == nil) != inOrder {
			t.Errorf("offsets %v: got %v", offsets, err)
		}
	}
}

func TestLatencyCountsFromWhenARecordWasDue(t *testing.T) {
	s := threeSends()
	for i := range s.sends {
		s.sentAt[i], s.deliveries[0][i].At, s.deliveries[1][i].At = 400, 500, 900
	}
	endToEnd, sendLag, err := s.latencies()
	if err != nil {
		t.Fatal(err)
	}
	if endToEnd.TotalCount() != 6 || endToEnd.Min() != 200 || endToEnd.Max() != 800 || sendLag.Max() != 300 {
		t.Errorf("%d latencies from %d to %d, and a lag of %d", endToEnd.TotalCount(), endToEnd.Min(), endToEnd.Max(), sendLag.Max())
	}
}

func TestAChangeToAnyByteOfARecordIsSeen(t *testing.T) {
	format := newRecordFormat(7, 40)
	record := &kgo.Record{Partition: 3, Key: []byte(string(format.keys[3])), Value: format.value(12345)}
	if number, err := format.numberOf(record); err != nil || number != 12345 {
		t.Fatalf("got %d, %v", number, err)
	}
	for _, part := range [][]byte{record.Key, record.Value} {
		for i := range part {
			part[i] ^= 1
			if _, err := format.numberOf(record); err == nil {
				t.Errorf("byte %d of %d went unchecked", i, len(part))
			}
			part[i] ^= 1
		}
	}
}

func TestRandomSendsAreAPoissonProcess(t *testing.T) {
	const count = 10_000
	sends := atRandom(rand.New(rand.NewPCG(1, 1)), count, count*time.Millisecond, 3, 5)
	longGaps := 0
	for i := 1; i < count; i++ {
		gap := sends[i].Due - sends[i-1].Due
		if gap < 0 {
			t.Fatalf("send %d is due before the one ahead of it", i)
		}
		if gap > time.Millisecond {
			longGaps++
		}
	}
	if longGaps < 3500 || longGaps > 3850 { // a share of 1/e
		t.Errorf("%d gaps are longer than the mean", longGaps)
	}
}
