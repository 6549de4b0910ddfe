package kafkatest

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Bits of a batch's attributes beside the codec.
const (
	LogAppendTimeBit int16 = 1 << 3
	TransactionalBit int16 = 1 << 4
	ControlBit       int16 = 1 << 5
	DeleteHorizonBit int16 = 1 << 6
)

// Timestamp is the time that Values gives to records, in milliseconds. It stays the same for the whole
// process. It is recent, because brokers expire records and producers by the times in their batches.
var Timestamp = time.Now().Add(-time.Hour).Truncate(time.Hour).UnixMilli()

// BatchHeaderBytes is the size of a batch before its records.
const BatchHeaderBytes = 61

const (
	lengthEnd = 12 // a batch's length counts the bytes from here on
	crcStart  = 17
	crcEnd    = 21 // the CRC covers the bytes from here on
)

// Record is one record of a batch. A nil key or value is null on the wire.
type Record struct {
	Key, Value []byte
	Timestamp  int64
	Headers    []kmsg.Header
}

// Producer places a batch in the stream of an idempotent producer.
type Producer struct {
	ID       int64
	Epoch    int16
	Sequence int32
}

// Batch describes a record batch of format 2. With no Edit function set, it encodes to a valid one.
// Lengths and the CRC are computed after the edits, so a bad batch is bad only in the intended way; to
// spoil the CRC itself, change the encoded bytes.
type Batch struct {
	Records  []Record
	Codec    Codec
	Producer *Producer // nil for a producer that is not idempotent

	EditRecord     func(i int, record *kmsg.Record) // a Length set here replaces the true one
	EditPlain      func(records []byte) []byte      // the encoded records, before compression
	EditCompressed func(records []byte) []byte      // the same after compression
	EditHeader     func(header *kmsg.RecordBatch)   // a Length set here replaces the true one
}

// Values returns a batch of one record for each value, without keys.
func Values(values ...string) Batch {
	var b Batch
	for _, value := range values {
		b.Records = append(b.Records, Record{Value: []byte(value), Timestamp: Timestamp})
	}
	return b
}

// Timed returns a batch of one record for each timestamp.
func Timed(timestamps ...int64) Batch {
	var b Batch
	for _, timestamp := range timestamps {
		b.Records = append(b.Records, Record{Value: []byte("timed"), Timestamp: timestamp})
	}
	return b
}

// Noise returns n incompressible bytes, the same for the same n.
func Noise(n int) []byte {
	noise := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(noise)
	return noise
}

// Sized returns an uncompressed batch that encodes to exactly totalBytes, which must be 100 or more.
func Sized(totalBytes int) Batch {
	// One record cannot have every size, because its lengths are varints; a small second one fills the gaps.
	const mostOverheadBytes = 24
	noise := Noise(totalBytes - BatchHeaderBytes)
	for _, b := range []Batch{Values(""), Values("", "filler")} {
		for overhead := range mostOverheadBytes {
			b.Records[0].Value = noise[overhead:]
			if len(b.Bytes()) == totalBytes {
				return b
			}
		}
	}
	panic(fmt.Sprintf("no batch has %d bytes", totalBytes))
}

// Compressed returns the batch with another codec.
func (b Batch) Compressed(codec Codec) Batch {
	b.Codec = codec
	return b
}

// From returns the batch as sent by an idempotent producer.
func (b Batch) From(id int64, epoch int16, sequence int32) Batch {
	b.Producer = &Producer{ID: id, Epoch: epoch, Sequence: sequence}
	return b
}

// Bytes encodes the batch.
func (b Batch) Bytes() []byte {
	header := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1,
		Magic:                2,
		Attributes:           b.Codec.Attribute(),
		LastOffsetDelta:      int32(len(b.Records) - 1),
		FirstTimestamp:       -1,
		MaxTimestamp:         -1,
		ProducerID:           -1,
		ProducerEpoch:        -1,
		FirstSequence:        -1,
		NumRecords:           int32(len(b.Records)),
	}
	if p := b.Producer; p != nil {
		header.ProducerID, header.ProducerEpoch, header.FirstSequence = p.ID, p.Epoch, p.Sequence
	}
	var plain []byte
	for i, record := range b.Records {
		header.FirstTimestamp = b.Records[0].Timestamp
		header.MaxTimestamp = max(header.MaxTimestamp, record.Timestamp)
		plain = b.appendRecord(plain, i)
	}
	header.Records = edited(b.Codec.Compress(edited(plain, b.EditPlain)), b.EditCompressed)
	if b.EditHeader != nil {
		b.EditHeader(&header)
	}
	if header.Length == 0 {
		header.Length = int32(BatchHeaderBytes - lengthEnd + len(header.Records))
	}
	encoded := header.AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[crcStart:], checksum(encoded))
	return encoded
}

func (b Batch) appendRecord(dst []byte, i int) []byte {
	source := b.Records[i]
	record := kmsg.Record{
		TimestampDelta64: source.Timestamp - b.Records[0].Timestamp,
		OffsetDelta:      int32(i),
		Key:              source.Key,
		Value:            source.Value,
		Headers:          source.Headers,
	}
	if b.EditRecord != nil {
		b.EditRecord(i, &record)
	}
	if record.Length == 0 {
		// A length of zero takes one byte, so the rest is what the length must count.
		record.Length = int32(len(record.AppendTo(nil)) - 1)
	}
	return record.AppendTo(dst)
}

func edited(encoded []byte, edit func([]byte) []byte) []byte {
	if edit == nil {
		return encoded
	}
	return edit(encoded)
}

func checksum(batch []byte) uint32 {
	return crc32.Checksum(batch[crcEnd:], crc32.MakeTable(crc32.Castagnoli))
}
