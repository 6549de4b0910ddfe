package load

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"millrace/perf/internal/wire"
)

// gatheredBytes is how much a floor collects of a partition's small batches before it writes them. A broker has each in
// the page cache before it answers, but a pwrite for each would cost more than a broker that maps its files pays.
// Gathering makes the floor err on the low side, which is the side that flatters no broker.
const gatheredBytes = 64 << 10

// ProduceSmall is Producers.Run for small batches, with one request in flight on each connection.
// A request costs the floor one recv and one send.
func (f *Floor) ProduceSmall(ctx context.Context, connections int, window Window) (Sample, error) {
	return f.relayDuring(ctx, window, func(ctx context.Context, window Window) (Sample, error) {
		return Producers{Batch: f.batch, Connections: connections, Depth: 1}.run(ctx, f.topic, window, only)
	})
}

// Tail is Paced.Run. A delivery costs the floor one send, from memory, and one recv for the consumer's next request.
// It keeps no timers, so a long poll waits until its partition has a batch.
func (f *Floor) Tail(ctx context.Context, paced Paced, window Window) (Sample, error) {
	return f.relayDuring(ctx, window, func(ctx context.Context, window Window) (Sample, error) {
		return paced.run(ctx, f.topic, window)
	})
}

func (f *Floor) relayDuring(ctx context.Context, window Window, generate floorLoad) (Sample, error) {
	relays := make([]*relay, len(f.logs))
	for i := range relays {
		relays[i] = f.newRelay(int32(i))
	}
	connect := func(index int32, connection socket) func() error { return relays[index].connect(connection) }
	sample, err := f.serveDuring(ctx, service{newlyUnread, connect}, window, generate)
	for _, r := range relays {
		err = errors.Join(err, r.write())
	}
	if err != nil {
		return Sample{}, err
	}
	return sample, f.checkFiles()
}

// relay serves the producers and the tailing consumers of one partition. Only the floor's thread uses it.
type relay struct {
	log       *floorLog
	batch     wire.Batch
	unwritten []byte // the batches that follow those in the file
	parked    []longPoll

	produceSize  int // of a request
	produceReply []byte
	fetchReply   []byte // its head, and then room for records
	fetchHead    int
}

// longPoll is a consumer that waits for the next batch.
type longPoll struct {
	connection socket
	request    []byte // the connection's buffer, which stays as it is until the consumer has its answer
}

func (f *Floor) newRelay(index int32) *relay {
	fetchHead := f.fetchReplyHead(index)
	return &relay{
		log:          f.logs[index],
		batch:        f.batch,
		produceSize:  len(wire.NewProduce(f.topic.Name, f.batch, index).Head) + len(f.batch.Bytes),
		produceReply: f.produceReply(index),
		fetchReply:   fetchHead,
		fetchHead:    len(fetchHead),
	}
}

// connect returns what serves a connection once bytes have arrived. A read that leaves room has drained the socket, so
// no second one is needed to learn that.
func (r *relay) connect(connection socket) func() error {
	buffer, filled := make([]byte, 2*r.produceSize), 0
	return func() error {
		for {
			n, err := connection.receive(buffer[filled:], 0)
			if err != nil {
				return err
			}
			isDrained := filled+n < len(buffer)
			unserved, err := r.serveWhole(connection, buffer[:filled+n])
			filled = copy(buffer, unserved)
			if err != nil || isDrained {
				return err
			}
		}
	}
}

// serveWhole serves the requests that have arrived in full, and returns the rest.
func (r *relay) serveWhole(connection socket, received []byte) (rest []byte, err error) {
	for err == nil && len(received) >= wire.LengthSize && len(received) >= wire.FrameSize(received) {
		request := received[:wire.FrameSize(received)]
		received = received[len(request):]
		if wire.IsProduce(request) {
			err = r.append(connection, request)
		} else {
			err = r.fetch(longPoll{connection, request})
		}
	}
	return received, err
}

func (r *relay) end() int64 { return r.log.size + int64(len(r.unwritten)) }

func (r *relay) append(connection socket, request []byte) error {
	if len(r.unwritten) >= gatheredBytes {
		if err := r.write(); err != nil {
			return err
		}
	}
	batch := request[len(request)-len(r.batch.Bytes):]
	offset := r.end() / int64(len(batch)) * r.batch.Records
	binary.BigEndian.PutUint64(batch, uint64(offset))
	r.unwritten = append(r.unwritten, batch...)
	wire.AnswerProduce(r.produceReply, request, offset)
	if err := connection.sendWhole(r.produceReply); err != nil {
		return err
	}
	for _, poll := range r.parked {
		if err := r.deliver(poll); err != nil {
			return err
		}
	}
	r.parked = r.parked[:0]
	return nil
}

func (r *relay) write() error {
	n, err := r.log.file.WriteAt(r.unwritten, r.log.size)
	r.log.size += int64(n)
	r.unwritten = r.unwritten[:0]
	return err
}

func (r *relay) fetch(poll longPoll) error {
	if r.batch.Size(wire.FetchOffset(poll.request)) < r.end() {
		return r.deliver(poll)
	}
	r.parked = append(r.parked, poll)
	return nil
}

func (r *relay) deliver(poll longPoll) error {
	const mostBatches = 16 // so that the reply always finds room in the socket
	position := r.batch.Size(wire.FetchOffset(poll.request))
	reply := r.fetchReply[:r.fetchHead]
	if position >= r.log.size {
		records := r.unwritten[position-r.log.size:]
		reply = append(reply, records[:min(len(records), mostBatches*len(r.batch.Bytes))]...)
	} else { // the consumer has fallen behind
		size := min(int(r.log.size-position), mostBatches*len(r.batch.Bytes))
		reply = slices.Grow(reply, size)[:r.fetchHead+size]
		if _, err := r.log.file.ReadAt(reply[r.fetchHead:], position); err != nil {
			return err
		}
	}
	r.fetchReply = reply
	wire.AnswerFetch(reply[:r.fetchHead], poll.request, len(reply)-r.fetchHead)
	return poll.connection.sendWhole(reply)
}

func (f *Floor) produceReply(index int32) []byte {
	return wire.EncodeReply(&kmsg.ProduceResponse{Version: 7, Topics: []kmsg.ProduceResponseTopic{{
		Topic: f.topic.Name, Partitions: []kmsg.ProduceResponseTopicPartition{{Partition: index}},
	}}})
}

func (f *Floor) fetchReplyHead(index int32) []byte {
	return wire.EncodeReply(&kmsg.FetchResponse{Version: 11, Topics: []kmsg.FetchResponseTopic{{
		Topic: f.topic.Name, Partitions: []kmsg.FetchResponseTopicPartition{{Partition: index}},
	}}})
}

// sendWhole is for a small reply. It spares the kernel the copy of a message header that send asks of it.
func (s socket) sendWhole(reply []byte) error {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO,
		uintptr(s), uintptr(unsafe.Pointer(&reply[0])), uintptr(len(reply)), unix.MSG_NOSIGNAL, 0, 0)
	sent, err := transferred("send", n, errno)
	if err == nil && sent < len(reply) {
		return errors.New("the floor's socket has no room for a small reply")
	}
	return err
}
