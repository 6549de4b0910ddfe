package load

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"millrace/perf/internal/wire"
)

// firstReplyRoom is small, as there may be a thousand tailers. The room grows with the replies.
const firstReplyRoom = 4 << 10

// tailer is a consumer at the end of a partition, which long-polls again as soon as it has a reply.
type tailer struct {
	socket    socket
	partition *partition
	request   *wire.Fetch
	batch     wire.Batch
	offset    int64
	reply     []byte // as much as has arrived
	parts     [1]unix.Iovec
}

func dialTailer(ctx context.Context, topic *Topic, p *partition, batch wire.Batch) (*tailer, error) {
	socket, err := dialSocket(ctx, p.addr, topic.cluster != nil)
	if err != nil {
		return nil, err
	}
	request := wire.NewFetch(topic.Name, p.index)
	return &tailer{
		socket:    socket,
		partition: p,
		request:   request,
		batch:     batch,
		offset:    p.records,
		reply:     make([]byte, 0, firstReplyRoom),
	}, nil
}

func (t *tailer) ask() error {
	frame := t.request.Next(t.offset)
	t.parts[0] = iovec(frame)
	n, err := t.socket.send(t.parts[:])
	if err == nil && n < len(frame) {
		err = errors.New("the broker answers requests that it has not read")
	}
	return fetchError(t.partition, err)
}

// receive reads what has arrived. Once that makes a whole reply, it checks it and counts its batches.
func (t *tailer) receive() (batches int, complete bool, err error) {
	n, err := t.socket.receive(t.reply[len(t.reply):cap(t.reply)], 0)
	t.reply = t.reply[:len(t.reply)+n]
	if err != nil || len(t.reply) < wire.LengthSize {
		return 0, false, fetchError(t.partition, err)
	}
	if missing := min(wire.FrameSize(t.reply), t.request.HeadSize()+wire.FetchMaxBytes) - len(t.reply); missing > 0 {
		t.reply = slices.Grow(t.reply, missing)
		return 0, false, nil
	}
	_, err = t.request.CheckHead(t.reply)
	if err == nil {
		batches, err = t.batch.CheckRecords(t.reply[t.request.HeadSize():], t.offset)
	}
	t.reply = t.reply[:0]
	t.offset += int64(batches) * t.batch.Records
	return batches, true, fetchError(t.partition, err)
}
