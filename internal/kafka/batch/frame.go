package batch

import (
	"bytes"
	"encoding/binary"
)

// Checksum returns the checksum that the header states.
func (b Batch) Checksum() uint32 { return binary.BigEndian.Uint32(b[atChecksum:]) }

// Reframe makes the header state the batch's real length and format, which the checksum leaves out.
func (b Batch) Reframe() {
	binary.BigEndian.PutUint32(b[atLength:], uint32(len(b)-atLeaderEpoch))
	b[atMagic] = currentMagic
}

// PossibleSizes returns the size that the header states, and then those that it may have stated before one bit flipped.
// It leaves out those that no batch of at most limit bytes has.
func (b Batch) PossibleSizes(limit int) (sizes []int) {
	add := func(length int32) {
		if size := int(length) + atLeaderEpoch; size >= HeaderBytes && size <= limit {
			sizes = append(sizes, size)
		}
	}
	add(b.int32At(atLength))
	for bit := range 32 {
		add(b.int32At(atLength) ^ 1<<bit)
	}
	return sizes
}

// MaxCorrectableBytes is the size up to which two batches with valid checksums differ in at least six bits. So one flipped
// bit can be put right, and up to four are never taken for one.
const MaxCorrectableBytes = 640

// CorrectOneBit puts right a single bit of a small batch whose checksum fails, and reports whether there was such a bit.
func (b Batch) CorrectOneBit() bool {
	if len(b) > MaxCorrectableBytes {
		return false
	}
	for bit := 8 * atChecksum; bit < 8*len(b); bit++ {
		b[bit/8] ^= 1 << (bit % 8)
		if b.ChecksumHolds() {
			return true
		}
		b[bit/8] ^= 1 << (bit % 8)
	}
	return false
}

// Resembles reports whether a batch of the same length, which may be damaged in one place, was once this one.
func (b Batch) Resembles(damaged Batch) bool {
	sameContent := b.Checksum() == damaged.Checksum() || bytes.Equal(b[atAttributes:], damaged[atAttributes:])
	return sameContent && (b.BaseOffset() == damaged.BaseOffset() || bytes.Equal(b[atLength:], damaged[atLength:]))
}
