package kafkatest

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAClientReadsBatchesOfEveryCodec(t *testing.T) {
	records := []Record{
		{Key: []byte("key"), Value: Noise(100_000), Timestamp: Timestamp},
		{Timestamp: Timestamp - 5, Headers: []kmsg.Header{{Key: "header", Value: []byte("value")}}},
	}
	for _, codec := range Codecs {
		t.Run(codec.String(), func(t *testing.T) {
			fetched := kmsg.FetchResponseTopicPartition{RecordBatches: Batch{Records: records, Codec: codec}.From(7, 1, 0).Bytes()}
			read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &fetched, kgo.DefaultDecompressor(), nil)
			if read.Err != nil || len(read.Records) != len(records) {
				t.Fatalf("read %d records, error %v", len(read.Records), read.Err)
			}
			for i, got := range read.Records {
				want := records[i]
				if !bytes.Equal(got.Key, want.Key) || !bytes.Equal(got.Value, want.Value) || got.ProducerID != 7 ||
					got.Timestamp.UnixMilli() != want.Timestamp || len(got.Headers) != len(want.Headers) {
					t.Errorf("record %d came back changed", i)
				}
			}
		})
	}
}

func TestSizedIsExactWhereLengthsGrowByAByte(t *testing.T) {
	for _, first := range []int{110, 8240} {
		for size := first; size < first+40; size++ {
			if got := len(Sized(size).Bytes()); got != size {
				t.Errorf("Sized(%d) has %d bytes", size, got)
			}
		}
	}
}

func TestSplitBatchesTellsACutFromDamage(t *testing.T) {
	batch := Values("a", "b").Bytes()
	data := append(bytes.Repeat(batch, 2), batch[:20]...)
	if batches, rest, err := SplitBatches(data); len(batches) != 2 || len(rest) != 20 || err != nil {
		t.Errorf("cut data: %d batches, %d bytes left, error %v", len(batches), len(rest), err)
	}
	data[len(batch)-1]++
	if _, _, err := SplitBatches(data); err == nil {
		t.Error("a changed byte went unnoticed")
	}
}
