package kafkatest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is a way to compress the records of a batch.
type Codec int

// The codecs. Up to Zstd, the value is the one in a batch's attributes.
const (
	None Codec = iota
	Gzip
	Snappy // one raw block, as librdkafka writes it
	LZ4
	Zstd
	SnappyFramed // a stream of blocks, as the Java client writes it
)

// Codecs lists every codec.
var Codecs = []Codec{None, Gzip, Snappy, SnappyFramed, LZ4, Zstd}

func (c Codec) String() string {
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd", "snappy-framed"}[c]
}

// Attribute returns the bits that name the codec in a batch's attributes.
func (c Codec) Attribute() int16 {
	if c == SnappyFramed {
		return int16(Snappy)
	}
	return int16(c)
}

// Compress returns plain in the codec's format.
func (c Codec) Compress(plain []byte) []byte {
	var out bytes.Buffer
	var stream io.WriteCloser
	var err error
	switch c {
	case None:
		return slices.Clone(plain)
	case Snappy:
		return snappy.Encode(nil, plain)
	case SnappyFramed:
		return frameSnappy(plain)
	case Gzip:
		stream = gzip.NewWriter(&out)
	case LZ4:
		writer := lz4.NewWriter(&out)
		stream, err = writer, writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb))
	case Zstd:
		stream, err = zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	}
	if err == nil {
		_, err = stream.Write(plain)
	}
	if err == nil {
		err = stream.Close()
	}
	if err != nil {
		panic(fmt.Sprintf("compress with %v into memory: %v", c, err))
	}
	return out.Bytes()
}

// snappyStreamHeader is snappy-java's magic, then its format version and the oldest compatible one.
const snappyStreamHeader = "\x82SNAPPY\x00" + "\x00\x00\x00\x01" + "\x00\x00\x00\x01"

func frameSnappy(plain []byte) []byte {
	const blockBytes = 32 << 10
	out := []byte(snappyStreamHeader)
	for chunk := range slices.Chunk(plain, blockBytes) {
		block := snappy.Encode(nil, chunk)
		out = append(binary.BigEndian.AppendUint32(out, uint32(len(block))), block...)
	}
	return out
}
