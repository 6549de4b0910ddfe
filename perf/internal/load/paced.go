package load

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sys/unix"

	"millrace/perf/internal/wire"
)

const (
	// spinMargin is how long before a send the loop stops sleeping, as a sleep overshoots by tens of microseconds.
	spinMargin = 500 * time.Microsecond
	// parkingTime lets the consumer's first request settle in the broker before the first send.
	parkingTime = 50 * time.Millisecond
)

// Paced is an open loop: one connection sends Rate batches a second whether or not the broker keeps up, and
// another long-polls for them. A batch's offset tells when it was meant to be sent, and its latency counts from then.
type Paced struct {
	Batch wire.Batch
	Rate  int
}

// Run loads the topic's first partition.
func (l Paced) Run(ctx context.Context, topic *Topic, window Window) (Sample, error) {
	producer, err := dialProducer(ctx, topic.Name, topic.partitions[0], l.Batch, maxDepth)
	if err != nil {
		return Sample{}, err
	}
	defer producer.socket.close()
	consumer, err := dialTailer(ctx, topic.Name, topic.partitions[0], l.Batch)
	if err != nil {
		return Sample{}, err
	}
	defer consumer.socket.close()
	if err := consumer.ask(); err != nil {
		return Sample{}, err
	}
	time.Sleep(parkingTime)

	batchSize := int64(len(l.Batch.Bytes))
	loop := pacedLoop{
		producer: producer,
		consumer: consumer,
		interval: float64(time.Second) / float64(l.Rate),
		total:    max(1, min(int64(window.Duration.Seconds()*float64(l.Rate)), window.MaxBytes/batchSize)),
		latency:  newHistogram(),
		sendLag:  newHistogram(),
	}
	sample, err := window.measure(func(start time.Time) error { return loop.run(ctx, start) })
	if err != nil {
		return Sample{}, err
	}
	sample.Batches, sample.Bytes = loop.total, loop.total*batchSize
	sample.Latency, sample.SendLag = loop.latency, loop.sendLag
	return sample, topic.verify(ctx)
}

func newHistogram() *hdrhistogram.Histogram { return hdrhistogram.New(1, int64(24*time.Hour), 3) }

type pacedLoop struct {
	producer *producer
	consumer *tailer
	interval float64 // nanoseconds
	start    time.Time

	total, due, delivered int64 // batches
	lastDelivery          time.Duration
	latency, sendLag      *hdrhistogram.Histogram
}

// intended returns when a batch is to be sent, counted from the start.
func (l *pacedLoop) intended(batch int64) time.Duration {
	return time.Duration(float64(batch) * l.interval)
}

func (l *pacedLoop) run(ctx context.Context, start time.Time) error {
	l.start = start
	for l.delivered < l.total || l.producer.acknowledged < l.total {
		if err := l.sendDue(); err != nil {
			return err
		}
		acknowledgements, records, err := l.wait()
		if err == nil && records {
			err = l.takeDelivery()
		}
		if err == nil && acknowledgements {
			_, err = l.producer.receive()
		}
		if err != nil {
			return err
		}
		if time.Since(start)-max(l.lastDelivery, l.intended(l.delivered)) > patience {
			return errSilent()
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (l *pacedLoop) sendDue() error {
	for now := time.Since(l.start); l.due < l.total && l.intended(l.due) <= now; l.due++ {
		if err := l.sendLag.RecordValue(int64(now - l.intended(l.due))); err != nil {
			return err
		}
	}
	l.producer.queue(l.due - l.producer.queued)
	return l.producer.flush()
}

// wait returns when a connection has something to read or it is nearly time to send.
func (l *pacedLoop) wait() (acknowledgements, records bool, err error) {
	sleep := pollLimit
	if l.due < l.total {
		sleep = min(sleep, max(0, l.intended(l.due)-time.Since(l.start)-spinMargin))
	}
	watched := [...]unix.PollFd{
		{Fd: int32(l.producer.socket), Events: unix.POLLIN},
		{Fd: int32(l.consumer.socket), Events: unix.POLLIN},
	}
	if l.producer.hasUnsent() {
		watched[0].Events |= unix.POLLOUT
	}
	timeout := unix.NsecToTimespec(int64(sleep))
	if _, err := unix.Ppoll(watched[:], &timeout, nil); err != nil && !errors.Is(err, unix.EINTR) {
		return false, false, os.NewSyscallError("ppoll", err)
	}
	return watched[0].Revents&^unix.POLLOUT != 0, watched[1].Revents != 0, nil
}

func (l *pacedLoop) takeDelivery() error {
	batches, complete, err := l.consumer.receive()
	if err != nil || !complete {
		return err
	}
	if l.delivered+int64(batches) > l.producer.queued {
		return fetchError(l.consumer.partition, errors.New("got more records than were produced"))
	}
	now := time.Since(l.start)
	for range batches {
		if err := l.latency.RecordValue(int64(now - l.intended(l.delivered))); err != nil {
			return err
		}
		l.delivered++
		l.lastDelivery = now
	}
	if l.delivered == l.total {
		return nil
	}
	return l.consumer.ask()
}
