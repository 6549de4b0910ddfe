package load

import (
	"context"
	"time"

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
	return l.runAndVerify(ctx, topic, window, only)
}

// grouping turns the partition that a connection was dealt into the partitions of each of its requests.
type grouping func(*partition) [][]*partition

func (l Producers) runAndVerify(ctx context.Context, topic *Topic, window Window, groups grouping) (Sample, error) {
	sample, err := l.run(ctx, topic, window, groups)
	if err != nil {
		return Sample{}, err
	}
	return sample, topic.verify(ctx)
}

func (l Producers) run(ctx context.Context, topic *Topic, window Window, groups grouping) (Sample, error) {
	loop, err := l.dial(ctx, topic, groups)
	if err != nil {
		return Sample{}, err
	}
	defer loop.close()
	return loop.measure(ctx, window)
}

func (l Producers) dial(ctx context.Context, topic *Topic, groups grouping) (*produceLoop, error) {
	poller, err := newPoller()
	if err != nil {
		return nil, err
	}
	loop := &produceLoop{poller: poller}
	for i := range l.Connections {
		p, err := dialProducer(ctx, topic, groups(topic.partitions[i%len(topic.partitions)]), l.Batch, l.Depth)
		if err == nil {
			if i < len(topic.identities) {
				p.setIdentity(topic.identities[i])
			}
			loop.producers = append(loop.producers, p)
			err = poller.adopt(p.socket, everyChange, func(events uint32) error { return loop.serve(p, events) })
		}
		if err != nil {
			poller.close()
			return nil, err
		}
	}
	return loop, nil
}

// produceLoop serves all the connections from one thread: a ready one costs one read and one write.
type produceLoop struct {
	*poller
	producers []*producer

	budget               int64 // requests to send in all
	queued, acknowledged int64

	interval time.Duration // between requests; 0 sends each as soon as a connection has room
	next     int           // the producer whose turn it is, where there is an interval
}

func (l *produceLoop) measure(ctx context.Context, window Window) (Sample, error) {
	l.budget = max(1, window.MaxBytes/l.requestBytes())
	if window.BytesPerSecond > 0 {
		l.interval = time.Duration(l.requestBytes()) * time.Second / time.Duration(window.BytesPerSecond)
	}
	sample, err := window.measure(func(start time.Time) error { return l.run(ctx, start, window.Duration) })
	sample.Batches, sample.Bytes = l.acknowledged*l.width(), l.acknowledged*l.requestBytes()
	return sample, err
}

func (l *produceLoop) width() int64 { return int64(l.producers[0].requests[0].Partitions) }

func (l *produceLoop) requestBytes() int64 { return l.width() * int64(len(l.producers[0].batch.Bytes)) }

// run needs no first push: each new socket reports that it is writable.
func (l *produceLoop) run(ctx context.Context, start time.Time, duration time.Duration) error {
	lastEvent := time.Since(start)
	for l.acknowledged < l.budget {
		pause, err := l.sendDue(time.Since(start))
		if err != nil {
			return err
		}
		ready, err := l.turn(pause)
		if err != nil {
			return err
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

// sendDue gives the connections their requests in turn, where there is an interval. It returns how long the loop may sleep.
func (l *produceLoop) sendDue(now time.Duration) (time.Duration, error) {
	for l.interval > 0 && l.queued < l.budget {
		if early := time.Duration(l.queued)*l.interval - now; early > 0 {
			return min(early, pollLimit), nil
		}
		p := l.producers[l.next]
		if p.queue(1) == 0 {
			break // until a reply makes room
		}
		l.queued, l.next = l.queued+1, (l.next+1)%len(l.producers)
		if err := p.flush(); err != nil {
			return 0, err
		}
	}
	return pollLimit, nil
}

func (l *produceLoop) serve(p *producer, events uint32) error {
	replies, err := p.handleEvents(events)
	if err != nil {
		return err
	}
	l.acknowledged += replies
	if l.interval == 0 {
		l.queued += p.queue(l.budget - l.queued)
	}
	return p.flush()
}
