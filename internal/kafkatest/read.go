package kafkatest

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// SplitBatches decodes the whole batches at the start of a fetched record set or a log file, and checks
// their CRCs. The rest is a last batch that was cut short, if any.
func SplitBatches(data []byte) (batches []kmsg.RecordBatch, rest []byte, err error) {
	for len(data) >= lengthEnd {
		size := lengthEnd + int(binary.BigEndian.Uint32(data[lengthEnd-4:]))
		if size > len(data) {
			break
		}
		var batch kmsg.RecordBatch
		if err := batch.ReadFrom(data[:size]); err != nil {
			return batches, data, fmt.Errorf("batch %d, of %d bytes: %w", len(batches), size, err)
		}
		if want := checksum(data[:size]); uint32(batch.CRC) != want {
			return batches, data, fmt.Errorf("batch at offset %d has CRC %#x, want %#x", batch.FirstOffset, uint32(batch.CRC), want)
		}
		batches, data = append(batches, batch), data[size:]
	}
	return batches, data, nil
}

// CodecOf returns the codec that a batch's attributes name. Both framings of snappy give Snappy.
func CodecOf(batch kmsg.RecordBatch) Codec { return Codec(batch.Attributes & 7) }

// decompressor is shared, because it pools buffers of several megabytes.
var decompressor = kgo.DefaultDecompressor()

// RecordsOf decompresses and decodes the records of a batch.
func RecordsOf(batch kmsg.RecordBatch) ([]kmsg.Record, error) {
	plain, err := decompressor.Decompress(batch.Records, kgo.CompressionCodecType(CodecOf(batch)))
	if err != nil {
		return nil, fmt.Errorf("decompress the batch at offset %d: %w", batch.FirstOffset, err)
	}
	var records []kmsg.Record
	for len(plain) > 0 {
		length, lengthBytes := binary.Varint(plain)
		size := lengthBytes + int(length)
		var record kmsg.Record
		if length <= 0 || size > len(plain) || record.ReadFrom(plain[:size]) != nil {
			return nil, fmt.Errorf("record %d of the batch at offset %d is malformed", len(records), batch.FirstOffset)
		}
		records, plain = append(records, record), plain[size:]
	}
	return records, nil
}
