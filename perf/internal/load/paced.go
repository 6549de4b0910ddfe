package load

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"millrace/perf/internal/wire"
)

const (
	// spinMargin is how long before a send the loop stops sleeping, as a sleep overshoots by tens of microseconds.
	spinMargin = 500 * time.Microsecond
	// parkingTime lets the consumers' first requests settle in the broker before the first send.
	parkingTime = 50 * time.Millisecond
)

// Paced is an open loop: its producers take turns to send Rate batches a second whether or not the broker keeps up,
// and its consumers long-poll for them. A batch's latency counts from when it was meant to be sent.
type Paced struct {
	Batch wire.Batch
	Rate  int
	// Producers and Consumers are counts of connections for each partition. Zero means one.
	Producers, Consumers int
	// Sleepy gives up spinning, for a load whose cost matters more than its timing.
	Sleepy bool
	Beside Companion // may be nil
}

// Companion is a second load that runs for as long as a paced one, on its thread: on another, it would have to take
// the core from a loop that spins.
type Companion interface {
	join(context.Context, *poller) (companion, error)
}

type companion interface {
	// advance is called at each turn of the loop, with the time since the start.
	advance(now time.Duration) error
	// finish checks the load and returns the bytes that it had moved by then.
	finish(context.Context) (int64, error)
	close()
}

// Run loads all of the topic's partitions.
func (l Paced) Run(ctx context.Context, topic *Topic, window Window) (Sample, error) {
	sample, err := l.run(ctx, topic, window)
	if err != nil {
		return Sample{}, err
	}
	return sample, topic.verify(ctx)
}

func (l Paced) run(ctx context.Context, topic *Topic, window Window) (Sample, error) {
	poller, err := newPoller()
	if err != nil {
		return Sample{}, err
	}
	defer poller.close()
	batchSize := int64(len(l.Batch.Bytes))
	loop := &pacedLoop{
		Paced:    l,
		poller:   poller,
		interval: float64(time.Second) / float64(l.Rate),
		total:    max(1, min(int64(window.Duration.Seconds()*float64(l.Rate)), window.MaxBytes/batchSize)),
		sendLag:  NewHistogram(),
	}
	loop.Producers, loop.Consumers = cmp.Or(l.Producers, 1), cmp.Or(l.Consumers, 1)
	if l.Beside != nil {
		loop.beside, err = l.Beside.join(ctx, poller)
		if err != nil {
			return Sample{}, err
		}
		defer loop.beside.close()
	}
	if err := loop.dial(ctx, topic); err != nil {
		return Sample{}, err
	}
	time.Sleep(parkingTime)

	sample, err := window.measure(func(start time.Time) error { return loop.run(ctx, start) })
	if err == nil && loop.beside != nil {
		sample.BesideBytes, err = loop.beside.finish(ctx)
	}
	if err != nil {
		return Sample{}, err
	}
	sample.Batches, sample.Bytes = loop.total, loop.total*batchSize
	sample.Deliveries, sample.Replies, sample.SendLag = loop.delivered, int64(len(loop.arrivals)), loop.sendLag
	sample.Latency, err = loop.latency()
	return sample, err
}

// NewHistogram returns an empty one, for a Sample's latencies.
func NewHistogram() *hdrhistogram.Histogram { return hdrhistogram.New(1, int64(24*time.Hour), 3) }

type pacedLoop struct {
	Paced
	poller    *poller
	producers []*pacedProducer // batch n is sent by the one at n modulo their number
	consumers []*tailer
	beside    companion
	interval  float64 // nanoseconds
	start     time.Time

	total, due, acknowledged int64 // batches
	delivered                int64 // counting each consumer's copy
	lastReply                time.Duration
	arrivals                 []arrival
	sendLag                  *hdrhistogram.Histogram
}

type pacedProducer struct {
	*producer
	timetable *timetable
	due       int64 // requests
}

// timetable says, for a partition's batches in the order of their offsets, when each was meant to be sent. Only its
// acknowledgement tells which batch has an offset, and a consumer may have it first, so latencies are worked out last.
type timetable struct {
	firstOffset int64
	due         int64 // batches
	intended    []time.Duration
}

// arrival is a reply that brought a consumer some batches.
type arrival struct {
	batches []time.Duration // their part of the timetable
	at      time.Duration
}

// intended returns when a batch is to be sent, counted from the start.
func (l *pacedLoop) intended(batch int64) time.Duration {
	return time.Duration(float64(batch) * l.interval)
}

