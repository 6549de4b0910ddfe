package wire

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestCompressedBatchesAreFramedAsJavaFramesThem(t *testing.T) {
	for codec, header := range map[Codec][]byte{
		LZ4:  {0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82},
		Zstd: {0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x58},
	} {
		batch, err := CompressedBatch(codec, 64<<10)
		if err != nil {
			t.Fatal(err)
		}
		if frame := batch.Bytes[BatchHeaderSize:]; !bytes.HasPrefix(frame, header) || len(frame) > 32<<10 {
			t.Errorf("%v: %d bytes that start with % x", codec, len(frame), frame[:8])
		}
		read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{},
			&kmsg.FetchResponseTopicPartition{RecordBatches: batch.Bytes}, kgo.DefaultDecompressor(), nil)
		if read.Err != nil || int64(len(read.Records)) != batch.Records || !json.Valid(read.Records[batch.Records-1].Value) {
			t.Errorf("%v: read %d of %d records: %v", codec, len(read.Records), batch.Records, read.Err)
		}
		t.Logf("%v: %d records in %d bytes", codec, batch.Records, len(batch.Bytes))
	}
}
