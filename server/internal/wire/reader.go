// Package wire reads and writes request headers, and the two APIs that must not allocate: Produce
// and Fetch. Its messages are flat and reusable: a topic's partitions are the next Count entries of
// one list. Decoded bytes alias the input.
package wire

import (
	"encoding/binary"
	"errors"
)

// MaxEntries bounds the topics and the partitions of one request.
const MaxEntries = 100_000

var (
	errMalformed = errors.New("the request is malformed")
	errTooMany   = errors.New("the request names more than 100,000 topics or partitions")
)

// reader yields zeros after its first mistake, which it keeps in err.
type reader struct {
	data     []byte
	flexible bool
	err      error
}

var zeros [16]byte

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.data = nil
}

// fixed returns the next count bytes, at most 16.
func (r *reader) fixed(count int) []byte {
	if len(r.data) < count {
		r.fail(errMalformed)
		return zeros[:count]
	}
	taken := r.data[:count]
	r.data = r.data[count:]
	return taken
}

func (r *reader) int8() int8     { return int8(r.fixed(1)[0]) }
func (r *reader) int16() int16   { return int16(binary.BigEndian.Uint16(r.fixed(2))) }
func (r *reader) int32() int32   { return int32(binary.BigEndian.Uint32(r.fixed(4))) }
func (r *reader) int64() int64   { return int64(binary.BigEndian.Uint64(r.fixed(8))) }
func (r *reader) uuid() [16]byte { return [16]byte(r.fixed(16)) }

func (r *reader) uvarint() int {
	value, size := binary.Uvarint(r.data)
	if size <= 0 || size > binary.MaxVarintLen32 {
		r.fail(errMalformed)
		return 0
	}
	r.data = r.data[size:]
	return int(value)
}

// span returns the next length bytes, or nil for a negative length.
func (r *reader) span(length int) []byte {
	if length > len(r.data) {
		r.fail(errMalformed)
	}
	if length < 0 || r.err != nil {
		return nil
	}
	taken := r.data[:length:length]
	r.data = r.data[length:]
	return taken
}

func (r *reader) nullableString() []byte {
	if !r.flexible {
		return r.span(int(r.int16()))
	}
	text := r.span(r.uvarint() - 1)
	if len(text) > 1<<15-1 {
		r.fail(errMalformed)
	}
	return text
}

func (r *reader) string() []byte {
	text := r.nullableString()
	if text == nil {
		r.fail(errMalformed)
	}
	return text
}

func (r *reader) length() int {
	if r.flexible {
		return r.uvarint() - 1
	}
	return int(r.int32())
}

// count reads the length of an array whose entries join those already taken.
func (r *reader) count(taken int) int {
	switch count := r.length(); {
	case count < 0 || count > len(r.data):
		r.fail(errMalformed)
	case count+taken > MaxEntries:
		r.fail(errTooMany)
	default:
		return count
	}
	return 0
}

// tagCount reads how many tagged fields end a structure.
func (r *reader) tagCount() int {
	if !r.flexible {
		return 0
	}
	count := r.uvarint()
	if count > min(len(r.data), MaxEntries) {
		r.fail(errMalformed)
		return 0
	}
	return count
}

func (r *reader) tag() (number int, value []byte) {
	number = r.uvarint()
	return number, r.span(r.uvarint())
}

func (r *reader) skipTags() {
	for range r.tagCount() {
		r.tag()
	}
}

// RequestTopic is a topic by name or, in newer versions, by id.
type RequestTopic struct {
	Name  []byte
	ID    [16]byte
	Count int
}

// topic reads what names a topic, and the number of its partitions.
func (r *reader) topic(byID bool, partitionsTaken int) (topic RequestTopic) {
	if byID {
		topic.ID = r.uuid()
	} else {
		topic.Name = r.string()
	}
	topic.Count = r.count(partitionsTaken)
	return topic
}

// Header is the start of every request.
type Header struct {
	Key, Version  int16
	CorrelationID int32
}

// ReadHeader returns the header's fixed part, the client id and what follows it.
func ReadHeader(frame []byte) (_ Header, clientID, rest []byte, _ error) {
	r := reader{data: frame}
	header := Header{Key: r.int16(), Version: r.int16(), CorrelationID: r.int32()}
	clientID = r.nullableString()
	return header, clientID, r.data, r.err
}

// SkipTags passes over the tagged fields that end the header of a flexible request.
func SkipTags(data []byte) ([]byte, error) {
	r := reader{data: data, flexible: true}
	r.skipTags()
	return r.data, r.err
}
