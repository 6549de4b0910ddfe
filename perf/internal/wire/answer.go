package wire

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// EncodeReply returns the frame of a reply about one partition, to be patched by AnswerProduce or AnswerFetch.
func EncodeReply(response kmsg.Response) []byte {
	frame := response.AppendTo(make([]byte, replyBodyAt))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-LengthSize))
	return frame
}

// IsProduce looks at a request's API key.
func IsProduce(request []byte) bool {
	return kmsg.Key(binary.BigEndian.Uint16(request[LengthSize:])) == kmsg.Produce
}

// AnswerProduce makes reply the answer to request.
func AnswerProduce(reply, request []byte, offset int64) {
	copy(reply[replyCorrelationAt:replyBodyAt], request[requestCorrelationAt:])
	binary.BigEndian.PutUint64(reply[len(reply)-throttleTimeSize-produceResultSize+produceOffsetAt:], uint64(offset))
}

// FetchOffset returns what a frame from Fetch.Next asks for.
func FetchOffset(request []byte) int64 {
	return int64(binary.BigEndian.Uint64(request[len(request)-fetchOffsetFromEnd:]))
}

// AnswerFetch makes head the answer to request, up to the records.
func AnswerFetch(head, request []byte, recordsSize int) {
	binary.BigEndian.PutUint32(head, uint32(len(head)-LengthSize+recordsSize))
	copy(head[replyCorrelationAt:replyBodyAt], request[requestCorrelationAt:])
	binary.BigEndian.PutUint32(head[len(head)-4:], uint32(recordsSize))
}