func (l *pacedLoop) dial(ctx context.Context, topic *Topic) error {
	partitions := len(topic.partitions)
	timetables := make([]timetable, partitions)
	for i, p := range topic.partitions {
		timetables[i] = timetable{firstOffset: p.records, intended: make([]time.Duration, l.total/int64(partitions)+1)}
	}
	l.arrivals = make([]arrival, 0, l.total*int64(l.Consumers))
	for i := range l.Producers * partitions {
		if err := l.addProducer(ctx, topic, topic.partitions[i%partitions], &timetables[i%partitions]); err != nil {
			return err
		}
	}
	for i := range l.Consumers * partitions {
		consumer, err := dialTailer(ctx, topic, topic.partitions[i%partitions], l.Batch)
		if err != nil {
			return err
		}
		l.consumers = append(l.consumers, consumer)
		if err := l.poller.adopt(consumer.socket, whileUnread, func(uint32) error { return l.takeDelivery(consumer, &timetables[i%partitions]) }); err != nil {
			return err
		}
	}
	for _, consumer := range l.consumers {
		if err := consumer.ask(); err != nil {
			return err
		}
	}
	return nil
}

func (l *pacedLoop) addProducer(ctx context.Context, topic *Topic, partition *partition, table *timetable) error {
	connection, err := dialProducer(ctx, topic, only(partition), l.Batch, maxDepth)
	if err != nil {
		return err
	}
	p, turn, turns := &pacedProducer{producer: connection, timetable: table}, int64(len(l.producers)), int64(l.Producers*len(topic.partitions))
	l.producers = append(l.producers, p)
	p.onOffset = func(request, offset int64) {
		// An offset out of range is left for the ledger to report.
		if place := (offset - table.firstOffset) / l.Batch.Records; place >= 0 && place < table.due {
			table.intended[place] = l.intended(request*turns + turn)
		}
	}
	return l.poller.adopt(p.socket, everyChange, func(events uint32) error {
		replies, err := p.handleEvents(events)
		if err != nil {
			return err
		}
		l.acknowledged += replies
		return p.send()
	})
}

func (p *pacedProducer) send() error {
	p.queue(p.due - p.queued)
	return p.flush()
}

func (l *pacedLoop) run(ctx context.Context, start time.Time) error {
	l.start = start
	for l.delivered < l.total*int64(l.Consumers) || l.acknowledged < l.total {
		if err := l.sendDue(); err != nil {
			return err
		}
		if _, err := l.poller.turn(l.spareTime()); err != nil {
			return err
		}
		now := time.Since(start)
		if l.beside != nil {
			if err := l.beside.advance(now); err != nil {
				return err
			}
		}
		if now-max(l.lastReply, l.intended(l.delivered/int64(l.Consumers))) > patience {
			return errSilent()
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (l *pacedLoop) sendDue() error {
	for until := time.Since(l.start); l.due < l.total && l.intended(l.due) <= until; l.due++ {
		if err := l.sendLag.RecordValue(int64(time.Since(l.start) - l.intended(l.due))); err != nil {
			return err
		}
		p := l.producers[l.due%int64(len(l.producers))]
		p.due++
		p.timetable.due++
		if err := p.send(); err != nil {
			return err
		}
	}
	return nil
}

// spareTime is how long the loop may sleep.
func (l *pacedLoop) spareTime() time.Duration {
	if l.due == l.total {
		return pollLimit
	}
	spare := l.intended(l.due) - time.Since(l.start)
	if !l.Sleepy {
		spare -= spinMargin
	}
	return min(pollLimit, max(0, spare))
}

func (l *pacedLoop) takeDelivery(consumer *tailer, table *timetable) error {
	first := (consumer.offset - table.firstOffset) / l.Batch.Records
	batches, complete, err := consumer.receive()
	if err != nil || !complete {
		return err
	}
	if first+int64(batches) > table.due {
		return fetchError(consumer.partition, errors.New("got more records than were produced"))
	}
	if batches > 0 {
		l.lastReply = time.Since(l.start)
		l.delivered += int64(batches)
		l.arrivals = append(l.arrivals, arrival{table.intended[first:][:batches], l.lastReply})
	}
	return consumer.ask()
}

func (l *pacedLoop) latency() (*hdrhistogram.Histogram, error) {
	histogram := NewHistogram()
	for _, arrival := range l.arrivals {
		for _, intended := range arrival.batches {
			if err := histogram.RecordValue(int64(arrival.at - intended)); err != nil {
				return nil, err
			}
		}
	}
	return histogram, nil
}
