package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// For each partition: its index, error code, base offset, log append time, log start offset.
	produceResultSize = 4 + 2 + 8 + 8 + 8
	indexAndLength    = 4 + 4 // before each batch of a request
	produceOffsetAt   = 4 + 2
	throttleTimeSize  = 4

	// After the correlation id, the client id with its length, and a null transactional id.
	produceAcksAt = requestCorrelationAt + 4 + 2 + len(ClientID) + 2
)

// Produce is the acks=all request that appends the same batch to each of some partitions.
type Produce struct {
	// Head is the frame up to its first batch, and Body the rest. Requests for one partition share the batch as theirs.
	Head, Body []byte
	Partitions int
	subject    []byte
}

// NewProduce encodes the request.
func NewProduce(topic string, batch Batch, partitions ...int32) Produce {
	frame := EncodeFrame(ProduceRequest(topic, batch, partitions...))
	bodyAt := len(frame) - len(partitions)*(indexAndLength+len(batch.Bytes)) + indexAndLength
	request := Produce{Head: bytes.Clone(frame[:bodyAt]), Body: batch.Bytes, Partitions: len(partitions), subject: encodeSubject(topic, len(partitions))}
	if len(partitions) > 1 {
		request.Body = frame[bodyAt:]
	}
	return request
}

// ProduceRequest is the same request before encoding, for where speed does not matter.
func ProduceRequest(topic string, batch Batch, partitions ...int32) *kmsg.ProduceRequest {
	batches := kmsg.ProduceRequestTopic{Topic: topic}
	for _, partition := range partitions {
		batches.Partitions = append(batches.Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: batch.Bytes})
	}
	return &kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{batches}}
}

// SetAcks replaces acks=all.
func (p *Produce) SetAcks(acks int16) {
	binary.BigEndian.PutUint16(p.Head[produceAcksAt:], uint16(acks))
}

// SetSequence makes all the batches those of an idempotent producer. It patches Body, which must be the caller's own.
func (p *Produce) SetSequence(id int64, epoch int16, sequence int32) {
	stride := (len(p.Body) + indexAndLength) / p.Partitions
	first := Batch{Bytes: p.Body[:stride-indexAndLength]}
	binary.BigEndian.PutUint32(first.Bytes[sequenceAt:], uint32(sequence))
	first.SetProducer(id, epoch)
	for at := stride; at < len(p.Body); at += stride {
		copy(p.Body[at:], first.Bytes[:BatchHeaderSize])
	}
}

// ReplySize is the size of every well-formed reply frame.
func (p *Produce) ReplySize() int {
	return replyBodyAt + len(p.subject) + p.Partitions*produceResultSize + throttleTimeSize
}

// CheckLength rejects a reply by its length field, so that nobody waits for bytes that will not come.
func (p *Produce) CheckLength(start []byte) error {
	if size := FrameSize(start); size != p.ReplySize() {
		return fmt.Errorf("got a Produce reply of %d bytes where %d were due", size, p.ReplySize())
	}
	return nil
}

// CheckReply verifies a frame of ReplySize bytes up to its results.
func (p *Produce) CheckReply(reply []byte, correlationID uint32) (ProduceResults, error) {
	if err := checkCorrelationID(reply, correlationID); err != nil {
		return nil, err
	}
	results, found := bytes.CutPrefix(reply[replyBodyAt:], p.subject)
	if !found {
		return nil, errors.New("got a Produce reply for another topic")
	}
	return results, nil
}

// ProduceResults has one result for each partition of a request, in an order of the broker's choosing.
type ProduceResults []byte

// At returns a result's partition, and the offset that its batch was given.
func (r ProduceResults) At(i int) (partition uint32, offset int64, err error) {
	result := r[i*produceResultSize:]
	return binary.BigEndian.Uint32(result), int64(binary.BigEndian.Uint64(result[produceOffsetAt:])), checkErrorCode(result[4:])
}
