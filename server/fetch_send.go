package server

import (
	"millrace/internal/mapped"
	"millrace/segment"
)

const (
	// Up to this size, copying records out of the mapping costs less than a sendfile call of their own.
	maxCopiedSliceBytes = 32 << 10
	// This bounds what a consumer that never reads can make us hold.
	maxCopiedResponseBytes = 256 << 10
)

// send queues an encoded response, with each partition's records spliced in at their place.
// It hands on or releases the records that it has dealt with. It fails on a fault in a mapping.
func (x *fetchExchange) send(frame []byte) (err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	socket, sent, copied := x.conn.socket, 0, 0
	for i, part := range x.answered {
		records := &part.Records
		if x.response.Partitions[i].RecordBytes == 0 {
			continue
		}
		at := x.response.Partitions[i].RecordsAt
		socket.Write(frame[sent:at])
		sent = at
		switch {
		case x.conversion != nil:
			socket.Write(x.conversion.parts[i].messages)
		case records.Length <= maxCopiedSliceBytes && copied < maxCopiedResponseBytes && !x.conn.processor.OutputShort():
			copied += records.Length
			socket.Write(records.Bytes())
			records.Release()
		default:
			socket.WriteFile(records.Segment, int64(records.Position), records.Length)
			*records = segment.Slice{}
		}
	}
	socket.Write(frame[sent:])
	return nil
}
