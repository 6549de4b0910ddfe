package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"millrace/perf/internal/wire"
)

// maxDepth fills the kernel's limit of 1,024 parts to a write, at two a request.
const maxDepth = 512

// producer is one connection that sends the same batch to one partition, again and again.
// A request's number is its correlation id.
type producer struct {
	socket    socket
	partition *partition
	request   wire.Produce
	batch     wire.Batch
	depth     int64

	queued, acknowledged int64 // requests
	sentBytes            int64
	nextOffset           int64 // the lowest that the next reply may carry

	heads   []byte // a copy of the request's head for each place in a write
	parts   []unix.Iovec
	replies []byte // received and not yet checked
}

func dialProducer(ctx context.Context, topic string, p *partition, batch wire.Batch, depth int) (*producer, error) {
	socket, err := dialSocket(ctx, p.addr)
	if err != nil {
		return nil, err
	}
	return newProducer(socket, topic, p, batch, depth), nil
}

func newProducer(socket socket, topic string, p *partition, batch wire.Batch, depth int) *producer {
	request := wire.NewProduce(topic, p.index, batch)
	return &producer{
		socket:    socket,
		partition: p,
		request:   request,
		batch:     batch,
		depth:     int64(depth),
		heads:     bytes.Repeat(request.Head, depth),
		parts:     make([]unix.Iovec, 0, 2*depth),
		// With room for more than can be due, one read always drains the socket.
		replies: make([]byte, 0, (depth+1)*request.ReplySize()),
	}
}

func (p *producer) inFlight() int64 { return p.queued - p.acknowledged }

func (p *producer) frameSize() int64 { return int64(len(p.request.Head) + len(p.batch.Bytes)) }

func (p *producer) hasUnsent() bool { return p.sentBytes < p.queued*p.frameSize() }

// queue adds as many of the wanted requests as the depth allows, and returns how many.
func (p *producer) queue(wanted int64) int64 {
	added := min(wanted, p.depth-p.inFlight())
	p.queued += added
	return added
}

// flush offers all that is unsent to the socket in one write.
func (p *producer) flush() error {
	if !p.hasUnsent() {
		return nil
	}
	headSize := len(p.request.Head)
	parts, heads := p.parts, p.heads
	alreadySent := int(p.sentBytes % p.frameSize())
	for number := p.sentBytes / p.frameSize(); number < p.queued; number++ {
		if alreadySent < headSize {
			wire.SetCorrelationID(heads, uint32(number))
			parts = append(parts, iovec(heads[alreadySent:headSize]))
		}
		parts = append(parts, iovec(p.batch.Bytes[max(0, alreadySent-headSize):]))
		heads, alreadySent = heads[headSize:], 0
	}
	n, err := p.socket.send(parts)
	p.sentBytes += int64(n)
	return p.blame(err)
}

// receive checks all the replies that have arrived, and returns how many.
func (p *producer) receive() (int64, error) {
	n, err := p.socket.receive(p.replies[len(p.replies):cap(p.replies)], 0)
	before := p.acknowledged
	unchecked, size := p.replies[:len(p.replies)+n], p.request.ReplySize()
	for err == nil && len(unchecked) >= wire.LengthSize {
		if err = p.request.CheckLength(unchecked); err != nil || len(unchecked) < size {
			break
		}
		err = p.check(unchecked[:size])
		unchecked = unchecked[size:]
	}
	p.replies = append(p.replies[:0], unchecked...)
	return p.acknowledged - before, p.blame(err)
}

func (p *producer) check(reply []byte) error {
	if (p.acknowledged+1)*p.frameSize() > p.sentBytes {
		return errors.New("got a reply to no request")
	}
	offset, err := p.request.CheckReply(reply, uint32(p.acknowledged))
	if err != nil {
		return err
	}
	if offset < p.nextOffset {
		return fmt.Errorf("a batch was given offset %d, out of order: at least %d was due", offset, p.nextOffset)
	}
	p.nextOffset = offset + p.batch.Records
	p.partition.acknowledge(offset, p.batch.Records)
	p.acknowledged++
	return nil
}

func (p *producer) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("produce to partition %d at %s: %w", p.partition.index, p.partition.addr, err)
}
