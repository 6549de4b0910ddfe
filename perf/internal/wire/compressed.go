package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is a compression type, numbered as in a batch's attributes.
type Codec int16

// The codecs.
const (
	uncompressed Codec = 0
	LZ4          Codec = 3
	Zstd         Codec = 4
)

func (c Codec) String() string {
	return map[Codec]string{uncompressed: "none", LZ4: "lz4", Zstd: "zstd"}[c]
}

// CompressedBatch returns a batch of JSON events that take plainBytes, or a record more, before compression.
// They are the same at every call.
func CompressedBatch(codec Codec, plainBytes int) (Batch, error) {
	random := rand.New(rand.NewPCG(1, 1))
	var records []byte
	count := 0
	for ; len(records) < plainBytes; count++ {
		records = append(records, encodeRecord(count, nil, jsonEvent(random, count))...)
	}
	var packed bytes.Buffer
	stream, err := codec.javaStream(&packed)
	if err != nil {
		return Batch{}, err
	}
	_, err = stream.Write(records)
	// Without the flush, zstd would see the whole input and put its size in the header, which a Java client cannot.
	if err := errors.Join(err, stream.Flush(), stream.Close()); err != nil {
		return Batch{}, err
	}
	return seal(packed.Bytes(), count, codec), nil
}

type compressor interface {
	io.WriteCloser
	Flush() error
}

// javaStream frames as the Java producer does by default: with no content size and no checksum of the content,
// lz4 in independent blocks of 64 KiB, and zstd with the 2 MiB window of level 3.
func (c Codec) javaStream(into io.Writer) (compressor, error) {
	if c == Zstd {
		return zstd.NewWriter(into, zstd.WithEncoderCRC(false), zstd.WithWindowSize(2<<20), zstd.WithEncoderConcurrency(1))
	}
	stream := lz4.NewWriter(into)
	return stream, stream.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
}

func jsonEvent(random *rand.Rand, number int) []byte {
	oneOf := func(words ...string) string { return words[random.IntN(len(words))] }
	return fmt.Appendf(nil, `{"id":"%016x","time":%d,"type":%q,"user":{"id":%d,"country":%q,"plan":%q},`+
		`"page":"/%s/%d","device":{"os":%q,"version":"%d.%d"},"amount":%.2f,"currency":%q,"latency_ms":%d,"ok":%t}`,
		random.Uint64(), 1_700_000_000_000+int64(7*number+random.IntN(7)), oneOf("view", "click", "search", "add_to_cart", "purchase"),
		random.IntN(1_000_000), oneOf("US", "DE", "IN", "BR", "JP", "FR"), oneOf("free", "team", "enterprise"),
		oneOf("products", "categories", "orders", "reviews"), random.IntN(50_000),
		oneOf("android", "ios", "linux", "windows"), 10+random.IntN(8), random.IntN(5),
		500*random.Float64(), oneOf("USD", "EUR", "JPY"), random.IntN(900), random.IntN(20) > 0)
}
