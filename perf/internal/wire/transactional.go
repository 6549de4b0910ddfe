package wire

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// Positions in a batch header, and the attribute of a transaction's batches.
const (
	producerIDAt     = 43
	producerEpochAt  = 51
	sequenceAt       = 53
	transactionalBit = 0x10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Transactional returns a copy of the batch that is the first of a transaction on its partition.
// Under KIP-890 each transaction has an epoch of its own, so the sequence is 0.
func (b Batch) Transactional() Batch {
	b.Bytes = bytes.Clone(b.Bytes)
	b.Bytes[attributesAt+1] |= transactionalBit
	binary.BigEndian.PutUint32(b.Bytes[sequenceAt:], 0)
	return b
}

// SetProducer patches the batch and its checksum.
func (b Batch) SetProducer(id int64, epoch int16) {
	binary.BigEndian.PutUint64(b.Bytes[producerIDAt:], uint64(id))
	binary.BigEndian.PutUint16(b.Bytes[producerEpochAt:], uint16(epoch))
	binary.BigEndian.PutUint32(b.Bytes[crcAt:], crc32.Checksum(b.Bytes[attributesAt:], castagnoli))
}

// EndsWith reports whether a value is that of the batch's last record, which only its count of headers follows.
func (b Batch) EndsWith(value []byte) bool {
	return len(value) > 0 && bytes.HasSuffix(b.Bytes[:len(b.Bytes)-1], value)
}
