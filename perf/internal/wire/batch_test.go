package wire

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func decodeRecords(t *testing.T, encoded []byte) []kmsg.Record {
	t.Helper()
	var batch kmsg.RecordBatch
	if err := batch.ReadFrom(encoded); err != nil {
		t.Fatal(err)
	}
	var records []kmsg.Record
	for rest := batch.Records; len(rest) > 0; {
		length, width := binary.Varint(rest)
		var record kmsg.Record
		if err := record.ReadFrom(rest[:width+int(length)]); err != nil || int(record.OffsetDelta) != len(records) {
			t.Fatalf("record %d has offset delta %d: %v", len(records), record.OffsetDelta, err)
		}
		records, rest = append(records, record), rest[width+int(length):]
	}
	if len(records) != int(batch.NumRecords) {
		t.Fatalf("%d records under a header that says %d", len(records), batch.NumRecords)
	}
	return records
}

func TestSingleRecordHasItsValueSize(t *testing.T) {
	records := decodeRecords(t, SingleRecord(100).Bytes)
	if len(records) != 1 || len(records[0].Value) != 100 || records[0].Key != nil {
		t.Errorf("got %+v", records)
	}
}

func TestFullBatchIsExactAndIncompressible(t *testing.T) {
	for _, kibibytes := range []int{1, 16, 512} {
		batch := FullBatch(kibibytes)
		if records := decodeRecords(t, batch.Bytes); len(batch.Bytes) != kibibytes<<10 || int64(len(records)) != batch.Records {
			t.Errorf("%d KiB: got %d bytes and %d records", kibibytes, len(batch.Bytes), len(records))
		}
		var compressed bytes.Buffer
		writer, _ := flate.NewWriter(&compressed, flate.DefaultCompression)
		_, _ = writer.Write(batch.Bytes)
		if err := writer.Close(); err != nil || compressed.Len() < len(batch.Bytes)*95/100 {
			t.Errorf("%d KiB shrank to %d bytes: %v", kibibytes, compressed.Len(), err)
		}
	}
}

func TestCheckStoredNoticesAnyByteButTheLeaderEpoch(t *testing.T) {
	batch := SingleRecord(100)
	for at := range batch.Bytes {
		stored := bytes.Clone(batch.Bytes)
		stored[at] ^= 1
		if err, mayChange := batch.CheckStored(stored, 0), at >= leaderEpochAt && at < magicAt; (err == nil) != mayChange {
			t.Errorf("byte %d changed: %v", at, err)
		}
	}
}
