package kafkatest

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Message is a message of format 0 or 1. If its attributes name a codec, its value is a compressed set of others.
type Message struct {
	Offset, Timestamp int64 // the timestamp is -1 in format 0
	Magic, Attributes int8
	Key, Value        []byte
}

// The header checksums of an LZ4 frame with the descriptor 0x60 0x40: as it should be, and as format 0 has it.
const (
	lz4PlainDescriptor = "\x60\x40"
	lz4Checksum        = 0x82
	lz4Format0Checksum = 0x1a
)

// Bytes encodes the message.
func (m Message) Bytes() []byte {
	var encoded []byte
	if m.Magic == 0 {
		encoded = (&kmsg.MessageV0{Offset: m.Offset, Attributes: m.Attributes, Key: m.Key, Value: m.Value}).AppendTo(nil)
	} else {
		encoded = (&kmsg.MessageV1{Offset: m.Offset, Magic: m.Magic, Attributes: m.Attributes, Timestamp: m.Timestamp, Key: m.Key, Value: m.Value}).AppendTo(nil)
	}
	return SealMessage(encoded)
}

// SealMessage sets the size and the checksum of an encoded message.
func SealMessage(encoded []byte) []byte {
	binary.BigEndian.PutUint32(encoded[lengthEnd-4:], uint32(len(encoded)-lengthEnd))
	binary.BigEndian.PutUint32(encoded[lengthEnd:], crc32.ChecksumIEEE(encoded[lengthEnd+4:]))
	return encoded
}

// Wrapper returns the message that holds a set, compressed.
func Wrapper(magic int8, codec Codec, set []byte) Message {
	return Message{Magic: magic, Attributes: int8(codec.Attribute()), Timestamp: -1, Value: codec.Compress(set)}
}

// MessageSet encodes the batch's records as a producer older than Kafka 0.11 would.
func (b Batch) MessageSet(magic int8) (set []byte) {
	for i, r := range b.Records {
		set = append(set, Message{Offset: int64(i), Timestamp: r.Timestamp, Magic: magic, Key: r.Key, Value: r.Value}.Bytes()...)
	}
	if b.Codec == None {
		return set
	}
	return Wrapper(magic, b.Codec, set).Bytes()
}

// SplitMessages decodes the whole messages at the start of a set, and checks their CRCs. The rest is one that was cut short.
func SplitMessages(set []byte) (messages []Message, rest []byte, err error) {
	for len(set) >= lengthEnd {
		size := lengthEnd + int(binary.BigEndian.Uint32(set[lengthEnd-4:]))
		if size > len(set) {
			break
		}
		var m Message
		if v0 := new(kmsg.MessageV0); v0.ReadFrom(set[:size]) == nil && v0.Magic == 0 {
			m = Message{v0.Offset, -1, 0, v0.Attributes, v0.Key, v0.Value}
		} else if v1 := new(kmsg.MessageV1); v1.ReadFrom(set[:size]) == nil {
			m = Message{v1.Offset, v1.Timestamp, v1.Magic, v1.Attributes, v1.Key, v1.Value}
		}
		if !slices.Equal(m.Bytes(), set[:size]) {
			return nil, nil, fmt.Errorf("message %d is malformed, or has a wrong CRC", len(messages))
		}
		messages, set = append(messages, m), set[size:]
	}
	return messages, set, nil
}

// ReadMessages returns what a consumer makes of a set: its whole messages, unwrapped and with absolute offsets.
func ReadMessages(set []byte) ([]Message, error) {
	outer, _, err := SplitMessages(set)
	var all []Message
	for _, m := range outer {
		inner := []Message{m}
		if m.Attributes&7 != 0 {
			if inner, err = m.unwrap(); err != nil {
				return nil, fmt.Errorf("the wrapper at offset %d: %w", m.Offset, err)
			}
		}
		all = append(all, inner...)
	}
	return all, err
}

func (m Message) unwrap() ([]Message, error) {
	codec, compressed := Codec(m.Attributes&7), slices.Clone(m.Value)
	if codec == LZ4 && m.Magic == 0 {
		if string(compressed[4:6]) != lz4PlainDescriptor || compressed[6] != lz4Format0Checksum {
			return nil, fmt.Errorf("the LZ4 header %x is not that of format 0", compressed[:7])
		}
		compressed[6] = lz4Checksum
	}
	set, err := decompressor.Decompress(compressed, kgo.CompressionCodecType(codec))
	if err != nil {
		return nil, err
	}
	inner, rest, err := SplitMessages(set)
	if err != nil {
		return nil, err
	}
	if len(inner) == 0 || len(rest) > 0 {
		return nil, fmt.Errorf("it holds %d messages and %d bytes more", len(inner), len(rest))
	}
	first, base := inner[0].Offset, m.Offset-inner[len(inner)-1].Offset
	if m.Magic == 0 && base != 0 || m.Magic == 1 && first != 0 {
		return nil, fmt.Errorf("its offsets begin at %d, and end %d below its own", first, base)
	}
	for i := range inner {
		if inner[i].Offset += base; int16(m.Attributes)&LogAppendTimeBit != 0 {
			inner[i].Timestamp = m.Timestamp
		}
	}
	return inner, nil
}
