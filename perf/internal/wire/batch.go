// Package wire encodes the generator's requests once and checks replies without allocating.
//
// It speaks Produce v7 and Fetch v11, whose fields have fixed widths and which every broker since
// Kafka 2.3 serves.
package wire

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// BatchHeaderSize is the size of a record batch without its records.
const BatchHeaderSize = 61

// Positions in a batch header.
const (
	lengthAt      = 8
	leaderEpochAt = 12
	magicAt       = 16
	crcAt         = 17
	attributesAt  = 21
)

// Batch is an encoded record batch without a producer id. Unless it is compressed, its values are random.
type Batch struct {
	Bytes   []byte
	Records int64
}

// SingleRecord returns a batch of one record with a value of the given size.
func SingleRecord(valueSize int) Batch {
	return seal(encodeRecord(0, nil, randomBytes(valueSize)), 1, uncompressed)
}

// FullBatch returns a batch of exactly kibibytes KiB, with that many records.
func FullBatch(kibibytes int) Batch {
	var records []byte
	for i := range kibibytes {
		share := (kibibytes<<10 - BatchHeaderSize - len(records)) / (kibibytes - i)
		overhead := len(encodeRecord(i, nil, make([]byte, share))) - share
		records = append(records, encodeRecord(i, nil, randomBytes(share-overhead))...)
	}
	return seal(records, kibibytes, uncompressed)
}

// KeyedBatch returns a batch of count records with keys.
func KeyedBatch(count, keySize, valueSize int) Batch {
	var records []byte
	for i := range count {
		records = append(records, encodeRecord(i, randomBytes(keySize), randomBytes(valueSize))...)
	}
	return seal(records, count, uncompressed)
}

func randomBytes(size int) []byte {
	random := make([]byte, size)
	_, _ = rand.Read(random) // never fails
	return random
}

func encodeRecord(offsetDelta int, key, value []byte) []byte {
	record := kmsg.Record{OffsetDelta: int32(offsetDelta), Key: key, Value: value}
	record.Length = int32(len(record.AppendTo(nil)) - 1) // less the one byte that a zero length takes
	return record.AppendTo(nil)
}

func seal(records []byte, count int, codec Codec) Batch {
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		Length:               int32(BatchHeaderSize - leaderEpochAt + len(records)),
		PartitionLeaderEpoch: -1,
		Magic:                2,
		Attributes:           int16(codec),
		LastOffsetDelta:      int32(count - 1),
		FirstTimestamp:       now,
		MaxTimestamp:         now,
		ProducerID:           -1,
		ProducerEpoch:        -1,
		FirstSequence:        -1,
		NumRecords:           int32(count),
		Records:              records,
	}
	encoded := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[crcAt:], crc32.Checksum(encoded[attributesAt:], castagnoli))
	return Batch{Bytes: encoded, Records: int64(count)}
}

// Size returns the bytes that so many records take in copies of this batch.
func (b Batch) Size(records int64) int64 { return records / b.Records * int64(len(b.Bytes)) }

// CheckStored verifies that stored is this batch at the given offset. It may be cut short after the header.
func (b Batch) CheckStored(stored []byte, offset int64) error {
	if base := int64(binary.BigEndian.Uint64(stored)); base != offset {
		return fmt.Errorf("fetched a batch at offset %d where %d was due", base, offset)
	}
	if !bytes.Equal(stored[lengthAt:leaderEpochAt], b.Bytes[lengthAt:leaderEpochAt]) ||
		!bytes.Equal(stored[magicAt:], b.Bytes[magicAt:len(stored)]) {
		return fmt.Errorf("the batch fetched at offset %d differs from the one produced", offset)
	}
	return nil
}

// CheckRecordsOf is CheckStored for a whole batch, whichever producer's id it has been given.
func (b Batch) CheckRecordsOf(stored []byte, offset int64) error {
	if len(stored) != len(b.Bytes) {
		return fmt.Errorf("fetched %d bytes at offset %d where a batch of %d was due", len(stored), offset, len(b.Bytes))
	}
	return Batch{Bytes: slices.Concat(stored[:BatchHeaderSize], b.Bytes[BatchHeaderSize:])}.CheckStored(stored, offset)
}
