package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ClientID names the generator in a broker's logs and quotas.
const ClientID = "millrace-perf"

// LengthSize is the size of the length field that starts a frame.
const LengthSize = 4

const (
	requestCorrelationAt = 8
	replyCorrelationAt   = 4
	replyBodyAt          = 8
)

// EncodeFrame returns a request as it is sent, with correlation id 0.
func EncodeFrame(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(ClientID)).AppendRequest(nil, request, 0)
}

// SetCorrelationID patches an encoded request.
func SetCorrelationID(request []byte, id uint32) {
	binary.BigEndian.PutUint32(request[requestCorrelationAt:], id)
}

// FrameSize returns the size, length field included, of the frame that starts with the given bytes.
func FrameSize(start []byte) int {
	return LengthSize + int(binary.BigEndian.Uint32(start))
}

func checkCorrelationID(reply []byte, want uint32) error {
	if got := binary.BigEndian.Uint32(reply[replyCorrelationAt:]); got != want {
		return fmt.Errorf("got correlation id %d where %d was due", got, want)
	}
	return nil
}

func checkErrorCode(field []byte) error {
	if code := int16(binary.BigEndian.Uint16(field)); code != 0 {
		return fmt.Errorf("the broker answered with error %d, %w", code, kerr.ErrorForCode(code))
	}
	return nil
}

// encodeSubject returns how a Produce or Fetch reply names its one topic and counts the partitions.
func encodeSubject(topic string, partitions int) []byte {
	subject := binary.BigEndian.AppendUint32(nil, 1)
	subject = binary.BigEndian.AppendUint16(subject, uint16(len(topic)))
	subject = append(subject, topic...)
	return binary.BigEndian.AppendUint32(subject, uint32(partitions))
}
