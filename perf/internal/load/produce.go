package load

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"millrace/perf/internal/wire"
)

// pollLimit is the longest sleep, and so the longest that a cancellation goes unnoticed.
const pollLimit = 100 * time.Millisecond

// Producers is a closed loop: each connection keeps Depth requests of one batch in flight, all to one partition.
type Producers struct {
	Batch       wire.Batch
	Connections int
	Depth       int
}

// Run produces as fast as the broker acknowledges, dealing the connections out over the topic's partitions.
func (l Producers) Run(ctx context.Context, topic *Topic, window Window) (Sample, error) {
	if topic.cluster.tls != nil {
		return l.runSecured(ctx, topic, window)
	}
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return Sample{}, os.NewSyscallError("epoll_create1", err)
	}
	defer unix.Close(epoll) //nolint:errcheck // holds no data

	batchSize := int64(len(l.Batch.Bytes))
	loop := produceLoop{
		epoll:  epoll,
		events: make([]unix.EpollEvent, l.Connections),
		budget: max(1, window.MaxBytes/batchSize),
	}
	for i := range l.Connections {
		p, err := dialProducer(ctx, topic.Name, topic.partitions[i%len(topic.partitions)], l.Batch, l.Depth)
		if err != nil {
			return Sample{}, err
		}
		defer p.socket.close()
		loop.producers = append(loop.producers, p)
		interest := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET, Fd: int32(i)}
		if err := unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, int(p.socket), &interest); err != nil {
			return Sample{}, os.NewSyscallError("epoll_ctl", err)
		}
	}
	sample, err := window.measure(func(start time.Time) error { return loop.run(ctx, start, window.Duration) })
	if err != nil {
		return Sample{}, err
	}
	sample.Batches, sample.Bytes = loop.acknowledged, loop.acknowledged*batchSize
	return sample, topic.verify(ctx)
}

// produceLoop serves all the connections from one thread: a ready one costs one read and one write.
type produceLoop struct {
	epoll     int
	events    []unix.EpollEvent
	producers []*producer

	budget               int64 // requests to send in all
	queued, acknowledged int64
}

// run needs no first push: each new socket reports that it is writable.
func (l *produceLoop) run(ctx context.Context, start time.Time, duration time.Duration) error {
	var lastEvent time.Duration
	for l.acknowledged < l.budget {
		ready, err := unix.EpollWait(l.epoll, l.events, int(pollLimit.Milliseconds()))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return os.NewSyscallError("epoll_wait", err)
		}
		for _, event := range l.events[:ready] {
			if err := l.serve(l.producers[event.Fd], event.Events); err != nil {
				return err
			}
		}
		now := time.Since(start)
		if now >= duration {
			l.budget = l.queued
		}
		if ready > 0 {
			lastEvent = now
		} else if now-lastEvent > patience {
			return errSilent()
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (l *produceLoop) serve(p *producer, events uint32) error {
	if events&unix.EPOLLIN != 0 {
		replies, err := p.receive()
		if err != nil {
			return err
		}
		l.acknowledged += replies
	}
	if events&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLERR) != 0 {
		return p.blame(errClosed)
	}
	l.queued += p.queue(l.budget - l.queued)
	return p.flush()
}
