package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// After the subject: error code, base offset, log append time, log start offset, throttle time.
const produceResultSize = 2 + 8 + 8 + 8 + 4

// Produce is the acks=all request that appends one batch to one partition.
type Produce struct {
	// Head is the frame up to the batch, which ends it. All requests can so share one copy of the batch.
	Head    []byte
	subject []byte
}

// NewProduce encodes the request.
func NewProduce(topic string, partition int32, batch Batch) Produce {
	frame := EncodeFrame(ProduceRequest(topic, partition, batch))
	return Produce{Head: bytes.Clone(frame[:len(frame)-len(batch.Bytes)]), subject: encodeSubject(topic, partition)}
}

// ProduceRequest is the same request before encoding, for where speed does not matter.
func ProduceRequest(topic string, partition int32, batch Batch) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{
		Version:       7,
		Acks:          -1,
		TimeoutMillis: 30_000,
		Topics: []kmsg.ProduceRequestTopic{{
			Topic:      topic,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch.Bytes}},
		}},
	}
}

// ReplySize is the size of every well-formed reply frame.
func (p *Produce) ReplySize() int { return replyBodyAt + len(p.subject) + produceResultSize }

// CheckLength rejects a reply by its length field, so that nobody waits for bytes that will not come.
func (p *Produce) CheckLength(start []byte) error {
	if size := FrameSize(start); size != p.ReplySize() {
		return fmt.Errorf("got a Produce reply of %d bytes where %d were due", size, p.ReplySize())
	}
	return nil
}

// CheckReply verifies a frame of ReplySize bytes and returns the offset that the batch was given.
func (p *Produce) CheckReply(reply []byte, correlationID uint32) (int64, error) {
	if err := checkCorrelationID(reply, correlationID); err != nil {
		return 0, err
	}
	result, found := bytes.CutPrefix(reply[replyBodyAt:], p.subject)
	if !found {
		return 0, errors.New("got a Produce reply for another partition")
	}
	return int64(binary.BigEndian.Uint64(result[2:])), checkErrorCode(result)
}
