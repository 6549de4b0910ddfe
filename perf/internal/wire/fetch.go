package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// FetchMaxBytes is the Java consumer's default for max.partition.fetch.bytes.
const FetchMaxBytes = 1 << 20

const (
	// From the fetch offset to the end: itself, log start offset, max bytes, forgotten topics, rack.
	fetchOffsetFromEnd = 8 + 8 + fetchLimitFromEnd
	fetchLimitFromEnd  = 4 + 4 + 2

	fetchErrorAt   = replyBodyAt + 4      // after the throttle time
	fetchSubjectAt = fetchErrorAt + 2 + 4 // after the session id
	// After the subject: error code, three offsets, aborted transactions, preferred replica, size of the records.
	fetchResultSize = 2 + 3*8 + 4 + 4 + 4
)

// Fetch is the sessionless request for one partition, with the Java consumer's default limits and wait.
type Fetch struct {
	frame         []byte
	subject       []byte
	correlationID uint32
}

// NewFetch encodes the request.
func NewFetch(topic string, partition int32) *Fetch {
	subject := binary.BigEndian.AppendUint32(encodeSubject(topic, 1), uint32(partition))
	return &Fetch{frame: EncodeFrame(FetchRequest(topic, partition)), subject: subject}
}

// FetchRequest asks for some partitions from offset 0, for where speed does not matter.
func FetchRequest(topic string, partitions ...int32) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.SessionEpoch = 11, -1, -1
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = 500, 1, 50<<20
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic}}
	for _, partition := range partitions {
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.PartitionMaxBytes = partition, FetchMaxBytes
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}
	return request
}

// Limit lowers the bytes that a reply may hold.
func (f *Fetch) Limit(bytes int) {
	binary.BigEndian.PutUint32(f.frame[len(f.frame)-fetchLimitFromEnd:], uint32(bytes))
}

// Next returns the frame that asks for offset. It is valid until the next call.
func (f *Fetch) Next(offset int64) []byte {
	f.correlationID++
	SetCorrelationID(f.frame, f.correlationID)
	binary.BigEndian.PutUint64(f.frame[len(f.frame)-fetchOffsetFromEnd:], uint64(offset))
	return f.frame
}

// HeadSize is the size of a good reply up to its records.
func (f *Fetch) HeadSize() int { return fetchSubjectAt + len(f.subject) + fetchResultSize }

// CheckHead verifies the reply to the latest request and returns the size of its records. It needs the first
// HeadSize bytes, or the whole frame if that is shorter.
func (f *Fetch) CheckHead(head []byte) (int, error) {
	if len(head) < fetchSubjectAt {
		return 0, fmt.Errorf("got a Fetch reply of only %d bytes", len(head))
	}
	if err := errors.Join(checkCorrelationID(head, f.correlationID), checkErrorCode(head[fetchErrorAt:])); err != nil {
		return 0, err
	}
	result, found := bytes.CutPrefix(head[fetchSubjectAt:], f.subject)
	if !found || len(result) < fetchResultSize {
		return 0, errors.New("got a Fetch reply without the partition that was asked for")
	}
	if err := checkErrorCode(result); err != nil {
		return 0, err
	}
	size := int(binary.BigEndian.Uint32(result[fetchResultSize-4:]))
	if size != FrameSize(head)-f.HeadSize() || size > FetchMaxBytes {
		return 0, fmt.Errorf("got a Fetch reply of %d bytes that claims %d bytes of records, with %d allowed",
			FrameSize(head), size, FetchMaxBytes)
	}
	return size, nil
}

// WholeBatches returns how many copies of the batch fill size bytes of records. A broker may cut the last one short.
func (b Batch) WholeBatches(size int) (int, error) {
	if size > 0 && size < len(b.Bytes) {
		return 0, fmt.Errorf("fetched %d bytes of records, less than the one batch of %d", size, len(b.Bytes))
	}
	return size / len(b.Bytes), nil
}

// CheckRecords compares every whole batch in records, due from offset on, with this one, and counts them.
func (b Batch) CheckRecords(records []byte, offset int64) (int, error) {
	count, err := b.WholeBatches(len(records))
	for i := 0; i < count && err == nil; i++ {
		err = b.CheckStored(records[i*len(b.Bytes):][:len(b.Bytes)], offset+int64(i)*b.Records)
	}
	return count, err
}
